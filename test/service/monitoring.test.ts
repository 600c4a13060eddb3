import { once } from "node:events";
import { connect } from "node:net";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { noSums } from "../../server/core/memory/cold-start-sums.ts";
import { flushTally, saveColdStarts } from "../../server/core/reporting/flush.ts";
import { folderWith, fresh } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const SIZE = 100_000;
const filesOf = (count) => Object.fromEntries(range(0, count).map((n) => [`f${n}`, fresh("f").padEnd(SIZE, "x")]));
const get = async (service, path, key) => {
  const { status, body } = await service.call("GET", path, undefined, key);
  expect(status, body.detail).toBe(200);
  return body;
};

describe("reports of pulls", () => {
  const service = useService({ jobs: false, directories: true });

  async function endpoint() {
    const { name, release } = await service.withJobs(() => service.deployed({ a: "text" }));
    const { key } = await service.client.createKey({ name, role: "worker", endpoint: name });
    const report = async (fields, to = name) => {
      const body = JSON.stringify({ release, region: "eu-1", seconds: 1, sources: {}, ...fields });
      const headers = { authorization: `Bearer ${key}` };
      const response = await fetch(`${service.url}/v1/endpoints/${to}/reports`, { method: "POST", headers, body });
      await response.arrayBuffer();
      return response.status;
    };
    const series = (query = "") => get(service, `/cold-starts?endpoint=${name}${query}`);
    const stored = async () => {
      await flushTally(service.ctx);
      return service.rows(sql`select endpoint_id, span, region from cold_starts where release_id = ${release}`);
    };
    return { name, release, key, report, series, stored };
  }

  test("add up over flushes to counts, percentiles and bytes, by region and in every span", async () => {
    const { name, release, report, series } = await endpoint();
    for (const seconds of range(1, 101)) {
      await report({ seconds, region: seconds > 90 ? "US-1" : "eu-1", sources: { network: 10, global: 1 } });
      if (seconds % 30 === 0) await flushTally(service.ctx);
    }
    await report({ seconds: 9999, failed: true, sources: { external: 7 } }, "-");
    for (const span of ["1h", "24h", "7d", "30d"]) {
      const { total, points, regions, endpoints, releases } = await series(`&span=${span}`);
      expect(total).toMatchObject({ count: 100, failures: 1, slowestSeconds: 100 });
      expect(total.sources).toEqual({ disk: 0, network: 1000, global: 100, external: 7 });
      expect(Math.abs(total.medianSeconds / 50 - 1)).toBeLessThan(0.05);
      expect(Math.abs(total.p95Seconds / 95 - 1)).toBeLessThan(0.05);
      expect(points.reduce((sum, { count }) => sum + count, 0)).toBe(100);
      expect(points[0]).not.toHaveProperty("medianSeconds");
      expect(regions).toMatchObject([
        { region: "eu-1", count: 90 },
        { region: "us-1", count: 10 },
      ]);
      expect([endpoints, releases]).toEqual([[{ endpoint: name, ...total }], [{ release, ...total }]]);
    }
    expect((await service.cli.run(["status", name])).stdout).toContain(
      "100 cold starts in the last day, and 1 that failed; median 49 s, 95% within 99 s; bytes 90% from network volumes",
    );
    expect((await series("&region=US-1")).total.count).toBe(10);
    expect((await service.call("GET", "/cold-starts?region=mars")).status).toBe(400);
  });

  test("give the bytes on the wire beside those fetched, and count a silent client's as they are", async () => {
    const { name, report, series } = await endpoint();
    await report({ sources: { disk: 9e6, network: 6e6 }, bytesOnWire: 4e6 });
    await flushTally(service.ctx);
    await report({ sources: { global: 1e6, external: 2e6 } });
    await report({ region: "us-1", sources: { network: 1e6 }, bytesOnWire: 1.5e6, failed: true });
    expect(await series()).toMatchObject({
      total: { bytesFetched: 10e6, bytesOnWire: 8.5e6 },
      regions: [
        { region: "eu-1", bytesFetched: 9e6, bytesOnWire: 7e6 },
        { region: "us-1", bytesFetched: 1e6, bytesOnWire: 1.5e6 },
      ],
    });
    const { stdout } = await service.cli.run(["status", name]);
    expect(stdout).toMatch(/They fetched 10(\.0)? MB, with 8\.5 MB on the wire \(85%\)/);
  });

  test("cost a worker's request no statement, and a thousand of them the flush one", async () => {
    const { report, series } = await endpoint();
    const statements = await statementsDuring(service.ctx, async () => {
      for (const _ of range(0, 20)) await Promise.all(range(0, 50).map((seconds) => report({ seconds })));
      const { coldStarts } = service.ctx.memory.tally;
      const sums = [...coldStarts.values()];
      coldStarts.clear();
      await saveColdStarts(service.ctx.db, sums);
    });
    expect(statements.filter((text) => !text.includes('from "keys"'))).toHaveLength(1);
    expect((await series()).total.count).toBe(1000);
  });

  test("are bounded in their values, and make no rows for regions or releases that do not exist", async () => {
    const [{ report, series, stored }, other] = [await endpoint(), await endpoint()];
    const absurd = [{ seconds: -1 }, { seconds: 1e9 }, { sources: { disk: 2 ** 53 - 1 } }, { sources: { disk: 0.5 } }];
    for (const fields of [...absurd, { bytesOnWire: -1 }, { region: "a\0" }]) expect(await report(fields)).toBe(400);
    expect(await report({ padding: "x".repeat(5000) })).toBe(413);
    expect(await report({ release: other.release }, other.name)).toBe(404);
    for (const release of [other.release, "rel-none"]) expect(await report({ release })).toBe(204);
    for (const n of range(0, 40)) await report({ region: n ? `mars-${n}` : null, sources: { disk: 2 ** 48 } });
    expect(new Set((await stored()).map(({ region }) => region))).toEqual(new Set([""]));
    expect(await other.stored()).toEqual([]);
    const { regions } = await series();
    expect(regions).toMatchObject([{ count: 40, sources: { disk: Number.MAX_SAFE_INTEGER } }]);
    expect(regions[0]).not.toHaveProperty("region");
  });

  test("count although the sender has left before its key was looked up", async () => {
    const { name, release, key, series } = await endpoint();
    const body = JSON.stringify({ release, seconds: 2, sources: {} });
    const head = `POST /v1/endpoints/${name}/reports HTTP/1.1\r\nhost: a\r\nauthorization: Bearer ${key}`;
    await service.ctx.db.transaction(async (tx) => {
      await tx.execute(sql`lock table keys`);
      const socket = connect(Number(new URL(service.url).port), "127.0.0.1").resume();
      await once(socket.end(`${head}\r\ncontent-length: ${body.length}\r\n\r\n${body}`), "close");
    });
    await until("the report is counted", async () => (await series()).total.count === 1);
  });

  test("leave each span as they grow old, and go with their endpoint", async () => {
    const { name, release, report, series, stored } = await endpoint();
    const [{ id: endpointId }] = await service.rows(sql`select id from endpoints where name = ${name}`);
    const sums = { ...noSums(), endpointId, release, region: "eu-1", failures: 1 };
    await saveColdStarts(service.ctx.db, [sums], sql`now() - interval '2 days'`);
    expect([(await series()).total.failures, (await series("&span=7d")).total.failures]).toEqual([0, 1]);
    await service.withJobs(() => service.client.collect());
    expect((await stored()).map(({ span }) => span).sort()).toEqual(["30d", "7d"]);

    const other = await endpoint();
    await report({});
    await service.client.deleteEndpoint(name);
    await saveColdStarts(service.ctx.db, [sums]);
    await other.report({});
    expect([(await stored()).length, (await other.stored()).length]).toEqual([0, 4]);
  });
});

