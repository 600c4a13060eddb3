import { chmodSync, cpSync, existsSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { sum } from "../../protocol/quantities.ts";
import { has } from "../support/available.ts";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, MIB, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { pythonSession } from "../support/python-session.ts";
import { useService } from "../support/service.ts";

// All the tests update from one release to the next, and take their faults from proxies and from their own disks.
const service = useService({ regions: ["eu-1"] });
const SIZE = 16 * MIB;
const OLD = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const NEW = "model-00001-of-00001.safetensors";
/** A few percent of the model, and far less than any one block in another form. */
const BY_DELTA = 0.4 * MIB;
const sources = {};
let first;
let plan;
let front;

beforeAll(async () => {
  Object.assign(sources, { old: scratch(), new: scratch() });
  const [model, nudged] = [{ mib: SIZE / MIB, bf16: true }, scratch()];
  await writeSampleModel(sources.old, { ...model, shards: 2 });
  await writeSampleModel(sources.new, { ...model, shards: 1, note: "later" });
  await writeSampleModel(nudged, { ...model, shards: 1, note: "later", nudge: 2 });
  // The new version is in other shards. Its first quarter is unchanged, and the rest is nudged.
  const weights = readFileSync(join(nudged, NEW));
  readFileSync(join(sources.new, NEW)).copy(weights, 0, 0, SIZE / 4);
  writeFileSync(join(sources.new, NEW), weights);

  const { client } = service;
  await client.publish(sources.old, "model");
  ({ release: first } = await client.deploy("chat", { models: ["model"], regions: ["eu-1"] }));
  await client.wait({ endpoint: "chat", release: first });
  for (const rollout of (await client.publish(sources.new, "model")).rollouts) await client.wait(rollout);
  await until("the region has both of its forms", async () => {
    plan = await client.resolve({ endpoint: "chat", region: "eu-1", forms: [1, 2] });
    return weightsIn(plan).delta.source.kind === "network" && weightsIn(plan).compact;
  });
  front = await FaultProxy.start(service.url);
});
afterEach(() => front.reset());
afterAll(() => front.stop());

const weightsIn = ({ files }) => files.find(({ path }) => path === NEW);
const isDelta = ({ path }) => path === new URL(weightsIn(plan).delta.source.url).pathname;
const reads = () => service.proxies["eu-1"].requests.filter(({ isSigned }) => isSigned);
const bytesRead = () => sum(reads(), ({ down }) => down);
const reports = () => front.requests.filter(({ path }) => /copies\/.*\/reports/.test(path));

function onDeltaReads(choose) {
  let count = 0;
  service.proxies["eu-1"].onReads((seen) => (isDelta(seen) ? choose(count++) : undefined));
}

function editFile(location, edit) {
  chmodSync(location, 0o644);
  const bytes = readFileSync(location);
  edit(bytes);
  writeFileSync(location, bytes);
}

/** XORs in a multiple of CRC32's polynomial, which no CRC32 over it notices. */
const forgeAt = (offset) => (bytes) => {
  for (const [at, byte] of [0x41, 0x06, 0x71, 0xdb, 0x01].entries()) bytes[offset + at] ^= byte;
};

function editDeltaInPlans(edit) {
  const editBody = (body) => {
    const answer = JSON.parse(body);
    edit(weightsIn(answer).delta);
    return Buffer.from(JSON.stringify(answer));
  };
  const editHeaders = (headers) => delete headers["content-length"];
  front.rule = ({ path }) => (path.endsWith("/resolve") ? { editHeaders, editBody } : undefined);
}

async function oldFolder(options) {
  const dir = scratch();
  await service.client.pull(dir, { endpoint: "chat", region: "eu-1", release: first, ...options });
  service.proxies["eu-1"].reset();
  return dir;
}

describe.each(PULLERS)("with a delta, a %s pull", (puller) => {
  async function update(dir, ...flags) {
    const cli = cliWith({ ...service.cli.env, WARMSTART_URL: front.url }, puller);
    const args = ["pull", dir, "--endpoint", "chat", "--region", "eu-1", "--json", ...flags];
    const { code, stdout, stderr } = await cli.run(args);
    expect(code, stderr).toBe(0);
    const result = JSON.parse(stdout);
    const snapshot = flags.includes("hf") ? `models--model/snapshots/${result.models[0].version}` : "";
    expect(await contentsOf(join(dir, snapshot))).toEqual(await contentsOf(sources.new));
    return { ...result, stderr };
  }

  test("reads a few percent in long requests, none for unchanged blocks, and says how much", async () => {
    const { bytesOnWire, sources: from } = await update(await oldFolder(), "--verify", "sha256");
    expect(bytesOnWire).toBe(bytesRead());
    expect(bytesOnWire).toBeLessThan(BY_DELTA);
    expect(reads().filter(isDelta)).toHaveLength(2);
    expect(from.disk).toBeGreaterThanOrEqual(3 * MIB);
  });

  test("finds the bases in the Hub's layout", async () => {
    expect((await update(await oldFolder({ layout: "hf" }), "--layout", "hf")).bytesOnWire).toBeLessThan(BY_DELTA);
  });

  test("finds the bases in a cache, and does without those that its cap has no room for", async () => {
    const [cache, small] = [scratch(), scratch()];
    await oldFolder({ cache });
    cpSync(cache, small, { recursive: true });
    expect((await update(scratch(), "--cache", cache, "--link")).bytesOnWire).toBeLessThan(BY_DELTA);
    const { bytesOnWire } = await update(scratch(), "--cache", small, "--cache-size", "25MiB");
    expect(bytesOnWire).toBeGreaterThan(SIZE / 4);
    expect(bytesOnWire).toBeLessThan(0.6 * SIZE);
  });

  test("reads only the blocks of an edited or shortened base in another form, and blames no copy", async () => {
    const dir = await oldFolder();
    editFile(join(dir, OLD[0]), (bytes) => {
      for (const at of [2.5, 6.5]) bytes[at * MIB] ^= 1;
    });
    truncateSync(join(dir, OLD[1]), 7.5 * MIB);
    const { bytesOnWire, stderr } = await update(dir);
    expect(bytesOnWire).toBe(bytesRead());
    expect(bytesOnWire).toBeGreaterThan(2 * MIB);
    expect(bytesOnWire).toBeLessThan(3.5 * MIB);
    expect([reports(), stderr]).toEqual([[], expect.not.stringContaining("could not be read")]);
  });

  test("is not misled by a base that was forged to pass the CRC32s, in a shared cache or with --verify", async () => {
    const [dir, cache] = [await oldFolder(), scratch()];
    editFile(join(dir, OLD[1]), forgeAt(2.5 * MIB));
    await update(dir, "--verify", "sha256");
    chmodSync(cache, 0o777);
    await oldFolder({ cache });
    editFile(join(cache, "blobs", weightsIn(plan).delta.bases[0]), forgeAt(6.5 * MIB));
    await update(scratch(), "--cache", cache);
    expect(reads().some(isDelta)).toBe(true);
  });

  test("renews a refused delta, and goes on with it after a cut", async () => {
    const dir = await oldFolder();
    onDeltaReads((count) => [{ status: 403 }, { cutAfter: 100 }, { cutAfter: 30_000 }][count]);
    expect((await update(dir)).bytesOnWire).toBeLessThan(BY_DELTA);
  });

  test.each([
    ["an index that is cut short", (delta) => Object.assign(delta, { index: delta.index.slice(8) }), false],
    ["a base that is a path", ({ bases }) => bases.push("../../outside"), false],
    ["a map that leads past its base", ({ map }) => Object.assign(map[1], { baseOffset: 2 ** 53 - 1 }), true],
  ])("gets the right bytes from a plan with %s", async (_, edit, isRead) => {
    const dir = await oldFolder();
    editDeltaInPlans(edit);
    await update(dir);
    expect([reads().some(isDelta), reports()]).toEqual([isRead, []]);
  });

  test("reports a delta that the store lacks, and reads the next best form", async () => {
    const dir = await oldFolder();
    onDeltaReads(() => ({ status: 404 }));
    const { bytesOnWire, stderr } = await update(dir);
    expect(stderr).toContain(`The delta of "${NEW}" could not be read`);
    expect(reports()).toHaveLength(1);
    expect(bytesOnWire).toBeLessThan(0.7 * SIZE);
  });
});

describe.runIf(has.clients)("with a delta, Python's", () => {
  function session(more) {
    const env = { ...service.cli.env, PYTHONPATH: "python", WARMSTART_ENDPOINT: "chat", WARMSTART_REGION: "eu-1" };
    const python = pythonSession("clients", { ...env, ...more });
    onTestFinished(() => python.end());
    return python;
  }

  test("fetch finds the bases under other names", async () => {
    const [dir, python] = [scratch(), session()];
    const fetch = "import warmstart\nwith warmstart.fetch(paths, dir, model=model, max_age=0): pass";
    const { version } = (await service.client.resolve({ endpoint: "chat", release: first })).models[0];
    await python.run(fetch, { dir, paths: OLD, model: `model@${version}` });
    service.proxies["eu-1"].reset();
    await python.run(fetch, { dir, paths: [NEW], model: null });
    expect(readFileSync(join(dir, NEW)).equals(readFileSync(join(sources.new, NEW)))).toBe(true);
    expect(reads().every(isDelta)).toBe(true);
    expect(bytesRead()).toBeGreaterThan(0);
  });

  test.each([
    ["tensors", "len(list(warmstart.tensors()))", 4],
    ["fetch", "with warmstart.fetch(path, dir) as [file]: size = file.stat().st_size >> 20\nsize", SIZE / MIB],
  ])("%s, behind a prefetch, finds them in the cache", async (_, call, result) => {
    const cache = scratch();
    rmSync(await oldFolder({ cache }), { recursive: true });
    const code = `import warmstart\nwarmstart.prefetch()\n${call}`;
    expect(await session({ WARMSTART_CACHE: cache }).run(code, { path: NEW, dir: scratch() })).toBe(result);
    expect(existsSync(join(cache, "blobs", weightsIn(plan).digest))).toBe(true);
    expect(bytesRead()).toBeLessThan(BY_DELTA);
  });
});
