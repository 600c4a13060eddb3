import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { readyPaths } from "../support/copies.ts";
import { folderWith, fresh, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const SIZE = 100_000;
const named = (stem, count) => range(0, count).map((at) => `${stem}-${String(at).padStart(2, "0")}`);
const filesFor = (paths) => Object.fromEntries(paths.map((path) => [path, seeded(fresh(path), SIZE)]));

/** A lazy endpoint over a library, on a volume with room for `room` of its files. */
async function library(paths, room, request, options) {
  const service = await ownService(options);
  const { name } = await service.deployed(filesFor(paths), {
    regions: ["eu-1"],
    lazy: true,
    volumeSize: room * SIZE,
    ...request,
  });
  const ask = (...wanted) => service.client.resolve({ endpoint: name, region: "eu-1", paths: wanted });
  const quiet = () =>
    until(
      "no fill is left",
      async () => (await service.rows(sql`select 1 from jobs where task in ('fill', 'verify')`)).length === 0,
    );
  const cached = () => quiet().then(() => readyPaths(service, name, "eu-1"));
  return { service, name, ask, cached };
}

test("a volume never holds more than its size, fills in progress included, however many are asked for at once", async () => {
  const paths = named("lora", 40);
  const { service, name, ask, cached } = await library(paths, 4);
  let isAsking = true;
  const asking = Promise.all(paths.map((path) => ask(path)))
    .then(cached)
    .finally(() => {
      isAsking = false;
    });
  while (isAsking) expect((await service.client.status(name)).regions[0].usedBytes).toBeLessThanOrEqual(4 * SIZE);
  expect((await asking).length).toBeGreaterThan(0);
});

test.each(["one by one", "all at once"])("a scan of cold files, %s, does not flush the hot ones", async (how) => {
  const [hot, cold] = [named("hot", 5), named("cold", 24)];
  const { ask, cached } = await library([...hot, ...cold], 8);
  for (const _ of range(0, 5)) await ask(...hot);
  expect(await cached()).toEqual(hot);
  for (const paths of how === "one by one" ? cold.map((path) => [path]) : [cold]) await ask(...paths).then(cached);
  const after = await cached();
  expect(after).toEqual(expect.arrayContaining(hot));
  expect(after.length).toBeGreaterThan(hot.length);
});

test("eviction starts above the high mark, takes the least recent of equals, and goes on to the low mark", async () => {
  const paths = named("file", 20);
  const { service, name, ask, cached } = await library(paths, 20);
  for (const path of paths.slice(0, 19)) await ask(path).then(cached);
  expect(await cached()).toHaveLength(19);
  await ask(paths[19]);
  expect(await cached()).toEqual(paths.slice(3));
  expect((await service.client.status(name)).regions[0]).toMatchObject({
    usedBytes: 17 * SIZE,
    awaitingDeletionBytes: 3 * SIZE,
  });
});

test("a URL that was issued goes on working after its replica is evicted", async () => {
  const { ask, cached } = await library(["a", "b"], 1);
  await ask("a").then(cached);
  const [{ kind, url }] = (await ask("a")).files[0].sources;
  await ask("b");
  expect([kind, await cached(), (await fetch(url)).status]).toEqual(["network", ["b"], 200]);
});

test("--pin fills its files unasked, and keeps them through any pressure", async () => {
  const others = named("lora", 6);
  const { ask, cached } = await library(["base/a", "base/b", ...others], 3, { pin: ["base"] });
  expect(await cached()).toEqual(["base/a", "base/b"]);
  for (const path of [...others, ...others]) await ask(path).then(cached);
  expect(await cached()).toEqual(["base/a", "base/b", others.at(-1)]);
});

test("the last good copy is never evicted", async () => {
  const { service, name, ask, cached } = await library(["a", "b"], 1);
  await ask("a").then(cached);
  // Damaged, with the job that would restore it held back.
  await service.rows(sql`
    with damaged as (
      update copies set state = 'damaged' where role = 'home' and blob_id in (select blob_id from version_files where path = 'a') returning *
    )
    insert into jobs (key, kind, subject, account_id, priority, due_at)
    select 'copy:restore:' || blob_id || ':' || volume_id, 'copy', json_build_object('reason', 'restore', 'blobId', blob_id, 'volumeId', volume_id), a.id, 2, now() + '1 hour'
    from damaged, accounts a`);
  await ask("b");
  expect(await cached()).toEqual(["a"]);
  await service.rows(sql`update jobs set due_at = now() where task = 'restore'`);
  await until("home is whole again", async () => (await readyPaths(service, name, "global")).length === 2);
  await ask("b");
  expect(await cached()).toEqual(["b"]);
});

test("`warm` fills a lazy endpoint ahead of a burst, without pinning for good, and says when that cannot fit", async () => {
  const { service, name, ask, cached } = await library([...named("eu", 2), ...named("us", 3)], 2);
  expect(await service.cli.fails(["warm", name])).toMatch(/needs 500 KB[\s\S]*--include/);
  await service.cli.json(["warm", name, "--include", "eu-*", "--wait"]);
  expect(await cached()).toEqual(["eu-00", "eu-01"]);
  await until("another file has got in", async () => (await ask("us-00").then(cached)).includes("us-00"));
});

test("--allow lets workers pull other models, cached on demand, with no rollout", async () => {
  const { service, name } = await library(["base"], 10);
  const worker = service.clientWith(
    (await service.client.createKey({ name: "w", role: "worker", endpoint: name })).key,
  );
  for (const model of ["loras/cat", "private"]) await service.client.publish(folderWith({ a: model }), model);
  const pull = (model) => worker.pull(scratch(), { model, region: "eu-1" });
  await expect(pull("loras/cat")).rejects.toMatchObject({ code: "not_found" });

  const before = (await service.client.status(name)).live.id;
  expect(await service.cli.json(["deploy", name, "--allow", "loras/*"])).toMatchObject({
    changed: true,
    release: before,
  });
  await until("it comes from the region", async () => (await pull("loras/cat")).sources.network > 0);
  await expect(pull("private")).rejects.toMatchObject({ code: "not_found" });
  await service.cli.json(["deploy", name, "--allow", ""]);
  await expect(pull("loras/cat")).rejects.toMatchObject({ code: "not_found" });
});

test("the previous release stays warm while there is room, and is the last to make way", async () => {
  const service = await ownService();
  const { name } = await service.deployed(filesFor(["a"]), { regions: ["eu-1"], volumeSize: 3 * SIZE });
  const rollOut = async (paths) =>
    service.client.wait((await service.client.publish(folderWith(filesFor(paths)), name)).rollouts[0]);
  for (const path of ["b", "c", "d"]) await rollOut([path]);
  expect(await readyPaths(service, name, "eu-1")).toEqual(["b", "c", "d"]);
  await rollOut(["e", "f"]);
  expect(await readyPaths(service, name, "eu-1")).toEqual(["d", "e", "f"]);
});

test("rollouts that do not fit on a shared volume together take turns", async () => {
  const service = await ownService({ jobs: false });
  const rollouts = [];
  for (const _ of [1, 2]) {
    const { name } = await service.withJobs(() =>
      service.deployed(filesFor(named("old", 4)), { regions: ["eu-1"], volumeSize: 14 * SIZE }),
    );
    await service.withJobs(() => service.client.publish(folderWith(filesFor(named("new", 4))), `${name}:new`));
    rollouts.push({ endpoint: name });
  }
  for (const rollout of rollouts)
    rollout.release = (await service.client.deploy(rollout.endpoint, { models: [`${rollout.endpoint}:new`] })).release;
  const finished = await service.withJobs(() => Promise.all(rollouts.map((rollout) => service.client.wait(rollout))));
  expect(finished.map(({ live }) => live.id)).toEqual(rollouts.map(({ release }) => release));
});

test("an endpoint can stop being lazy by leaving a library that would never fit", async () => {
  const { service, name } = await library(named("lora", 10), 2);
  await service.client.publish(folderWith(filesFor(["small"])), "small");
  expect(
    (await service.cli.json(["deploy", name, "--no-lazy", "--model", "small", "--wait"])).endpoint.live.files,
  ).toBe(1);
});

test("a miss in a region with no store fills a near one", async () => {
  const { service, name, cached } = await library(["a"], 2, {}, { near: { "eu-2": ["eu-1"] } });
  await service.client.resolve({ endpoint: name, region: "eu-2" });
  expect(await cached()).toEqual(["a"]);
});

test("an endpoint chooses its tier, and a near region reads from it before the global volume", async () => {
  const service = await ownService({
    extraStores: { fast: { region: "eu-1", tier: "high-performance" } },
    near: { "eu-2": ["eu-1"] },
  });
  const { name } = await service.deployed({ a: "bytes" }, { regions: ["eu-1"], tier: "high-performance" });
  expect([await readyPaths(service, name, "fast"), await readyPaths(service, name, "eu-1")]).toEqual([["a"], []]);
  const from = async (region) =>
    (await service.client.resolve({ endpoint: name, region })).files[0].sources.map((source) => source.region);
  expect([await from("eu-2"), await from("us-1")]).toEqual([["eu-1", undefined], [undefined]]);
});

test("a resolve that hits writes nothing, and its reads are recorded all the same", async () => {
  const service = await ownService({ jobs: false });
  const { name } = await service.withJobs(() => service.deployed({ a: "bytes" }, { regions: ["eu-1"] }));
  const statements = await statementsDuring(service.ctx, async () => {
    for (const _ of range(0, 16)) await service.client.resolve({ endpoint: name, region: "eu-1" });
  });
  expect(statements.length).toBeGreaterThan(0);
  expect(statements.filter((text) => /\b(insert|update|delete)\b/.test(text))).toEqual([]);
  const reads = async () =>
    2 ** ((await service.rows(sql`select heat from reads`))[0].heat - Date.now() / (4 * 3600_000));
  await until("16 reads are recorded", async () => Math.round(await reads()) === 16);
});
