// `npm run fixture -- N` writes test/fixtures/stored/N.tar.gz: all that this build stores, made through its own
// command line. test/servers/stored.test.ts opens every such file, so one that is released is never made again.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { create } from "tar";
import { sha256Hex } from "../../protocol/checksums.ts";
import { launch, ready, succeed } from "../support/processes.ts";
import { Receiver } from "../support/receiver.ts";
import { requireProgram, startPostgres } from "../support/servers.ts";
import { DATED_QUESTIONS, FILES, QUESTIONS } from "./contents.ts";
import { fill, leaveUnfinished } from "./fill.ts";
import { configuration, foldersIn, PORTS, PYTHON, SERVICE_URL } from "./surroundings.ts";

const BIN = resolve("dist/warmstart.js");

function source(name) {
  for (const [path, content] of Object.entries(FILES[name])) {
    mkdirSync(dirname(join(work, name, path)), { recursive: true });
    writeFileSync(join(work, name, path), content);
  }
  return join(work, name);
}

/** A Hub on which every repo has the one imported file. */
async function startHub() {
  const [[path, text]] = Object.entries(FILES.imported);
  const oid = createHash("sha1").update(`blob ${text.length}\0${text}`).digest("hex");
  const answers = { revision: { sha: oid }, tree: [{ type: "file", path, size: text.length, oid }] };
  const server = createServer(({ url }, reply) => {
    const [, asked] = /\/(revision|tree)\//.exec(url) ?? [];
    reply.end(asked ? JSON.stringify(answers[asked]) : text);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** Runs a service on `data`, and gives `use` the scene: the command lines, their variables, and where things go. */
async function serving({ data, variables, clients, stores, flags = [] }, use) {
  const env = { PATH: process.env.PATH, HOME: join(clients, "home"), PYTHONPATH: resolve("python") };
  const config = join(work, "warmstart.toml");
  writeFileSync(config, configuration(stores, { hub_url: `http://127.0.0.1:${hub.address().port}` }));
  const args = [BIN, "serve", "--data", data, "--config", config, "--port", String(PORTS.service), ...flags];
  const server = launch(process.execPath, args, { env: { ...env, ...variables } });
  await ready(server, "the service answers", async () => (await fetch(`${SERVICE_URL}/healthz`)).ok);
  const key = readFileSync(join(data, "operator.key"), "utf8").trim();
  // The host's name would otherwise be stored, as the worker's id.
  Object.assign(env, { WARMSTART_URL: SERVICE_URL, WARMSTART_KEY: key, WARMSTART_WORKER: "gpu" });
  const runWith = (more, client = "TypeScript") => {
    const [program, ...first] = client === "Python" ? [PYTHON, "-m", "warmstart"] : [process.execPath, BIN];
    return async (...args) =>
      JSON.parse(await succeed(program, [...first, ...args, "--json"], { env: { ...env, ...more } }));
  };
  const scene = { run: runWith({}), runWith, env, source, receiver, work, data, workers: join(clients, "workers") };
  return use(scene).finally(() => server.stop());
}

async function makeInstallation(data, variables, clients) {
  const installation = { data, variables, clients, stores: foldersIn(data) };
  const gone = { url: pathToFileURL(mkdtempSync(join(work, "gone-"))).href, region: "gone" };
  const made = await serving({ ...installation, stores: { ...installation.stores, gone } }, fill);
  const asked = await serving({ ...installation, flags: ["--no-jobs"] }, async (scene) => {
    const { run, env } = scene;
    await succeed(process.execPath, [BIN, "login"], { env, input: env.WARMSTART_KEY });
    const [upload, answers, dated] = [await leaveUnfinished(scene, made.keys), [], {}];
    for (const args of QUESTIONS) answers.push({ args, answer: await run(...args) });
    for (const [name, args] of Object.entries(DATED_QUESTIONS)) dated[name] = { args, answer: await run(...args) };
    return { upload, answers, dated };
  });
  writeFileSync(join(data, "expected.json"), JSON.stringify({ ...made, ...asked }, null, 2));
}

const number = process.argv[2] ?? "";
const file = resolve(`test/fixtures/stored/${number}.tar.gz`);
if (!/^\d+$/.test(number) || existsSync(file)) {
  console.error("Give the number of a fixture that does not exist yet: npm run fixture -- N");
  process.exit(2);
}
const work = mkdtempSync(join(tmpdir(), "warmstart-fixture-"));
chmodSync(work, 0o755);
const root = join(work, "fixture");
const receiver = await new Receiver().start(PORTS.receiver);
const hub = await startHub();
const postgres = await startPostgres(join(work, "server"));
try {
  await makeInstallation(join(root, "embedded"), {}, root);
  await makeInstallation(join(root, "postgres"), { DATABASE_URL: postgres.url }, join(work, "not kept"));
  const dump = join(dirname(requireProgram("postgres")), "pg_dump");
  await succeed(dump, ["--no-owner", "--inserts", `--file=${join(root, "postgres/database.sql")}`, postgres.url]);
  const hashes = Object.entries(FILES).map(([name, files]) => [
    name,
    Object.fromEntries(Object.entries(files).map(([path, content]) => [path, sha256Hex(content)])),
  ]);
  writeFileSync(join(root, "files.json"), JSON.stringify(Object.fromEntries(hashes), null, 2));
  mkdirSync(dirname(file), { recursive: true });
  await create({ file, cwd: root, gzip: { level: 9 }, portable: true }, ["."]);
  console.log(`Wrote ${file}`);
} finally {
  receiver.stop();
  hub.close().closeAllConnections();
  await postgres.stop();
  rmSync(work, { recursive: true, force: true });
}
