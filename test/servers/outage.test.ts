// How a process notices that Postgres or the global store is away, what it says meanwhile, and how it goes on.

import { sql } from "drizzle-orm";
import { expect, inject, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { folderWith, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { coldStart, resolveWith, SilenceableRelay } from "../support/outages.ts";
import { freePort, until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { createDatabase, query } from "../support/servers.ts";
import { ownService } from "../support/service.ts";

async function behindRelay(options) {
  const installation = await createInstallation({ migrated: true, regions: ["eu-1"], ...options });
  const direct = installation.environment.DATABASE_URL;
  const relay = await SilenceableRelay.start(direct);
  onTestFinished(() => relay.stop());
  installation.environment.DATABASE_URL = relay.url;
  const service = await ownService({ installation });
  await service.client.createKey({ name: "recorded", role: "read" });
  return { service, relay, direct };
}

/** Another process of the same installation, in this one. */
async function startBeside({ installation }, variables = {}) {
  const environment = { ...installation.environment, ...variables };
  const listen = { host: "127.0.0.1", port: 0 };
  const started = await start({ ...installation, environment, listen, jobs: false, log: () => {} });
  onTestFinished(started.stop);
  return started;
}

async function healthOf({ url }) {
  const reply = await fetch(`${url}/healthz`);
  return reply.ok ? (await reply.json()).status : reply.status;
}

const untilBack = (service) => until("the outage ends", async () => (await healthOf(service)) === "ok");

test("neither slow statements on every connection nor a busy process are an outage", async () => {
  const { ctx } = await ownService({ jobs: false, direct: true });
  const slow = Promise.all(range(0, 10).map(() => ctx.db.execute(sql`select pg_sleep(2)`)));
  // The process stops just as its probe has been sent.
  await sleep(310);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);
  expect(await slow).toHaveLength(10);
  expect(ctx.memory.outage.current).toBeUndefined();
});

test("a Postgres that is slow to answer anything breaks off no write, and workers do not wait for it", async () => {
  const { service, relay } = await behindRelay({ direct: true });
  const { name, release } = await service.deployed({ weights: "bytes" });
  const { key } = await service.client.createKey({ name: "w", role: "worker", endpoint: name });
  // Opens every connection, since the relay holds back no new one.
  await Promise.all(range(0, 10).map(() => service.rows(sql`select pg_sleep(0.2)`)));
  const letGo = relay.holdAnswers();
  const write = (name) => service.call("POST", "/keys", { name, role: "read" });
  const before = write("before");
  expect((await coldStart(service.url, key, "-", "eu-1")).plan).toMatchObject({ release, degraded: true });
  const during = write("during");
  await sleep(100);
  letGo();
  expect([(await before).status, (await during).status, await healthOf(service)]).toEqual([200, 200, "ok"]);
  expect(service.logs.filter(({ level }) => level === "error")).toEqual([]);
});

test("a silent Postgres gets 503 on every surface, shows everywhere, is logged once, and is taken up again", async () => {
  const { service, relay } = await behindRelay();
  const { s3, key } = await s3Access(service);
  relay.silence();
  const writes = range(0, 30).map((at) => service.call("POST", "/keys", { name: `key-${at}`, role: "read" }, key));
  const answers = [...(await Promise.all(writes)), await service.call("POST", "/gc", {})];
  const headers = { authorization: `Bearer ${OPERATOR_KEY}` };
  for (const path of ["/hub/api/models/any", "/v2/network-volumes"])
    answers.push(await fetch(service.url + path, { headers }));
  for (const { status, headers } of answers)
    expect([status, headers.get("retry-after"), headers.get("warmstart-degraded")]).toEqual([503, "1", "database"]);
  expect(answers[0].body.hint).toContain("may or may not");
  const { $response } = await s3.putObject({ Bucket: "global", Key: "a", Body: "b" }).catch((error) => error);
  expect($response).toMatchObject({ statusCode: 503, headers: { "retry-after": "1" } });

  expect(await healthOf(service)).toBe("degraded");
  expect(await (await fetch(`${service.url}/metrics`, { headers })).text()).toMatch(/^warmstart_degraded 1$/m);
  service.proxies.global.reset();
  const { checks } = await service.client.doctor();
  expect(checks.slice(0, 3)).toMatchObject([
    { part: "database", check: "reach", status: "failed" },
    { part: "service", check: "outage", status: "warning" },
    { store: "global", check: "reach", status: "ok" },
  ]);
  expect(service.proxies.global.requests.filter(({ method }) => method !== "GET")).toEqual([]);
  expect(await service.cli.fails(["status"])).toContain("cannot reach its database");
  service.proxies.global.rule = () => ({ reset: true });
  await until("it has nothing to serve from", async () => (await healthOf(service)) === 503);
  service.proxies.global.reset();

  relay.resume();
  await untilBack(service);
  await until("no silent connection is left", () => relay.silenced.size === 0);
  await service.deployed({ weights: "afterwards" });
  const said = (words) => service.logs.filter(({ message }) => message.includes(words)).length;
  expect([said("the database is away"), said("the database is back"), said("a request failed")]).toEqual([1, 1, 0]);
});

test("after a failover that leaves the old connections silent, new ones take their place", async () => {
  const { service, relay } = await behindRelay();
  relay.silence();
  relay.resume();
  await until("no silent connection is left", () => relay.silenced.size === 0);
  await untilBack(service);
});

test("a Postgres with no connection to spare is away", async () => {
  const server = inject("shared").postgres;
  const installation = await createInstallation({ direct: true });
  const url = new URL(installation.environment.DATABASE_URL);
  const role = url.pathname.slice(1);
  await query(server, `create role ${role} login; alter database ${role} owner to ${role}`);
  installation.environment.DATABASE_URL = Object.assign(url, { username: role }).href;
  const service = await ownService({ installation, jobs: false });
  await query(server, `alter role ${role} connection limit 0`);
  await query(server, `select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = '${role}'`);
  await until("it is noticed", () => service.ctx.memory.outage.current);
  await query(server, `alter role ${role} connection limit -1`);
  await untilBack(service);
});

test("the time of an outage does not count towards a deletion", async () => {
  const { service, relay, direct } = await behindRelay({ direct: true });
  await service.deployed({ weights: "evicted" }, { regions: ["eu-1"] });
  relay.silence();
  await until("it is noticed", () => service.ctx.memory.outage.current);
  // As if the replica had had half an hour to wait when an outage of three hours began.
  await query(
    direct,
    `update stores set seen_at = now() - interval '3 hours';
    update copies set state = 'deleting', delete_at = now() - interval '150 minutes' where role = 'replica'`,
  );
  const other = await startBeside(service, { DATABASE_URL: direct });
  relay.resume();
  await Promise.all([service, other].map(untilBack));
  expect((await service.client.collect()).deleted.copies).toBe(0);
  const left = sql`select round(extract(epoch from delete_at - now()) / 600)::int * 10 as minutes from copies where state = 'deleting'`;
  expect(await service.rows(left)).toEqual([{ minutes: 30 }]);
});

test("a process that starts in an outage has its directory stores, and migrates and joins afterwards", async () => {
  const { service } = await behindRelay({ direct: true, directories: true });
  const empty = await createDatabase(inject("shared").postgres);
  const relay = await SilenceableRelay.start(empty);
  onTestFinished(() => relay.stop());
  relay.silence();
  const late = await startBeside(service, { DATABASE_URL: relay.url });
  expect(await healthOf(late)).toBe("degraded");
  relay.resume();
  await untilBack(late);
  expect(await query(empty, "select name from accounts")).toEqual([{ name: "default" }]);
});

test("a process that starts in an outage stops on SIGTERM, and is refused for a wrong secret or, later, a wrong user", async () => {
  const { service, relay } = await behindRelay({ direct: true });
  await service.deployed({ weights: "in the standby" });
  relay.silence();
  const serveWith = async (variables) => {
    const server = await serve(["--config", service.config], { ...service.environment, ...variables });
    onTestFinished(() => server.stop("SIGKILL"));
    return server;
  };
  const [stopped, stranger] = await Promise.all([
    serveWith({}),
    serveWith({ DATABASE_URL: relay.url.replace("postgres:unused", "nobody:unused") }),
    expect(startBeside(service, { WARMSTART_SECRET: "another".repeat(5) })).rejects.toThrow("WARMSTART_SECRET"),
  ]);
  expect((await stopped.stop()).code).toBe(0);
  relay.resume();
  expect(await stranger.finished).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"nobody" does not exist'),
  });
  await untilBack(service);
});

