// Which workers update by delta, in both clients. What a pull does with one is in test/transfer/deltas.test.ts.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { isInCanary } from "../../protocol/canaries.ts";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { copiesOf } from "../support/copies.ts";
import { folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { floats, nudged } from "../support/floats.ts";
import { until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { pythonSession } from "../support/python-session.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService({ policy: { allow_private_buckets: true } });

const FILE = "model.safetensors";
const BYTES = 2 * MIB;
/** Shares of the file: the target for 2% of the weights nudged, and what BF16 takes in compact form. */
const [BY_DELTA, COMPACT] = [0.04, 0.72];

const fileOf = (tensor, step = 0) => safetensors({ w: ["BF16", [BYTES / 2], tensor] }, { note: "x".repeat(step) });

/** Versions of a file, each a step of training after the last, and a byte longer in its header. */
function versions(count, percent = 2) {
  const tensors = [floats("BF16", fresh("seed"), BYTES)];
  for (const step of range(1, count)) tensors.push(nudged(tensors.at(-1), percent, `step ${step}`));
  return tensors.map(fileOf);
}

async function ship(name, source) {
  const { rollouts } = await service.client.publish(source.startsWith ? source : folderWith({ [FILE]: source }), name);
  await service.client.wait(rollouts[0]);
}

/** A worker of each client. Gives the way to have both pull, and get these bytes with at most that share on the wire. */
function workersOf(name, { region = "eu-1", worker = "a" } = {}) {
  const env = { ...service.cli.env, WARMSTART_ENDPOINT: name, WARMSTART_REGION: region, WARMSTART_WORKER: worker };
  const pulls = PULLERS.map((puller) => ({ cli: cliWith(env, puller), dir: scratch() }));
  return async (expected, most = 1) => {
    for (const { cli, dir } of pulls) {
      const { bytesOnWire } = await cli.json(["pull", dir]);
      expect(readFileSync(join(dir, FILE)).equals(expected)).toBe(true);
      expect(bytesOnWire / expected.length).toBeLessThanOrEqual(most);
    }
  };
}

const readyIn = async (name, store, form) =>
  (await copiesOf(service, name, store, form)).filter(({ state }) => state === "ready");

test("a canary's workers update by delta and go back at a rollback, and the others follow a promotion by delta", async () => {
  const [first, bad] = versions(2);
  const good = fileOf(nudged(first.subarray(-BYTES), 2, "another step"));
  const { name } = await service.deployed({ [FILE]: first }, { regions: ["eu-1"], canary: 10 });
  const ids = range(0, 100).map(String);
  const [inside, outside] = [true, false].map((side) =>
    workersOf(name, { worker: ids.find((id) => isInCanary(id, 10) === side) }),
  );
  await inside(first);
  await ship(name, bad);
  await Promise.all([inside(bad, BY_DELTA), outside(first)]);
  await service.client.rollback(name);
  await inside(first, COMPACT);
  await ship(name, good);
  await service.client.promote(name);
  await outside(good, BY_DELTA);
});

test("with no region, FP16 and FP32 update by delta, and back at a rollback", async () => {
  const [half, full] = [seeded(fresh("seed"), MIB), floats("F32", fresh("seed"), MIB)];
  const [first, second] = [0, 2].map((percent) =>
    safetensors({ a: ["F16", [MIB / 2], nudged(half, percent)], b: ["F32", [MIB / 4], nudged(full, percent)] }),
  );
  const { name } = await service.deployed({ [FILE]: first });
  const pull = workersOf(name);
  await pull(first);
  await ship(name, second);
  await pull(second, BY_DELTA);
  await until("there is a delta back", async () => (await readyIn(name, "global", "delta")).length === 2);
  await service.client.rollback(name);
  await pull(first, BY_DELTA);
});

test("a worker that has skipped a release reads the compact form, and no more", async () => {
  const [first, second, third] = versions(3);
  const { name } = await service.deployed({ [FILE]: first });
  const pull = workersOf(name);
  await pull(first);
  for (const version of [second, third]) await ship(name, version);
  await pull(third, COMPACT);
});

test("a delta that is too large to be read from afar is in the region when a wait ends", async () => {
  const [first, second] = versions(2, 40);
  const { name } = await service.deployed({ [FILE]: first }, { regions: ["eu-1"] });
  const pull = workersOf(name);
  await pull(first);
  await ship(name, second);
  const [delta] = await readyIn(name, "eu-1", "delta");
  expect(delta.size / BYTES).toBeGreaterThan(0.1);
  await pull(second, delta.size / second.length);
});

test("workers update by delta from a model in a user's bucket", async () => {
  const [first, second] = versions(2);
  const name = fresh("model");
  const { request } = await usersBucket(inject("shared").minio, { [`1/${FILE}`]: first, [`2/${FILE}`]: second });
  await service.client.createVolume({ ...request, name });
  await service.client.publish(`vol://${name}/1`, name);
  const deployment = await service.client.deploy(name, { models: [name], regions: ["eu-1"] });
  await service.client.wait({ ...deployment, endpoint: name });
  const pull = workersOf(name);
  await pull(first);
  await ship(name, `vol://${name}/2`);
  await pull(second, BY_DELTA);
});

test("workers update by the home's delta once the region has evicted its own, and the base", async () => {
  const [first, second] = versions(2);
  const { name } = await service.deployed({ [FILE]: first }, { regions: ["us-1"], volumeSize: 4 * BYTES });
  const pull = workersOf(name, { region: "us-1" });
  await pull(first);
  await ship(name, second);
  await until("the region has its delta", async () => (await readyIn(name, "us-1", "delta")).length > 0);
  await service.deployed({ other: seeded(fresh("other"), 2.75 * BYTES) }, { regions: ["us-1"] });
  expect([await readyIn(name, "us-1", "delta"), await readyIn(name, "us-1")]).toMatchObject([[], [{}]]);
  await pull(second, BY_DELTA);
  expect((await service.client.check({ deep: true })).findings).toEqual([]);
});

if (PULLERS.includes("Python"))
  test("Python's fetch updates a file under its own name by delta", async () => {
    const [first, second] = versions(2);
    const { name, dir } = await service.deployed({ [FILE]: first });
    const python = pythonSession("clients", { ...service.cli.env, PYTHONPATH: "python", WARMSTART_ENDPOINT: name });
    onTestFinished(() => python.end());
    const fetch = () =>
      python.run("import warmstart\nwith warmstart.fetch(path, dir, max_age=0): pass", { path: FILE, dir });
    await fetch();
    await ship(name, second);
    const { global } = service.proxies;
    global.reset();
    await fetch();
    expect(readFileSync(join(dir, FILE)).equals(second)).toBe(true);
    const read = global.requests.reduce((bytes, { isSigned, down }) => bytes + (isSigned ? down : 0), 0);
    expect(read / BYTES).toBeLessThan(BY_DELTA);
  });
