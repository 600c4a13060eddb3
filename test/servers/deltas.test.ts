// Deltas in the service. The codec's tests are in test/fuzz/compact.test.ts.

import { sql } from "drizzle-orm";
import { expect, inject, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { deltaJob } from "../../server/core/copies/delta-demand.ts";
import { enqueue } from "../../server/core/jobs/queue.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { leaseJobs } from "../../workers/runner/leases.ts";
import { usersBucket } from "../support/buckets.ts";
import { copiesOf, DAMAGE, damage } from "../support/copies.ts";
import { folderWith, fresh, MIB } from "../support/files.ts";
import { floats, nudged } from "../support/floats.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

const service = useService({ regions: ["eu-1"], policy: { allow_private_buckets: true } });

const TENSOR_BYTES = 1.25 * MIB;
const FILE = "model.safetensors";

function tensors(count = 2, seed = fresh("seed")) {
  return range(0, count).map((nth) => [`layers.${nth}.weight`, floats("BF16", `${seed}/${nth}`, TENSOR_BYTES)]);
}

const trained = (named, seed) => named.map(([name, bytes]) => [name, nudged(bytes, 2, seed)]);

/** Its header is not padded, so its elements start at any byte. */
function safetensors(named, note = "") {
  const entries = named.map(([name], at) => [
    name,
    { dtype: "BF16", shape: [TENSOR_BYTES / 2], data_offsets: [at * TENSOR_BYTES, (at + 1) * TENSOR_BYTES] },
  ]);
  const header = Buffer.from(JSON.stringify({ __metadata__: { note }, ...Object.fromEntries(entries) }));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  return Buffer.concat([length, header, ...named.map(([, bytes]) => bytes)]);
}

/** Publishes, and only then deploys, so that the proxies count the rollout alone. */
async function rollOut(name, files, on = service) {
  const { version } = await on.client.publish(files.startsWith ? files : folderWith(files), name, { tags: [] });
  for (const proxy of Object.values(on.proxies)) proxy.reset();
  const { release } = await on.client.deploy(name, { models: [`${name}@${version}`] });
  await until("it is live", async () => (await on.client.status(name)).live.id === release);
  return version;
}

async function deployed(files, request = { regions: ["eu-1"] }) {
  const model = await service.deployed(files, request);
  await service.client.deploy(model.name, { models: [`${model.name}@${model.version}`] });
  return model;
}

async function planned(endpoint, region, forms = [1, 2]) {
  return (await service.client.resolve({ endpoint, region, forms })).files;
}

async function readyDeltas(name, store) {
  return (await copiesOf(service, name, store, "delta")).filter(({ state }) => state === "ready");
}

function untilIdle() {
  return until("nothing is being coded", async () => {
    const jobs = await service.rows(sql`select from jobs where task in ('rollout', 'compact', 'verify')`);
    return jobs.length === 0;
  });
}

/** The bytes that were read of some copies at home. */
function bytesReadOf(copies) {
  const reads = service.proxies.global.requests.filter(
    ({ method, path }) => method === "GET" && copies.some(({ id }) => path.endsWith(id)),
  );
  return reads.reduce((bytes, { down }) => bytes + down, 0);
}

test("a nudged version has a delta by its switch, which fills the region and goes once it is of no use", async () => {
  const first = tensors();
  const { name } = await deployed({ [FILE]: safetensors(first) });
  const [before] = await planned(name, "eu-1");
  const version = await rollOut(name, { [FILE]: safetensors(trained(first), "x") });

  const [{ delta, size }] = await planned(name, "eu-1");
  const start = size - 2 * TENSOR_BYTES;
  const map = [{ offset: start, length: 2 * TENSOR_BYTES, base: 0, baseOffset: start - 1 }];
  expect(delta).toMatchObject({ format: 2, bases: [before.digest], map });
  expect((await planned(name, "eu-1", [1]))[0].delta).toBeUndefined();
  await untilIdle();
  const home = (await planned(name))[0].delta.source.copy;
  const { size: stored } = (await readyDeltas(name, "global")).find(({ id }) => id === home);
  expect(stored / size).toBeLessThan(0.02);
  // Once by its check, and once by the fill.
  expect(Math.round(bytesReadOf([{ id: home }]) / stored)).toBe(2);
  expect((await planned(name, "eu-1"))[0].delta.source.kind).toBe("network");
  expect((await service.cli.run(["status", name])).stdout).toMatch(/Deltas on global: 2.6\d* MB in \d+(\.\d)? KB/i);
  expect((await service.client.check({ deep: true })).findings).toEqual([]);

  // A delta tells of its bases, and a model's may be from a release of any endpoint.
  const { key } = await service.client.createKey({ name, role: "worker", endpoint: name });
  const model = `${name}@${version}`;
  const formatFor = async (client) => (await client.resolve({ model, forms: [2] })).files[0].delta?.format;
  expect([await formatFor(service.client), await formatFor(service.clientWith(key))]).toEqual([2, undefined]);

  await service.client.rollback(name);
  expect((await planned(name, "eu-1"))[0]).toMatchObject({
    digest: before.digest,
    delta: { source: { kind: "global" } },
  });
  await service.client.deploy(name, { compact: false });
  expect([await readyDeltas(name, "global"), await readyDeltas(name, "eu-1")]).toEqual([[], []]);
});

test("tensors are found in other shards, and only the last step's deltas are kept", async () => {
  const [a, b, c] = tensors(3);
  const { name } = await deployed({ "w/1.safetensors": safetensors([a, b]), "w/2.safetensors": safetensors([c]) }, {});
  const bases = (await planned(name)).map(({ digest }) => digest);
  await rollOut(name, { "w/all.safetensors": safetensors([c, a, b]), "elsewhere/1.safetensors": safetensors([b, a]) });
  const [elsewhere, all] = await planned(name);
  expect([elsewhere.delta, all.delta.bases]).toEqual([undefined, bases.toReversed()]);
  await untilIdle();
  const earlier = await readyDeltas(name, "global");
  expect(earlier.filter(({ size }) => size > 2000)).toEqual([]);

  await rollOut(name, { "w/all.safetensors": safetensors(trained([c, a, b])) });
  expect((await planned(name))[0].delta.bases).toEqual([all.digest]);
  expect((await readyDeltas(name, "global")).filter(({ id }) => earlier.some((old) => old.id === id))).toEqual([]);
});

test("an endpoint is offered no delta against a model that only another endpoint mounts", async () => {
  const [a, b] = tensors();
  const [open, secret, other] = [fresh("open"), fresh("secret"), fresh("other")];
  const publish = async (name, files) =>
    `${name}@${(await service.client.publish(folderWith(files), name, { tags: [] })).version}`;
  const deploy = async (endpoint, models) =>
    service.client.wait({ ...(await service.client.deploy(endpoint, { models })), endpoint });
  const before = await publish(open, { [FILE]: safetensors([a]) });
  const after = await publish(open, { [FILE]: safetensors(trained([a, b])) });
  // Of mounts in one folder, a delta is named by the first.
  await deploy(other, [before, await publish(secret, { "secret.safetensors": safetensors([b]) })]);
  await deploy(other, [after]);
  await untilIdle();
  await deploy(open, [before]);
  await deploy(open, [after]);
  expect((await planned(other))[0].delta.bases).toHaveLength(2);
  expect((await planned(open))[0].delta).toBeUndefined();
});

test("a delta that a rollout was waiting for is still made after a rollback", async () => {
  const first = tensors();
  const { name } = await deployed({ [FILE]: safetensors(first) }, {});
  await rollOut(name, { [FILE]: safetensors(trained(first)) });
  const { copy } = (await planned(name))[0].delta.source;
  await service.client.rollback(name);
  await untilIdle();
  const [delta] = await service.rows(sql`
    update copies set state = 'deleting', delete_at = now() where id = ${copy}
    returning blob_id as "blobId", volume_id as id, against, (select account_id from blobs where id = blob_id) as "accountId"`);
  await enqueue(service.ctx.db, [deltaJob({ ...delta, isFirst: true }, { ...delta, store: "global" })]);
  await untilIdle();
  expect(await readyDeltas(name, "global")).toHaveLength(2);
});

test("an unrelated version costs a sample, and gets no delta", async () => {
  const { name } = await deployed({ [FILE]: safetensors(tensors(4)) }, {});
  const base = await copiesOf(service, name, "global");
  await rollOut(name, { [FILE]: safetensors(tensors(4)) });
  await untilIdle();
  expect(await copiesOf(service, name, "global", "delta")).toEqual([]);
  expect(bytesReadOf(base)).toBeLessThan(1.2 * MIB);
});

test("a region that serves the last release gets an unrelated one in the compact form", async () => {
  const { name } = await deployed({ [FILE]: safetensors(tensors(4)) });
  await rollOut(name, { [FILE]: safetensors(tensors(4)) });
  await untilIdle();
  const [{ compact }] = await planned(name);
  const form = (await copiesOf(service, name, "global", "compact")).find(({ id }) => id === compact.source.copy);
  // Once by its check, and once by the fill.
  expect(Math.round(bytesReadOf([form]) / form.size)).toBe(2);
});

test.each(["corrupted", "deleted"])(
  "a region whose base is %s is filled in another form, and finds that out",
  async (how) => {
    const first = tensors();
    const { name } = await deployed({ [FILE]: safetensors(first) });
    const [base] = await copiesOf(service, name, "eu-1");
    await damage(service, name, "eu-1", DAMAGE[how]);
    await rollOut(name, { [FILE]: safetensors(trained(first)) });
    await until("the base is out of service", async () =>
      (await copiesOf(service, name, "eu-1")).every(({ id, state }) => id !== base.id || state === "deleting"),
    );
    await untilIdle();
    expect((await planned(name, "eu-1"))[0]).toMatchObject({
      sources: [{ kind: "network" }, {}],
      delta: { format: 2 },
    });
  },
);

test("a delta whose base has gone is discarded, and is not called bad", async () => {
  const first = tensors();
  const { name } = await deployed({ [FILE]: safetensors(first) });
  await untilIdle();
  const [base] = await copiesOf(service, name, "eu-1");
  await rollOut(name, { [FILE]: safetensors(trained(first)) });
  const [delta] = await until("the region has its delta", async () => {
    const ready = await readyDeltas(name, "eu-1");
    return ready.length > 0 && ready;
  });
  await service.ctx.stores.get("eu-1").delete(objectKey(base.id));
  const { findings } = await service.client.check({ deep: true });
  expect(findings).toMatchObject([{ message: expect.stringContaining(base.id) }]);
  expect(await readyDeltas(name, "eu-1")).toEqual([]);
  expect(service.logs.filter(({ copy, level }) => copy === delta.id && level === "warn")).toEqual([]);
});

test("a rollout does not wait for a delta that no runner makes, and the delta follows", async () => {
  const first = tensors();
  const { name } = await deployed({ [FILE]: safetensors(first) });
  const { version } = await service.client.publish(folderWith({ [FILE]: safetensors(trained(first)) }), name, {
    tags: [],
  });
  const [{ id }] = await copiesOf(service, name, "global");
  await service.rows(sql`
    insert into jobs (key, kind, subject, account_id, store, priority, due_at)
    select concat_ws(':', 'compact', old.hash, f.blob_id, c.volume_id), 'compact',
      jsonb_build_object('against', old.hash, 'blobId', f.blob_id, 'volumeId', c.volume_id),
      (select account_id from volumes where id = c.volume_id), 'global', 2, now() + interval '1 hour'
    from copies c, versions v join version_files f on f.version_id = v.id join versions old on old.model_id = v.model_id and old.id <> v.id
    where c.id = ${id} and v.hash = ${version}`);
  const deployment = await service.client.deploy(name, { models: [`${name}@${version}`] });
  await service.client.wait({ ...deployment, endpoint: name });
  expect((await planned(name))[0].delta).toBeUndefined();
  await service.rows(sql`update jobs set due_at = now() where task = 'compact'`);
  await untilIdle();
  expect((await planned(name))[0].delta.format).toBe(2);
});

test("a model in a user's bucket has a delta in the region by its switch", async () => {
  const first = tensors();
  const files = { [`1/${FILE}`]: safetensors(first), [`2/${FILE}`]: safetensors(trained(first)) };
  const [name, { request }] = [fresh("model"), await usersBucket(inject("shared").minio, files)];
  await service.client.createVolume({ ...request, name });
  const { version } = await service.client.publish(`vol://${name}/1`, name);
  const deployment = await service.client.deploy(name, { models: [`${name}@${version}`], regions: ["eu-1"] });
  await service.client.wait({ ...deployment, endpoint: name });
  await rollOut(name, `vol://${name}/2`);
  expect((await planned(name, "eu-1"))[0].delta.source.kind).toBe("network");
});

test("a delta is coded in steps that each fill no part, by a runner with no region while there is one", async () => {
  const own = await ownService({ jobs: false, regions: [] });
  const first = tensors(8);
  await own.withJobs(async () => {
    const { version } = await own.client.publish(folderWith({ [FILE]: safetensors(first) }), "m");
    await own.client.deploy("m", { models: [`m@${version}`] });
    await until("it has its form", async () => (await copiesOf(own, "m", "global", "compact"))[0]?.state === "ready");
  });
  const budget = { ...nodeBudget(), stepBytes: 1, codingLanes: 1 };
  await own.withJobs(() => rollOut("m", { [FILE]: safetensors(trained(first)) }, own), budget);
  const [{ delta }] = (await own.client.resolve({ endpoint: "m", forms: [2] })).files;
  expect(Buffer.from(delta.index, "base64")).toHaveLength(4 * 11);
  expect(own.logs.filter(({ level }) => level === "warn")).toEqual([]);

  await own.rows(sql`update stores set runner_seen_at = now()`);
  await own.rows(sql`
    insert into jobs (key, kind, subject, account_id, store, priority)
    select 'coding', 'compact', '{}', id, 'global', 0 from accounts limit 1`);
  const lease = (localStores) =>
    leaseJobs(own.ctx.db, { tasks: ["compact"], stores: ["global"], globalStore: "global", localStores }, 1);
  expect([await lease([]), await lease(["global"])]).toMatchObject([[], [{ key: "coding" }]]);
  await own.rows(sql`delete from jobs where key = 'coding'`);
});
