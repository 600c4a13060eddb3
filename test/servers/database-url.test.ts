// DATABASE_URL against a Postgres with TLS. Where psql is asked too, it is the judge of what a URL means.
import { chownSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { sql } from "drizzle-orm";
import { generate } from "selfsigned";
import { afterAll, beforeAll, expect, inject, test } from "vitest";
import { messageOf } from "../../protocol/errors.ts";
import { only, rows } from "../../server/core/database.ts";
import { connectPostgres } from "../../server/runtimes/postgres/connect.ts";
import { cliWith } from "../support/cli.ts";
import { scratch } from "../support/files.ts";
import { launch, until } from "../support/processes.ts";
import { query, requireProgram, startPostgres } from "../support/servers.ts";

const PASSWORD = "hunter2 ?#@/+%";
const folder = join(inject("shared").root, "tls");
const ADMITTED = `
  local all all trust
  host all postgres 127.0.0.1/32 trust
  hostnossl all plain 127.0.0.1/32 trust
  hostssl all secure 127.0.0.1/32 scram-sha-256
  hostssl all holder 127.0.0.1/32 cert`;
const HOW = "select case when ssl then 'tls' else 'plain' end as value from pg_stat_ssl where pid = pg_backend_pid()";

let server;
let port;
const file = (name) => join(folder, name);

beforeAll(async () => {
  server = await startPostgres(folder, ["fsync=off", `unix_socket_directories=${folder}`]);
  port = new URL(server.url).port;
  const { uid, gid } = statSync(file("data"));
  const write = (name, text) => writeFileSync(file(name), text, { mode: 0o600 });
  for (const name of ["localhost", "holder", "stranger"]) {
    const extensions = [{ name: "subjectAltName", altNames: [{ type: 2, value: name }] }];
    const pems = await generate([{ name: "commonName", value: name }], { algorithm: "sha256", extensions });
    write(`${name}.crt`, pems.cert);
    write(`${name}.key`, pems.private);
    if (name === "holder") write("data/clients.crt", pems.cert);
    if (name !== "localhost") continue;
    write("data/server.crt", pems.cert);
    write("data/server.key", pems.private);
    mkdirSync(file("home/.postgresql"), { recursive: true });
    write("home/.postgresql/root.crt", pems.cert);
  }
  for (const name of ["clients.crt", "server.crt", "server.key"]) chownSync(file(`data/${name}`), uid, gid);
  write("data/pg_hba.conf", ADMITTED);
  write("passwords", `*:*:*:secure:${PASSWORD}\n`);
  for (const statement of [
    `create user plain; create user holder; create user secure superuser password '${PASSWORD}'`,
    "alter system set ssl = on",
    "alter system set ssl_ca_file = 'clients.crt'",
    "select pg_reload_conf()",
  ])
    await query(server.url, statement);
  await until("Postgres has TLS", () => query(`${server.url}?sslmode=require`, "select 1"));
});
afterAll(() => server?.stop());

const SECURE = `secure:${encodeURIComponent(PASSWORD)}`;
const urlOf = (login, parameters, host = "localhost") =>
  `postgres://${login}@${host}:${port}/postgres?${parameters.replaceAll("~", folder)}`;

async function ask(url, variables = {}, text = HOW) {
  const { db, close } = connectPostgres(url, 1, { variables });
  return only(await db.transaction((tx) => rows(tx, sql.raw(text))).finally(close)).value;
}

async function askPsql(url, variables, text = HOW) {
  const psql = join(dirname(requireProgram("postgres")), "psql");
  const { code, stdout } = await launch(psql, ["-XwAtc", text, url], { env: { HOME: folder, ...variables } }).finished;
  return code === 0 ? stdout.trim() : "refused";
}

test.each([
  ["tls", "postgres", ""],
  ["tls", SECURE, ""],
  ["plain", "plain", ""],
  ["plain", "postgres", "sslmode=disable"],
  ["refused", SECURE, "sslmode=disable"],
  ["plain", "postgres", "sslmode=allow"],
  ["tls", SECURE, "sslmode=allow"],
  ["tls", SECURE, "sslmode=require&channel_binding=require&connect_timeout=5&gssencmode=disable&keepalives=1"],
  ["refused", "postgres", "sslmode=require&channel_binding=require"],
  ["refused", "plain", "sslmode=require"],
  ["refused", "plain", "ssl=true"],
  ["refused", "plain", "", { PGSSLMODE: "require" }],
  ["plain", "postgres", "sslmode=disable", { PGSSLMODE: "require" }],
  ["refused", "postgres", "sslmode=require&sslrootcert=~/stranger.crt"],
  ["refused", "postgres", "sslmode=verify-ca"],
  ["tls", "postgres", "sslmode=verify-ca&sslrootcert=~/localhost.crt", {}, "127.0.0.1"],
  ["refused", "postgres", "sslmode=verify-full&sslrootcert=~/localhost.crt", {}, "127.0.0.1"],
  ["tls", "postgres", "sslmode=verify-full&sslrootcert=~/localhost.crt"],
  ["tls", "postgres", "sslmode=verify-full&sslrootcert=~/localhost.crt&hostaddr=127.0.0.1"],
  ["refused", "postgres", "sslmode=verify-full&sslrootcert=~/localhost.crt&hostaddr=127.0.0.1", {}, "other.test"],
  ["tls", "postgres", "sslmode=verify-full", { HOME: file("home") }],
  ["tls", "postgres", "sslmode=verify-full", { PGSSLROOTCERT: file("localhost.crt") }],
  ["refused", "postgres", "sslmode=verify-full"],
  ["tls", "holder", "sslcert=~/holder.crt&sslkey=~/holder.key"],
  ["refused", "holder", "sslmode=require"],
  ["tls", "secure", "", { PGPASSWORD: PASSWORD }],
  ["tls", "secure", "passfile=~/passwords"],
  ["refused", "secure:wrong", ""],
  ["plain", "secure", "host=~&sslmode=require"],
  ["tls", "postgres", "target_session_attrs=read-write", {}, "127.0.0.1:1,localhost"],
  ["refused", "postgres", "sslmode=requir"],
  ["refused", "postgres", "ssl_mode=require"],
])("%s: %s with ?%s and %j, as with psql", async (expected, login, parameters, variables = {}, host = undefined) => {
  const url = urlOf(login, parameters, host);
  const ours = await ask(url, variables).catch(() => "refused");
  expect({ ours, psql: await askPsql(url, variables) }).toEqual({ ours: expected, psql: expected });
});

test("`options`, `application_name` and the variables reach Postgres", async () => {
  const text = "select concat(user, current_setting('work_mem'), current_setting('application_name')) as value";
  const url = urlOf("plain", "options=-c%20work_mem%3D7MB&application_name=a+b");
  expect([await ask(url, {}, text), await askPsql(url, {}, text)]).toEqual(["plain7MBa+b", "plain7MBa+b"]);
  const variables = { PGHOST: folder, PGPORT: port, PGUSER: "holder", PGDATABASE: "postgres", PGAPPNAME: "c" };
  expect(await ask("postgresql://", { ...variables, PGOPTIONS: "-c work_mem=9MB" }, text)).toBe("holder9MBc");
});

test("sslrootcert=system trusts the system's authorities, and checks the name", async () => {
  const trusting = { SSL_CERT_FILE: file("localhost.crt") };
  expect(await ask(urlOf("postgres", "sslrootcert=system"), trusting)).toBe("tls");
  const problemOf = (...args) => ask(...args).catch(messageOf);
  expect(await problemOf(urlOf("postgres", "sslrootcert=system"))).toMatch(/self.signed/);
  expect(await problemOf(urlOf("postgres", "sslrootcert=system", "127.0.0.1"), trusting)).toMatch(/does not match/);
  expect(await problemOf(urlOf("postgres", "sslrootcert=system&sslmode=require"))).toMatch(/needs sslmode=verify-full/);
});

test("a server without TLS is used only if the URL allows it", async () => {
  const { postgres } = inject("shared");
  expect(await ask(`${postgres}?sslrootcert=${file("localhost.crt")}`, {}, "select 1 as value")).toBe(1);
  expect(await ask(`${postgres}?sslmode=require`).catch(messageOf)).toMatch(/does not support SSL/);
});

test("what cannot be honoured is named, and no piece of the password is", async () => {
  for (const [url, problem] of [
    [urlOf(SECURE, "sslrootcert=~/stranger.crt"), /self.signed/],
    [urlOf(SECURE, "sslrootcert=~/absent"), /sslrootcert .* cannot be read \(ENOENT\)/],
    [urlOf(SECURE, "sslcert=~/holder.crt"), /needs a key/],
    [urlOf(SECURE, "gssencmode=require"), /gssencmode .* must be one of/],
    [urlOf(SECURE, "service=main"), /service .* is not supported/],
    [urlOf(SECURE, "connect_timeout=soon"), /connect_timeout .* whole number/],
    [urlOf(SECURE, "pgbouncer=true"), /"pgbouncer" is not known/],
    [urlOf("secure:hunter@hunter?", ""), /authentication failed|well-formed/],
    [urlOf("secure:hunter/hunter", ""), /Percent-encode/],
    [urlOf("secure:12/hunter", ""), /Percent-encode/],
    [urlOf("secure:12/?hunter=", ""), /Percent-encode/],
    [urlOf("secure:hunter%", ""), /Percent-encode/],
  ]) {
    const message = await ask(url).catch(messageOf);
    expect(message).toMatch(problem);
    expect(message).not.toContain("hunter");
  }
});

test("the command migrates over TLS with a plain URL, and says why it cannot", async () => {
  const migrate = ["migrate", "--data", scratch()];
  await cliWith({ DATABASE_URL: urlOf(SECURE, "") }).json(migrate);
  const stderr = await cliWith({ DATABASE_URL: urlOf("secure:hunter3", "") }).fails(migrate);
  expect(stderr).toContain("password authentication failed");
  expect(stderr).not.toContain("hunter");
});