/** Endpoints that share a volume of 14 files, each with 4 live and a rollout of 4 more that no job has begun. */
async function crowded() {
  const service = await ownService({ jobs: false, directories: true });
  const names = [];
  await service.withJobs(async () => {
    for (const _ of [1, 2]) {
      const { name } = await service.deployed(filesOf(4), { regions: ["eu-1"], volumeSize: 14 * SIZE });
      await service.client.publish(folderWith(filesOf(4)), `${name}:new`);
      names.push(name);
    }
  });
  const rollouts = [];
  for (const endpoint of names)
    rollouts.push({
      endpoint,
      release: (await service.client.deploy(endpoint, { models: [`${endpoint}:new`] })).release,
    });
  return { service, names, rollouts };
}

test("a rollout that waits its turn says for whom, until it has had it", async () => {
  const { service, names, rollouts } = await crowded();
  const waiting = expect.stringContaining(`beside the earlier rollout of "${names[0]}"`);
  const [first, second] = await Promise.all(names.map((name) => service.client.status(name)));
  expect([first.regions[0].next.waiting, second.regions[0].next.waiting]).toEqual([undefined, waiting]);
  expect((await get(service, "/stuck")).items).toMatchObject([
    { kind: "rollout", endpoint: names[1], region: "eu-1", message: waiting },
  ]);
  expect((await service.cli.run(["status", names[1]])).stdout).toMatch(/waiting 0%.*eu-1 waits its turn: The volume/s);
  await service.withJobs(() => Promise.all(rollouts.map((rollout) => service.client.wait(rollout))));
  expect(await get(service, "/stuck")).toEqual({ items: [], more: false });
});

