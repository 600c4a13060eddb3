import { cpSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import { cliWith } from "../support/cli.ts";
import { bf16Weights } from "../support/compact.ts";
import { copiesOf } from "../support/copies.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { floats } from "../support/floats.ts";
import { launch, until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

// Faults come from proxies and leave the stores as they are, so all the tests share one model.
const service = useService({ regions: ["eu-1"] });
const WEIGHTS = "w.safetensors";
let model;
let front;

beforeAll(async () => {
  const weights = await bf16Weights(8);
  const mixed = Buffer.concat([
    Buffer.from("odd"),
    floats("F32", 1, 2 * MIB),
    seeded("noise", 2 * MIB),
    Buffer.alloc(MIB + 5),
  ]);
  model = await service.deployed({ [WEIGHTS]: weights, mixed, "config.json": "{}" }, { regions: ["eu-1"] });
  const [home, replicas] = await Promise.all(
    ["global", "eu-1"].map((store) => copiesOf(service, model.name, store, "compact")),
  );
  Object.assign(model, {
    weights,
    compact: [...home, ...replicas],
    copy: replicas.find(({ path }) => path === WEIGHTS),
  });
  model.stored = sum(replicas, ({ size }) => size);
  front = await FaultProxy.start(service.url);
});
afterEach(() => front.reset());
afterAll(() => front.stop());

const isCompact = ({ path }) => model.compact.some(({ id }) => path.endsWith(id));
const reads = (store = "eu-1") => service.proxies[store].requests.filter(({ isSigned }) => isSigned);
const reportedCopies = () => front.requests.flatMap(({ path }) => /copies\/(.*)\/reports/.exec(path)?.[1] ?? []);
const resolves = () => front.requests.filter(({ path }) => path.endsWith("/resolve")).length;

function onCompactReads(choose) {
  let count = 0;
  service.proxies["eu-1"].onReads((seen) => (isCompact(seen) ? choose(seen, count++) : undefined));
}

/** `edit` also gets the count of the plans so far, and the whole plan. */
function editPlans(edit) {
  let count = 0;
  const editBody = (body) => {
    const plan = JSON.parse(body);
    edit(
      plan.files.find(({ path }) => path === WEIGHTS),
      count++,
      plan,
    );
    return Buffer.from(JSON.stringify(plan));
  };
  const editHeaders = (headers) => delete headers["content-length"];
  front.rule = ({ path }) => (path.endsWith("/resolve") ? { editHeaders, editBody } : undefined);
}

const editIndex = (edit) => (file) => {
  const index = Buffer.from(file.compact.index, "base64");
  edit(index);
  file.compact.index = index.toString("base64");
};

const argsFor = (dir, flags = ["--include", WEIGHTS]) => [
  "pull",
  dir,
  "--endpoint",
  model.name,
  "--region",
  "eu-1",
  ...flags,
];
const hasWeights = (dir) => readFileSync(join(dir, WEIGHTS)).equals(model.weights);

describe.each(PULLERS)("with the compact form, a %s pull", (puller) => {
  const cli = () => cliWith({ ...service.cli.env, WARMSTART_URL: front.url, WARMSTART_FORM: "compact" }, puller);

  async function pullsRight({ dir = scratch(), flags, env } = {}) {
    const { code, stdout, stderr } = await cli().run([...argsFor(dir, flags), "--json"], { env });
    expect(code, stderr).toBe(0);
    expect(hasWeights(dir)).toBe(true);
    expect(stderr).not.toMatch(/signature/i);
    return { ...JSON.parse(stdout), dir, stderr };
  }

  test("gives the same bytes from fewer on the wire, and says how many", async () => {
    const { dir, bytes, bytesFetched, bytesOnWire } = await pullsRight({ flags: [] });
    expect(await contentsOf(dir)).toEqual(await contentsOf(model.source));
    expect([bytesFetched, bytesOnWire]).toEqual([bytes, sum(reads(), ({ down }) => down)]);
    expect(bytesOnWire).toBeGreaterThanOrEqual(model.stored);
    expect(bytesOnWire).toBeLessThan(0.75 * bytes);
    expect(reportedCopies()).toEqual([]);
  });

  test("starts with that form when left to itself, and prints both amounts", async () => {
    const { stdout } = await cli().run(argsFor(scratch()), { env: { WARMSTART_FORM: undefined } });
    expect(stdout).toMatch(/8\.\d+ MB from the network volume, 5\.\d+ MB on the wire/);
    expect(isCompact(reads()[0])).toBe(true);
  });

  test("opens a large download with the plain form, and changes it once the store proves far", async () => {
    // The same file under many names and digests makes 513 blocks, with no large model to publish.
    const twins = range(0, 56).map((number) => ({ path: `twin-${number}`, digest: sha256Hex(`twin-${number}`) }));
    editPlans((file, _, plan) => plan.files.push(...twins.map((twin) => ({ ...file, ...twin }))));
    service.proxies["eu-1"].onReads(() => ({ before: () => sleep(25) }));
    const dir = scratch();
    const pull = cli().start(argsFor(dir), { env: { WARMSTART_FORM: undefined } });
    // The first requests ask for too little to make a file whole, so one that is has come in both forms.
    await until("a file is whole", () => {
      const staged = readdirSync(dir, { recursive: true }).filter((path) => /staging\/\w+$/.test(path));
      return staged.some((path) => readFileSync(join(dir, path)).equals(model.weights));
    }).finally(() => pull.stop("SIGKILL"));
    // This queues behind the dead pull's last requests, which would otherwise be counted in the next test.
    await (await fetch(service.proxies["eu-1"].url)).text();
    expect([isCompact(reads()[0]), reads().some(isCompact)]).toEqual([false, true]);
  });

  test("reads the plain copy if told to, and refuses any other word", async () => {
    const { bytes, bytesOnWire } = await pullsRight({ env: { WARMSTART_FORM: "plain" } });
    expect(bytesOnWire).toBeGreaterThanOrEqual(bytes);
    expect(reads().filter(isCompact)).toEqual([]);
    expect(await cli().fails(argsFor(scratch()), { env: { WARMSTART_FORM: "zip" } })).toMatch(/WARMSTART_FORM.*zip/);
  });

  test("fills a cache, and leaves no signed URL in it", async () => {
    const cache = scratch();
    const { dir } = await pullsRight({ flags: ["--include", WEIGHTS, "--cache", cache] });
    expect(reads().every(isCompact)).toBe(true);
    const plans = readdirSync(join(cache, "releases")).map((name) => join(cache, "releases", name));
    for (const path of [...plans, join(dir, ".warmstart/state.json")])
      expect(readFileSync(path, "utf8")).not.toMatch(/signature/i);
    expect(await pullsRight({ flags: ["--include", WEIGHTS, "--cache", cache] })).toMatchObject({ bytesOnWire: 0 });
  });

  test("resumes after kill -9 with the blocks that it lacks", async () => {
    const dir = scratch();
    onCompactReads(({ first }) => (first === 0 ? { stallAfter: MIB } : { stall: true }));
    const killed = cli().start(argsFor(dir));
    await until("the first block is staged", () => {
      const staged = readdirSync(dir, { recursive: true }).find((path) => /staging\/\w+$/.test(path));
      return readFileSync(join(dir, staged)).equals(model.weights.subarray(0, MIB));
    });
    await killed.stop("SIGKILL");
    expect(pathsIn(dir)).toEqual([]);
    service.proxies["eu-1"].reset();
    expect((await pullsRight({ dir })).sources.disk).toBe(MIB);
    expect(reads().every((seen) => isCompact(seen) && seen.first > 0)).toBe(true);
  });

  test("renews an expired URL, gets over passing faults, and stays with the form", async () => {
    const faults = [{ status: 403 }, { status: 500 }, { cutAfter: MIB }, { stallAfter: 5000 }];
    onCompactReads((_, count) => faults[count]);
    await pullsRight();
    expect([resolves(), reads().every(isCompact), reportedCopies()]).toEqual([2, true, []]);
  });

  test.each([
    ["a flipped bit in a stored plane", { flipAt: 100 }],
    ["a flipped bit in a deflated plane", { flipAt: 600_000 }],
    ["noise", { editBody: (body) => seeded("noise", body.length) }],
    [
      "an object that is cut short",
      { editHeaders: (headers) => Object.assign(headers, { "content-range": "bytes 0-9/10" }) },
    ],
    ["a missing object", { status: 404 }],
  ])("reports %s once, and reads the plain copy beside it", async (_, fault) => {
    onCompactReads(() => fault);
    const { sources, bytes, stderr } = await pullsRight();
    expect([sources.network, reportedCopies()]).toEqual([bytes, [model.copy.id]]);
    expect(stderr).toContain(WEIGHTS);
  });

  test.each([403, 500])("reads the plain copy if the form always answers %i", async (status) => {
    onCompactReads(() => ({ status }));
    const { sources, bytes } = await pullsRight();
    expect([sources.network, reportedCopies()]).toEqual([bytes, []]);
  });

  test("goes to the global volume when the region's store is down", async () => {
    service.proxies["eu-1"].onReads(() => ({ reset: true }));
    const { sources, bytes } = await pullsRight();
    expect(sources.global).toBe(bytes);
  });

  test.each([
    ["for another size", (file) => Object.assign(file.compact, { index: "AgAACQ==" })],
    ["that is no text", (file) => Object.assign(file.compact, { index: 7 })],
    ["with a block of 16 MiB", editIndex((index) => index.fill(255, 1, 4))],
    ["with the wrong method", editIndex((index) => index.fill(4, 0, 1))],
    [
      "with two lengths swapped",
      editIndex((index) => Buffer.concat([index.subarray(4, 8), index.subarray(0, 4)]).copy(index)),
    ],
  ])("gets the right bytes from a plan with an index %s", async (_, edit) => {
    editPlans(edit);
    await pullsRight();
    expect(reads().some((seen) => !isCompact(seen))).toBe(true);
  });

  test.each([
    ["of a later format", (file) => Object.assign(file.compact, { format: 2 })],
    ["whose source is no web address", (file) => Object.assign(file.compact.source, { url: "file:///nowhere" })],
  ])("passes over a form %s", async (_, edit) => {
    editPlans(edit);
    await pullsRight();
    expect(reads().filter(isCompact)).toEqual([]);
  });

  test("moves from the home's form to the region's once the replica is ready", async () => {
    const request = { forms: [1], paths: [WEIGHTS] };
    const [atHome] = (await service.call("POST", `/endpoints/${model.name}/resolve`, request)).body.files;
    editPlans((file, count) => count === 0 && Object.assign(file, atHome, { filling: true }));
    service.proxies.global.onReads(() => ({ bytesPerSecond: 100_000 }));
    // Only the last block, which is short, can come from the home in time.
    expect((await pullsRight()).sources.network).toBe(8 * MIB);
    expect([reads("global"), reads()].map((each) => each.length > 0 && each.every(isCompact))).toEqual([true, true]);
  });
});

describe("in TypeScript", () => {
  async function tensorsOf(options) {
    const found = {};
    for await (const { name, data } of service.client.tensors({ endpoint: model.name, region: "eu-1", ...options }))
      found[name] = data;
    return found;
  }

  test("the ranks get all the tensors between them, each from its own part of the form", async () => {
    const [{ tensors }] = (await service.client.resolve({ endpoint: model.name, tensors: {} })).files;
    const found = await tensorsOf({ rank: 0, worldSize: 2 });
    expect(sum(reads(), ({ down }) => down)).toBeLessThan(0.8 * model.copy.size);
    Object.assign(found, await tensorsOf({ rank: 1, worldSize: 2 }));
    const wrong = tensors.filter(
      ({ name, offset, length }) => !found[name]?.equals(model.weights.subarray(offset, offset + length)),
    );
    expect([wrong, reads().every(isCompact)]).toEqual([[], true]);
  });

  /** Gives the failures of threads that the pull reported. */
  async function pullsWithThreads(dist = resolve("dist")) {
    const dir = scratch();
    const env = { ...service.cli.env, WARMSTART_THREADS: "1", WARMSTART_FORM: "compact" };
    const args = [join(dist, "warmstart.js"), ...argsFor(dir), "--json"];
    const { code, stdout, stderr } = await launch(process.execPath, args, { env }).finished;
    expect([code, code === 0 && hasWeights(dir)], stderr).toEqual([0, true]);
    return { ...JSON.parse(stdout), failures: stderr.match(/A \w+ thread failed: .*/g) ?? [] };
  }

  test("reading threads and decoding threads both decode, and both notice a bad block", async () => {
    expect(await pullsWithThreads()).toMatchObject({ failures: [], bytesOnWire: model.copy.size });
    onCompactReads(() => ({ flipAt: 100 }));
    expect((await pullsWithThreads()).failures).toEqual([expect.stringMatching(/reading thread.*failed its checksum/)]);
  });

  test.each([
    ["cannot be loaded", (program) => rmSync(program), /decoding thread failed: Cannot find module/],
    [
      "ends with blocks in its hands",
      (program) =>
        writeFileSync(
          program,
          'import { parentPort } from "node:worker_threads"; parentPort.on("message", () => process.exit(7));',
        ),
      /decoding thread failed: it ended with code 7/,
    ],
  ])("a decoding thread that %s is reported, and the pull gets over it", async (_, spoil, reason) => {
    const dist = join(scratch(), "dist");
    cpSync("dist", dist, { recursive: true, filter: (path) => !path.endsWith("types") });
    for (const name of ["node_modules", "package.json"]) symlinkSync(resolve(name), join(dist, "..", name));
    spoil(join(dist, "decoding-thread.js"));
    expect((await pullsWithThreads(dist)).failures).toEqual([expect.stringMatching(reason)]);
    expect(reads().every(isCompact)).toBe(true);
  });
});
