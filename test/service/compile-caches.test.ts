import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { MAX_COMPILE_CACHE_BYTES, MAX_COMPILE_CACHES } from "../../protocol/limits.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { cachingEndpoint, sumsOf } from "../support/compile-caches.ts";
import { skipTheWait } from "../support/copies.ts";
import { folderWith, fresh, IN_PARTS, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();

const archive = (size = 100) => seeded(fresh("archive"), size);

async function expectCollected(content) {
  const query = sql`select from blobs where digest = ${sumsOf(content).digest}`;
  await until("its blob is gone", async () => {
    await skipTheWait(service);
    await service.client.collect();
    return (await service.rows(query)).length === 0;
  });
}

test("they are off until a deploy turns them on, which later deploys keep", async () => {
  const worker = await cachingEndpoint(service, {});
  const deploy = (...flags) => service.cli.json(["deploy", worker.name, ...flags]);
  expect(await worker.find()).toEqual({ state: "off" });
  expect((await worker.open(archive())).body).toMatchObject({
    status: 409,
    hint: expect.stringContaining("--compile-cache"),
  });
  expect(await deploy("--compile-cache")).toMatchObject({ changed: true, release: worker.release });
  await worker.save(archive());
  const kept = { compileCache: true, compileCaches: { count: 1, bytes: 100 } };
  expect((await deploy("--allow", "other")).endpoint).toMatchObject(kept);
  expect((await service.cli.run(["status", worker.name])).stdout).toContain("The live release has 1, in 100 B.");
  expect((await deploy("--no-compile-cache")).endpoint.compileCache).toBe(false);
});

test("of a burst of workers one sends its cache, which is then found by its key alone, and counted", async () => {
  const worker = await cachingEndpoint(service);
  const before = (await service.client.usage()).total;
  const contents = range(0, 8).map(() => archive(IN_PARTS));
  const writes = (await Promise.all(contents.map((each) => worker.open(each)))).map(({ body }) => body.write);
  expect(writes.filter(Boolean)).toHaveLength(1);
  expect(await worker.find()).toEqual({ state: "saving" });
  const first = writes.findIndex(Boolean);
  await worker.send(writes[first].id, contents[first]);
  expect((await worker.open(archive())).body).toEqual({});
  expect(await worker.read()).toEqual(contents[first]);
  expect(await worker.find({ fingerprint: sha256Hex("another device") })).toEqual({ state: "missing" });

  const after = (await service.client.usage()).total;
  expect([after.storedBytes - before.storedBytes, after.plannedBytes - before.plannedBytes]).toEqual([
    IN_PARTS,
    IN_PARTS,
  ]);
  const { items } = (await service.call("GET", `/audit?action=endpoint.cache&subject=${worker.name}`)).body;
  expect(items).toMatchObject([{ details: { release: worker.release, bytes: IN_PARTS } }]);
});

test("a worker that gives up, or falls silent, makes way for another", async () => {
  const worker = await cachingEndpoint(service);
  const [abandoned, silent, content] = [archive(), archive(), archive()];
  await worker.call("DELETE", `/writes/${(await worker.open(abandoned)).body.write.id}`);
  const { id } = (await worker.open(silent)).body.write;
  await service.rows(sql`update uploads set touched_at = now() - interval '1 minute' where id = ${id}`);
  expect(await worker.find()).toEqual({ state: "missing" });
  await worker.save(content);
  expect((await worker.call("POST", `/writes/${id}/commit`)).status).toBe(404);
  expect(await worker.read()).toEqual(content);
  for (const each of [abandoned, silent]) await expectCollected(each);
});

test("one that is too large is refused, and one too many takes the place of the oldest", async () => {
  const worker = await cachingEndpoint(service);
  const tooLarge = await worker.open(archive(), { size: MAX_COMPILE_CACHE_BYTES + 1 });
  expect(tooLarge.body).toMatchObject({ status: 400, detail: expect.stringContaining("1 GiB at most") });
  const oldest = archive();
  await worker.save(oldest);
  const openOther = (number) => worker.open(archive(), { fingerprint: sha256Hex(String(number)) });
  for (const number of range(1, MAX_COMPILE_CACHES)) await openOther(number);
  expect((await worker.find()).state).toBe("saved");
  await openOther(0);
  expect((await worker.find()).state).toBe("missing");
  await expectCollected(oldest);
});

test("another endpoint's worker can neither read nor plant one", async () => {
  const [worker, other] = [await cachingEndpoint(service), await cachingEndpoint(service)];
  const content = archive();
  const { id } = (await worker.open(content)).body.write;
  expect((await other.call("POST", `/writes/${id}/commit`)).status).toBe(404);
  await worker.send(id, content);
  const { release } = worker;
  expect(await other.find({ release })).toMatchObject({ status: 410 });
  expect((await other.open(content, { release })).status).toBe(410);
  expect(await other.find()).toEqual({ state: "missing" });
  const { copy } = (await worker.find()).file.sources[0];
  expect((await other.call("POST", `/copies/${copy}/reports`, { block: 0 })).status).toBe(404);
});

test.each([100, 8 * MIB + 1])("nobody who knows the digest of %i bytes is spared sending them", async (size) => {
  const [worker, other] = [await cachingEndpoint(service), await cachingEndpoint(service)];
  const content = archive(size);
  await worker.save(content);
  const sums = sumsOf(content);
  expect((await other.open(content)).body.write.missing).toEqual([sums.digest]);
  const { id, missing } = (await service.call("POST", "/volumes/global/writes", { files: [{ path: "a", ...sums }] }))
    .body;
  expect(missing).toEqual([sums.digest]);
  const [{ parts }] = (await service.call("POST", `/writes/${id}/uploads`, { digests: missing })).body.uploads;
  expect(parts.reduce((bytes, { length }) => bytes + length, 0)).toBe(size);
  expect((await service.call("GET", "/volumes/global/files")).body.items).toEqual([]);
});

test("a save takes no further file", async () => {
  const { id } = (await (await cachingEndpoint(service)).open(archive())).body.write;
  const files = [{ path: "more", ...sumsOf(archive()) }];
  expect((await service.call("POST", `/publishes/${id}/files`, { files })).status).toBe(400);
});

test("one that is found damaged is dropped, so that the next worker saves another", async () => {
  const worker = await cachingEndpoint(service);
  await worker.save(archive());
  const { copy } = (await worker.find()).file.sources[0];
  await service.ctx.stores.get("global").delete(objectKey(copy));
  await worker.call("POST", `/copies/${copy}/reports`, { block: 0 });
  await until("it is dropped", async () => (await worker.find()).state === "missing");
  const content = archive();
  await worker.save(content);
  expect(await worker.read()).toEqual(content);
});

async function replaceRelease({ name }) {
  const { rollouts } = await service.client.publish(folderWith({ a: fresh("content") }), name);
  await service.client.wait(rollouts[0]);
}

test("a rollback finds its release's caches, and a new release has none", async () => {
  const worker = await cachingEndpoint(service);
  const content = archive();
  await worker.save(content);
  await replaceRelease(worker);
  expect(await worker.find({ release: (await service.client.status(worker.name)).live.id })).toEqual({
    state: "missing",
  });
  await skipTheWait(service);
  await service.client.collect();
  expect(await worker.read()).toEqual(content);
});

test.each([
  ["its release", (worker) => replaceRelease(worker).then(() => replaceRelease(worker))],
  ["the setting", ({ name }) => service.client.deploy(name, { compileCache: false })],
  ["its endpoint", ({ name }) => service.client.deleteEndpoint(name)],
])("a cache goes with %s, and so does one that is being saved", async (_, end) => {
  const worker = await cachingEndpoint(service);
  const [saved, unsent] = [archive(), archive()];
  await worker.save(saved);
  await worker.open(unsent, { fingerprint: sha256Hex("another device") });
  await end(worker);
  for (const each of [saved, unsent]) await expectCollected(each);
});