test("the overview agrees with each endpoint's status, in pages, and more endpoints take no more statements", async () => {
  const { service, names } = await crowded();
  const count = async () => (await statementsDuring(service.ctx, () => get(service, "/overview"))).length;
  const few = await count();
  for (const n of range(0, 5)) await service.client.deploy(`z-${n}`, { models: [names[0]], regions: ["eu-1", "us-1"] });
  expect(await count()).toBe(few);

  const first = await get(service, "/overview?limit=4");
  const rest = await get(service, `/overview?cursor=${first.cursor}`);
  expect([first.items.length, rest.items.length, rest.cursor]).toEqual([4, 3, undefined]);
  expect(await service.client.overview()).toEqual([...first.items, ...rest.items]);
  for (const overview of [...first.items, ...rest.items])
    expect(await service.client.status(overview.name)).toMatchObject(overview);
  expect(rest.items[0].regions.map(({ region, live }) => [region, live.readyBytes, live.warm]).sort()).toEqual([
    ["eu-1", 4 * SIZE, true],
    ["us-1", 0, false],
  ]);
});

test("what is stuck is told in words to its own account alone, with no address", async () => {
  const service = await ownService({ jobs: false, directories: true });
  const { name } = await service.withJobs(() => service.deployed(filesOf(1), { regions: ["eu-1"], volumeSize: SIZE }));
  await service.withJobs(() => service.client.publish(folderWith(filesOf(2)), `${name}:big`));
  await service.client.deploy(name, { models: [`${name}:big`] });
  await service.client.createAccount("other");
  const keyOf = async (account) => (await service.client.createKey({ name: "r", role: "read", account })).key;
  const [reader, stranger] = [await keyOf("default"), await keyOf("other")];
  const isHome = sql`role = 'home' and blob_id in (select blob_id from copies where role = 'replica')`;
  await service.rows(sql`update copies set state = 'damaged', problem = 'block 0 is wrong' where ${isHome}`);
  await service.rows(sql`update jobs set due_at = now() - interval '1 hour' where task = 'collect'`);
  await service.rows(sql`
    update jobs set failures = 9, problem = 'No answer from https://user:secret@store.example/key.' where kind = 'rollout'`);

  const { items } = await get(service, "/stuck", reader);
  expect(items.map(({ kind, message, hint }) => [kind, `${message} ${hint}`])).toEqual([
    ["rollout", expect.stringMatching(/cannot be warmed in eu-1.*needs 300 KB.*keeps serving.*volume resize/)],
    [
      "copy",
      `"f0" of "${name}" is damaged on the volume "global": block 0 is wrong. It is being restored from a replica.`,
    ],
    ["job", expect.stringMatching(/^1 job to roll out a release keeps failing.*No answer from \(an address\)\./)],
  ]);
  expect((await get(service, "/stuck")).items.at(-1).message).toMatch(/^No runner has taken 1 job to collect/);
  expect((await service.cli.run(["status"])).stdout).toMatch(/Stuck in this account:.*keeps failing/s);
  expect((await get(service, "/stuck", stranger)).items).toEqual([]);
  await service.rows(sql`update copies set state = 'ready', problem = null where ${isHome}`);
});

test("a store that cannot be reached is stuck for the accounts that use it", async () => {
  const service = await ownService({ jobs: false });
  await service.client.createVolume({ kind: "network", name: "near", region: "eu-1", size: SIZE });
  await service.client.createAccount("other");
  const { key } = await service.client.createKey({ name: "r", role: "read", account: "other" });
  service.proxies["eu-1"].rule = () => ({ status: 403 });
  await until("the store is listed", async () => {
    await service.rows(sql`update stores set seen_at = now() - interval '1 hour'`);
    return (await get(service, "/stuck")).items.some(({ kind, region }) => kind === "store" && region === "eu-1");
  });
  expect((await get(service, "/stuck", key)).items).toEqual([]);
  service.proxies["eu-1"].reset();
});

test("a volume's contents tell its files from each model's replicas, pinned or not", async () => {
  const service = await ownService({ directories: true });
  const { name } = await service.deployed(filesOf(2), { regions: ["eu-1"] });
  const [{ volume }] = (await service.client.status(name)).regions;
  const { rollouts } = await service.client.publish(folderWith(filesOf(3)), name);
  await service.client.wait(rollouts[0]);
  await service.client.publish(folderWith(filesOf(1)), "local", { volume });
  await service.client.copy(`${folderWith({ note: "12345" })}/note`, `vol://${volume}/note`);
  const contents = await service.client.volumeContents(volume);
  expect(contents).toMatchObject({
    usedBytes: (await service.client.showVolume(volume)).usedBytes,
    ownBytes: SIZE + 5,
    pinnedBytes: 3 * SIZE,
    unpinnedBytes: 2 * SIZE,
    reservedBytes: 0,
    fileBytes: 5,
    models: [
      { model: name, ownBytes: 0, pinnedBytes: 3 * SIZE, unpinnedBytes: 2 * SIZE },
      { model: "local", ownBytes: SIZE, usedBytes: SIZE },
    ],
  });
});
