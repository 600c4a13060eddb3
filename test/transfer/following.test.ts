// Workers in a cold region read behind its fill. The bytes that cross the link are counted in front of the home store.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Api } from "../../client/library/api.ts";
import { FILL_PATIENCE_MS } from "../../client/library/download/fills.ts";
import { Warmstart } from "../../client/library/index.ts";
import { range } from "../../protocol/batches.ts";
import { cliWith } from "../support/cli.ts";
import { bf16Weights } from "../support/compact.ts";
import { copiesOf } from "../support/copies.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { pythonSession } from "../support/python-session.ts";
import { ownService, useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const REGION = "eu-1";
/** Two pieces, of which the second ends inside a block. */
const SIZE = 9 * MIB + 17;
const LAZY = { regions: [REGION], lazy: true };

/** On an overloaded machine a fill can stand still for two seconds, and workers then rightly read from home. */
const PATIENT = { retry: 2 };

const fullRegionOf = (puller) => `full-${puller.toLowerCase()}`;
const service = useService({ regions: [REGION, ...PULLERS.map(fullRegionOf)] });
/** In front of the service. */
let front;
const gates = [];

beforeAll(async () => {
  front = await FaultProxy.start(service.url);
});
afterEach(() => {
  front.reset();
  for (const open of gates.splice(0)) open();
});
afterAll(() => front.stop());

/** A fault that holds a request until it is opened, or the test ends. */
function newGate() {
  const gate = {};
  const opened = new Promise((resolve) => Object.assign(gate, { open: resolve }));
  gates.push(gate.open);
  return Object.assign(gate, { before: () => opened });
}

const isAsk = ({ path }) => path.endsWith("/fills");
const isResolve = ({ path }) => path.endsWith("/resolve");
const isPieceRead = ({ path, method, isSigned }) => isSigned && method === "GET" && path.includes("pieces/");
const isFillRead = ({ path, method, isSigned }) => !isSigned && method === "GET" && path.includes("blobs/");
const home = () => service.proxies.global;
/** The objects of slowed fills, which go on after their tests. */
const leftBehind = new Set();
function bytesCrossed() {
  home().requests = home().requests.filter(({ path }) => !leftBehind.has(path));
  return home().bytesRead;
}
const weights = (size = SIZE) => ({ "w.bin": seeded(fresh("weights"), size) });

/** Keeps the replicas from being completed, so that only pieces can serve. `onPiece` gives the faults of their reads. */
function onlyPieces(onPiece = () => undefined) {
  const gate = newGate();
  let count = 0;
  service.proxies[REGION].rule = (seen) => {
    if (seen.method === "POST" && seen.url.includes("uploadId=")) return gate;
    return isPieceRead(seen) ? onPiece(seen, count++) : undefined;
  };
}

/** Does `work` once this many workers have started and sent their resolves, and only then lets those through. */
async function whenResolving(workers, work) {
  const gate = newGate();
  front.rule = (seen) => (isResolve(seen) ? gate : undefined);
  await until("the workers have started", () => front.requests.filter(isResolve).length === workers);
  home().requests = [];
  await work().finally(gate.open);
}

function editAnswers(isEdited, edit) {
  const editHeaders = (headers) => delete headers["content-length"];
  const editBody = (body) => Buffer.from(JSON.stringify(edit(JSON.parse(body))));
  front.rule = (seen) => (isEdited(seen) ? { editHeaders, editBody } : undefined);
}

async function published(files, name = fresh("model")) {
  const source = folderWith(files);
  await service.client.publish(source, name);
  return { name, source };
}

/** Each of these tensors is a block long. */
const tensorsOf = (count) =>
  Object.fromEntries(range(0, count).map((at) => [`t${at}`, ["U8", [MIB], seeded(fresh("tensor"), MIB)]]));

test("a question about fills is given up although its connection has yet to open", async () => {
  // It never answers the TLS handshake.
  const silent = createServer((socket) => gates.push(() => socket.destroy())).listen(0, "127.0.0.1");
  onTestFinished(() => void silent.close());
  await once(silent, "listening");
  const api = new Api(`https://127.0.0.1:${silent.address().port}`, OPERATOR_KEY);
  // Left to the connection's own time-out, the error would be "no connection".
  await expect(api.ask("/fills", {}, 100, new AbortController().signal)).rejects.toThrow("no answer");
});

describe.each(PULLERS)("in a cold region, a %s pull", PATIENT, (puller) => {
  async function pullsRight({ name, source }, { flags = ["--endpoint", name], region = REGION, env } = {}) {
    const [cli, dir] = [cliWith({ ...service.cli.env, WARMSTART_URL: front.url, ...env }, puller), scratch()];
    const { code, stdout, stderr } = await cli.run(["pull", dir, "--region", region, "--json", ...flags]);
    expect(code, stderr).toBe(0);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    expect(stderr).not.toMatch(/signature/i);
    return { ...JSON.parse(stdout), stderr };
  }

  /** Two workers start together, and `start` is done just as they resolve. */
  async function crossesOnce(model, { start = async () => {}, ...options } = {}) {
    onlyPieces();
    const pulls = range(0, 2).map(() => pullsRight(model, options));
    const [results] = await Promise.all([Promise.all(pulls), whenResolving(pulls.length, start)]);
    for (const { sources } of results) expect(sources).toMatchObject({ network: SIZE, global: 0 });
    expect(bytesCrossed()).toBe(SIZE);
  }

  test("follows a first deploy", async () => {
    const model = await published(weights());
    const request = { models: [model.name], regions: [REGION], compact: false };
    await crossesOnce(model, { start: () => service.client.deploy(model.name, request) });
  });

  test("follows a deploy with --now, on threads", async () => {
    const { name } = await service.deployed({ old: "old" }, { regions: [REGION], compact: false });
    const next = await published(weights());
    const start = () => service.client.deploy(name, { models: [next.name], now: true });
    await crossesOnce({ ...next, name }, { start, env: { WARMSTART_THREADS: "1" } });
  });

  test("follows a lazy endpoint's miss, into a cache", async () => {
    const model = await service.deployed(weights(), { ...LAZY, compact: false });
    onlyPieces();
    const { sources } = await pullsRight(model, { flags: ["--endpoint", model.name, "--cache", scratch()] });
    expect([sources.network, bytesCrossed()]).toEqual([SIZE, SIZE]);
  });

  test("follows an allowed model's miss, with a worker key", async () => {
    const model = await published(weights());
    const request = { regions: [REGION], allow: [model.name], compact: false };
    const { name: endpoint } = await service.deployed({ old: "old" }, request);
    const { key } = await service.client.createKey({ name: fresh("gpu"), role: "worker", endpoint });
    await crossesOnce(model, { flags: ["--model", model.name], env: { WARMSTART_KEY: key } });
  });

  test("leaves the compact form to the fill, and reads a file of one part from its replica", async () => {
    const model = await service.deployed({ "w.safetensors": await bf16Weights(4) }, { regions: [] });
    await service.client.deploy(model.name, LAZY);
    const [form] = await copiesOf(service, model.name, "global", "compact");
    home().reset();
    expect((await pullsRight(model)).sources.global).toBe(0);
    expect(bytesCrossed()).toBe(form.size);
  });

  test.each([
    ["is lost", { status: 404 }],
    ["is corrupted", { flipAt: 5 }],
  ])("reads from home just the piece that %s", async (_, fault) => {
    const model = await service.deployed(weights(), LAZY);
    let spoilt;
    onlyPieces(({ path }) => {
      spoilt ??= path;
      return path === spoilt ? fault : undefined;
    });
    const { sources } = await pullsRight(model);
    expect([sources.global, sources.network].toSorted((a, b) => a - b)).toEqual([MIB + 17, 8 * MIB]);
  });

  test("asks again for a piece whose URL is refused", async () => {
    const model = await service.deployed(weights(), LAZY);
    onlyPieces((_, count) => (count === 0 ? { status: 403 } : undefined));
    expect((await pullsRight(model)).sources.global).toBe(0);
  });

  test("reads from home when the region's store fails its workers", async () => {
    const model = await service.deployed(weights(), LAZY);
    onlyPieces(() => ({ reset: true }));
    expect((await pullsRight(model)).sources.global).toBe(SIZE);
  });

  test("reads from home when the fill stalls, and follows again once it moves", async () => {
    const model = await service.deployed(weights(), LAZY);
    const gate = newGate();
    onlyPieces();
    home().rule = (seen) => {
      if (isFillRead(seen)) return gate;
      if (seen.isSigned) gate.open();
      return seen.isSigned ? { bytesPerSecond: 20_000 } : undefined;
    };
    expect((await pullsRight(model)).sources.network).toBeGreaterThanOrEqual(9 * MIB);
    expect(home().requests.some(({ isSigned }) => isSigned)).toBe(true);
  });

  test.each(["is said to stop", "is not heard of"])(
    "stays at home when a fill that brings no piece %s again and again",
    async (setback) => {
      // On a narrow link, the worker's own reads from home starve the fill, and it moves again once they are given up.
      const model = await service.deployed(weights(), LAZY);
      const gate = newGate();
      home().rule = (seen) => (isFillRead(seen) ? gate : { bytesPerSecond: 400_000 });
      let asks = 0;
      editAnswers(isAsk, (answer) => {
        const state = asks++ % 2 === 0 ? "moving" : "stopped";
        if (state === "stopped" && setback === "is not heard of") return {};
        return { ...answer, isAlone: false, fills: [{ state, pieces: [], bytesPerSecond: 0 }] };
      });
      expect((await pullsRight(model)).sources.global).toBe(SIZE);
      for (const { path } of home().requests.filter(isFillRead)) leftBehind.add(path);
    },
  );

  test("leaves a stopped fill its share of a crowded link", async () => {
    const model = await service.deployed(weights(), LAZY);
    const gate = newGate();
    let readsAtHome;
    // No byte comes from home, as when a whole burst turns to it.
    home().rule = (seen) => (isFillRead(seen) ? gate : { stall: true });
    let asks = 0;
    editAnswers(isAsk, (answer) => {
      if (answer.fills[0].state === "stopped" && ++asks === 3) {
        readsAtHome = home().requests.filter(({ isSigned }) => isSigned).length;
        gate.open();
      }
      return { ...answer, isAlone: false };
    });
    expect((await pullsRight(model)).sources.network).toBe(SIZE);
    // One for each time that the fill was said to stop. With no limit there would be five.
    expect([1, 2, 3]).toContain(readsAtHome);
  });

  test.each([
    ["has no such route", { status: 404 }],
    ["does not answer", { stall: true }],
    ["answers nonsense", { status: 200, body: "{}" }],
  ])("reads from home when the service %s", async (_, fault) => {
    const model = await service.deployed(weights(), LAZY);
    onlyPieces();
    front.rule = (seen) => (isAsk(seen) ? fault : undefined);
    expect((await pullsRight(model)).sources.global).toBe(SIZE);
    expect(front.requests.some(isAsk)).toBe(true);
  });

  test("moves from home to the region's replica once that is ready, if it cannot follow the fill", async () => {
    const model = await service.deployed(weights(), LAZY);
    front.rule = (seen) => (isAsk(seen) ? { status: 404 } : undefined);
    // Slow enough to last, and the same for all connections.
    home().onReads(() => ({ bytesPerSecond: 100_000 }));
    const { sources } = await pullsRight(model);
    expect(home().requests.some(({ isSigned }) => isSigned)).toBe(true);
    expect(sources.network).toBeGreaterThan(0);
  });

  test("reads from home when the volume has no room", async () => {
    const region = fullRegionOf(puller);
    const request = { regions: [region], volumeSize: 12 * MIB, allow: ["*"], compact: false };
    const { name: endpoint } = await service.deployed(weights(), request);
    const model = await published(weights());
    const { key } = await service.client.createKey({ name: fresh("gpu"), role: "worker", endpoint });
    const { sources } = await pullsRight(model, {
      region,
      flags: ["--model", model.name],
      env: { WARMSTART_KEY: key },
    });
    expect(sources.global).toBe(SIZE);
  });

  test("reads from home when there is no runner", async () => {
    const idle = await ownService({ jobs: false, puller, regions: [REGION] });
    const { name, dir } = await idle.withJobs(() => idle.deployed(weights(), LAZY));
    expect((await idle.client.pull(dir, { endpoint: name, region: REGION })).sources.global).toBe(SIZE);
  });

  test("reads from home too while it is alone behind a slow runner, and never in company", async () => {
    const model = await service.deployed(weights(), LAZY);
    home().rule = (seen) => (isFillRead(seen) ? { bytesPerSecond: 200_000 } : undefined);
    const states = [];
    let readsInCompany;
    editAnswers(isAsk, (answer) => {
      const hasCompany = states.push(answer.fills[0].state) < 5;
      if (hasCompany) readsInCompany = home().requests.filter(({ isSigned }) => isSigned).length;
      return { ...answer, isAlone: answer.isAlone && !hasCompany };
    });
    const { sources, stderr } = await pullsRight(model);
    for (const { path } of home().requests.filter(isFillRead)) leftBehind.add(path);
    // The short last piece may have come first.
    expect(sources.global).toBeGreaterThanOrEqual(8 * MIB);
    expect([readsInCompany, [...new Set(states)]]).toEqual([0, ["moving"]]);
    expect(stderr).toContain("read as they arrive");
  });

  test("says that a plan is degraded, having come back when a 503 said to", async () => {
    const model = await service.deployed(weights(MIB));
    editAnswers(isResolve, (plan) => ({ ...plan, degraded: true, warnings: ["The database is away."] }));
    const degrade = front.rule;
    const away = { status: 503, headers: { "retry-after": "1" } };
    front.rule = (seen) => (front.requests.length > 1 && isResolve(seen) ? degrade(seen) : away);
    expect(await pullsRight(model)).toMatchObject({ degraded: true, stderr: expect.stringContaining("is away") });
  });
});

describe("in a cold region, TypeScript's tensors", PATIENT, () => {
  async function readsRight(count, options) {
    const tensors = tensorsOf(count);
    const { name: endpoint } = await service.deployed({ "model.safetensors": safetensors(tensors) }, LAZY);
    onlyPieces();
    const client = new Warmstart({ url: front.url, key: OPERATOR_KEY, environment: {} });
    const found = [];
    for await (const { name, data } of client.tensors({ endpoint, region: REGION, ...options }))
      found.push(data.equals(tensors[name][2]));
    expect(found).toEqual(range(0, count).map(() => true));
  }

  test("follow the fill through a small window", async () => {
    await readsRight(12, { maxMemory: 3 * MIB });
    expect(home().requests.filter(({ isSigned }) => isSigned)).toEqual([]);
  });

  test("do not wait for a silent service again in each window", async () => {
    front.rule = (seen) => (isAsk(seen) ? { stall: true } : undefined);
    // Twelve waits would outlast this.
    await readsRight(12, { maxMemory: MIB, signal: AbortSignal.timeout(12 * FILL_PATIENCE_MS) });
  });
});

describe.each(PULLERS.filter((each) => each === "Python"))("in a cold region, %s's", PATIENT, () => {
  const PRELUDE = `
import hashlib, warmstart
from pathlib import Path

class Model:
    @staticmethod
    def from_pretrained(folder):
        return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(Path(folder).glob("*.bin"))]`;
  const readsFromHome = () => home().requests.filter(({ isSigned }) => isSigned);

  async function workerOf(files, variables) {
    const { name } = await service.deployed(files, LAZY);
    const own = { WARMSTART_URL: front.url, WARMSTART_ENDPOINT: name, WARMSTART_REGION: REGION, ...variables };
    const python = pythonSession("clients", { ...service.cli.env, TMPDIR: scratch(), ...own });
    onTestFinished(() => python.child.kill());
    await python.run(PRELUDE, { dir: scratch() });
    onlyPieces();
    return python;
  }

  const twoFiles = () => ({ "a.bin": seeded(fresh("a"), SIZE), "b.bin": seeded(fresh("b"), SIZE) });

  test.each([
    ["fetch", "with warmstart.fetch('model.safetensors', dir) as [path]: pass\npath.stat().st_size // 2**20"],
    ["tensors", "len(list(warmstart.tensors(max_memory='3MiB')))"],
    ["prefetch", "warmstart.prefetch(max_memory='3MiB'); len(list(warmstart.tensors(max_memory='3MiB')))"],
  ])("%s follows the fill", async (_, code) => {
    const python = await workerOf({ "model.safetensors": safetensors(tensorsOf(12)) });
    expect([await python.run(code), readsFromHome()]).toEqual([12, []]);
  });

  test("from_pretrained through a cache follows the fills, which learn of all its files with the first", async () => {
    const files = twoFiles();
    const index = JSON.stringify({ weight_map: { a: "a.bin", b: "b.bin" } });
    const python = await workerOf({ ...files, "pytorch_model.bin.index.json": index }, { WARMSTART_CACHE: scratch() });
    const asked = [];
    editAnswers(isAsk, (answer) => asked.push(answer.fills.length) && answer);
    const sums = Object.values(files).map((bytes) => createHash("sha256").update(bytes).digest("hex"));
    expect(await python.run("warmstart.from_pretrained(Model)")).toEqual(sums);
    expect([asked[0], readsFromHome().filter(({ down }) => down > index.length)]).toEqual([2, []]);
  });

  test("later downloads do not wait for a silent service again", async () => {
    const python = await workerOf(twoFiles());
    front.rule = (seen) => (isAsk(seen) ? { stall: true } : undefined);
    await python.run("for name in ('a.bin', 'b.bin'):\n    with warmstart.fetch(name, dir): pass");
    await python.end();
    // Each download that waits says so.
    expect(python.output().match(/read as they arrive/g)).toHaveLength(1);
  });

  test("loaders start on degraded plans, while all else answers 503", async () => {
    const python = await workerOf({ "pytorch_model.bin": seeded(fresh("weights"), 1000) });
    editAnswers(isResolve, (plan) => ({ ...plan, degraded: true, warnings: ["The database is away."] }));
    const degrade = front.rule;
    const away = { status: 503, headers: { "retry-after": "5" } };
    front.rule = (seen) => (isResolve(seen) && !seen.path.includes("compile-caches") ? degrade(seen) : away);
    const code = `
      warmstart.prefetch()
      with warmstart.compile_cache() as restored:
          loaded = warmstart.from_pretrained(Model)
      [restored, len(loaded)]`;
    expect([await python.run(code), await python.end()]).toEqual([[false, 1], 0]);
    expect(python.output()).toMatch(/No compile cache was restored.*The database is away/s);
  });
});