test("a first start is refused if Postgres is not there, since it has nothing to serve", async () => {
  const cli = cliWith({ DATABASE_URL: `postgres://user@127.0.0.1:${await freePort()}/warmstart` });
  expect(await cli.fails(["serve", "--port", "0", "--data", scratch()])).toContain("Cannot use the Postgres");
});

test.for([{ reset: true }, { stall: true }])("with the global store down (%o), warm regions go on", async (fault) => {
  const service = await ownService({ regions: ["eu-1"] });
  const { name, release, version } = await service.deployed({ weights: "first" }, { regions: ["eu-1"] });
  await service.client.publish(folderWith({ weights: "second" }), name);
  await until(
    "it has switched",
    async () => (await service.call("POST", `/endpoints/${name}/resolve`, {})).body.release !== release,
  );
  const { s3With, key, accessKeyId } = await s3Access(service, { role: "worker", endpoint: name });
  service.proxies.global.reset();
  const stalled = [];
  service.proxies.global.rule = ({ socket }) => stalled.push(socket) && fault;

  const { url } = await startBeside(service);
  expect(await healthOf({ url })).toBe("ok");
  expect((await coldStart(url, key, name, "eu-1")).plan.degraded).toBeUndefined();
  const headers = { authorization: `Bearer ${key}` };
  expect(await (await fetch(`${url}/hub/r/eu-1/${name}/resolve/main/weights`, { headers })).text()).toBe("second");
  const object = s3With({ endpoint: url }).getObject({ Bucket: "models", Key: `${name}/main/weights` });
  expect(String(await bytesOf(object))).toBe("second");
  expect(service.proxies.global.requests.filter(({ path }) => path.includes("/blobs/"))).toEqual([]);

  // Spares the test the seconds after which the probes say so.
  await service.rows(sql`update stores set problem = 'down' where name = 'global'`);
  await service.client.rollback(name);
  expect((await coldStart(url, key, name, "eu-1")).plan.models).toMatchObject([{ version }]);
  await service.client.revokeKey(accessKeyId);
  await until("the key is refused", async () => (await resolveWith(url, key, name, "eu-1")).status === 401);
  service.proxies.global.reset();
  for (const socket of stalled) socket.destroy();
});
