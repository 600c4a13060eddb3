// The service's side of following: what idle followers cost, and the record of which worker ran what.

import { once } from "node:events";
import { request } from "node:http";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { range } from "../../protocol/batches.ts";
import { forgetOldActivity } from "../../server/core/collection/expiry.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { onWorkerd } from "../support/deployments.ts";
import { folderWith, scratch } from "../support/files.ts";
import { SilenceableRelay } from "../support/outages.ts";
import { freePort, until } from "../support/processes.ts";
import { callApi, useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const service = useService();

async function watch(url, key, body) {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const sent = request(`${url}/v1/endpoints/-/watch`, { method: "POST", headers, agent: false });
  const [reply] = await once(sent.end(JSON.stringify(body)), "response");
  return JSON.parse(Buffer.concat(await reply.toArray()));
}

/** Another process, with no jobs, which reaches Postgres through a relay. */
async function beside(connections) {
  const { installation } = service;
  const relay = await SilenceableRelay.start(installation.environment.DATABASE_URL);
  const environment = { ...installation.environment, DATABASE_URL: relay.url };
  const [listen, logs] = [{ host: "127.0.0.1", port: await freePort(), connections }, []];
  const started = await start({ ...installation, environment, listen, jobs: false, log: (_, line) => logs.push(line) });
  let stopped;
  const stop = () => (stopped ??= started.stop().finally(() => relay.stop()));
  onTestFinished(stop);
  return { ...started, relay, logs, stop };
}

async function endpointWithKey() {
  const deployed = await service.deployed({ file: "1" });
  const { key } = await service.client.createKey({ name: deployed.name, role: "worker", endpoint: deployed.name });
  return { ...deployed, key };
}

async function looksPass({ memory: { watches } }, count) {
  const last = watches.looksBegun + count;
  await until("it has looked again", () => watches.looksBegun >= last);
}

test("1,000 idle followers share their statements, are counted by another process, and all hear of a switch", async () => {
  const [{ name, key, release }, { url, ctx }] = [await endpointWithKey(), await beside()];
  const answers = Promise.all(range(0, 1000).map((at) => watch(url, key, { worker: `w-${at}`, release })));
  await until("all are counted", async () => (await service.client.status(name)).followers[release] === 1000);
  const before = ctx.memory.watches.looksBegun;
  const statements = await statementsDuring(ctx, () => looksPass(ctx, 2));
  expect(statements.length).toBeLessThanOrEqual(ctx.memory.watches.looksBegun - before);
  expect([ctx.memory.traffic.resolves.count, ctx.memory.traffic.dropped.stalled]).toEqual([0, 0]);

  const { rollouts } = await service.client.publish(folderWith({ file: "2" }), name);
  expect(new Set((await answers).map((answer) => answer.release))).toEqual(new Set([rollouts[0].release]));
  const page = (cursor) =>
    service.call("GET", `/endpoints/${name}/workers?${new URLSearchParams({ limit: 600, ...cursor })}`);
  const { body } = await page();
  const runs = [...body.items, ...(await page({ cursor: body.cursor })).body.items];
  expect(new Set(runs.map(({ worker }) => worker)).size).toBe(1000);
});

test("followers leave connections for cold starts, and those that there is no room for hear of a switch too", async () => {
  const [{ name, key, release }, { url, ctx }] = [await endpointWithKey(), await beside(16)];
  const { watches, traffic } = ctx.memory;
  const held = Promise.all(range(0, 11).map((at) => watch(url, key, { worker: `w-${at}`, release })));
  const follower = new Warmstart({ url, key, environment: { WARMSTART_WORKER: "last" } }).follow(scratch());
  await follower.next();
  await until("all are counted", async () => (await service.client.status(name)).followers[release] === 12);
  for (const at of range(0, 20))
    expect(await watch(url, key, { worker: `surplus-${at}`, release })).toMatchObject({ code: "rate_limited" });
  expect((await callApi(url, key, "POST", "/endpoints/-/resolve", {})).body.release).toBe(release);
  expect([watches.held, traffic.dropped.crowded]).toEqual([12, 0]);
  await until("they are counted too", async () => (await service.client.status(name)).followers[release] === 32);
  await follower.return();
  await until("one that has left is not held", () => watches.held === 11, 10_000);

  const { rollouts } = await service.client.publish(folderWith({ file: "2" }), name);
  await held;
  watches.mostHeld = 0;
  expect(await watch(url, key, { worker: "surplus", release })).toEqual({ release: rollouts[0].release });
});

test("a follower is held through an outage of the database, and holds up no shutdown", async () => {
  const [{ name, key, release }, other] = [await endpointWithKey(), await beside()];
  const answer = watch(other.url, key, { worker: "w", release });
  await looksPass(other.ctx, 2);
  other.relay.silence();
  await until("the outage is noticed", () => other.ctx.memory.outage.current);
  const { rollouts } = await service.client.publish(folderWith({ file: "2" }), name);
  other.relay.resume();
  expect(await answer).toEqual({ release: rollouts[0].release });

  const held = watch(other.url, key, { worker: "w", release: rollouts[0].release });
  await looksPass(other.ctx, 1);
  await other.stop();
  expect([await held, other.logs.filter((line) => line.includes("cut off"))]).toEqual([{}, []]);
});

test("reports say which release a worker ran, and the record is bounded in rows and in age", async () => {
  const { name, key, release } = await endpointWithKey();
  const report = (worker, more) =>
    fetch(`${service.url}/v1/endpoints/-/reports`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
      body: JSON.stringify({ worker, release, seconds: 1, sources: {}, region: "EU-1", ...more }),
    });
  const runs = async () => (await service.call("GET", `/endpoints/${name}/workers`)).body.items;
  const workers = async () => (await runs()).map(({ worker }) => worker);
  for (const each of [["a"], ["a"], ["failed", { failed: true }], ["liar", { release: "rel-0" }], [null]])
    await report(...each);
  expect(await runs()).toMatchObject([{ worker: "a", release, region: "eu-1", following: false }]);
  await report("b");
  await report("a");
  expect(await workers()).toEqual(["b", "a"]);

  await service.rows(sql`update worker_runs set number = 100001 where worker = 'b'`);
  await report("c");
  expect(await workers()).toEqual(["c", "b"]);
  await service.rows(sql`update worker_runs set seen_at = now() - interval '31 days' where worker = 'b'`);
  await forgetOldActivity(service.ctx.db, Date.now());
  expect(await workers()).toEqual(["c"]);
});

test("on the edge runtime, followers are counted while they wait, and get a new release", async () => {
  const edge = await onWorkerd();
  onTestFinished(() => edge.stop());
  const clientOf = (worker) =>
    new Warmstart({ url: edge.url, key: edge.key, environment: { WARMSTART_WORKER: worker } });
  const client = clientOf("pipeline");
  await client.publish(folderWith({ file: "1" }), "m");
  const { release } = await client.deploy("chat", { models: ["m"] });
  const followers = ["a", "b"].map((worker) => clientOf(worker).follow(scratch(), { endpoint: "chat" }));
  const releases = () => Promise.all(followers.map(async (each) => (await each.next()).value.release));
  expect(await releases()).toEqual([release, release]);
  await until("both are counted", async () => (await client.status("chat")).followers[release] === 2);
  const { rollouts } = await client.publish(folderWith({ file: "2" }), "m");
  expect(await releases()).toEqual([rollouts[0].release, rollouts[0].release]);
  await Promise.all(followers.map((each) => each.return()));
});
