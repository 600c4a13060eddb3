import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { latenciesOf } from "../../client/library/measure/latency.ts";
import { range } from "../../protocol/batches.ts";
import { BIN } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { fresh, MIB, scratch, seeded } from "../support/files.ts";
import { useService } from "../support/service.ts";

const SMALL = 16 * 1024;
const service = useService();
const weights = (mib) => ({ "weights.bin": seeded(fresh("weights"), mib * MIB + 17) });
const warm = (files) => service.deployed(files, { regions: ["eu-1"] });
const isSmall = ({ headers }) => Number(headers.range.split("-")[1]) - Number(/\d+/.exec(headers.range)) + 1 === SMALL;
const readsOf = (store) => service.proxies[store].requests.filter(({ isSigned }) => isSigned);

/** With time enough for any machine, unless a test gives less. */
const callOf = (name, flags) => ["bench", name, "--region", "eu-1", "--duration", "60s", ...flags.split(" ")];

async function bench(name, flags, options) {
  const { code, stdout, stderr } = await service.cli.run([...callOf(name, flags), "--json"], options);
  expect(stdout, stderr).not.toBe("");
  return { code, ...JSON.parse(stdout) };
}

async function proxiedApi() {
  const api = await FaultProxy.start(service.url);
  onTestFinished(() => api.stop());
  return api;
}

test("with a worker key it reads each source within its bounds, keeps nothing, and asks only for plans", async () => {
  const { name } = await warm(weights(20));
  const { key } = await service.client.createKey({ name, role: "worker", endpoint: name });
  const [api, folder] = [await proxiedApi(), scratch()];
  const env = { WARMSTART_URL: api.url, WARMSTART_KEY: key, HOME: folder, TMPDIR: folder, WARMSTART_CACHE: folder };
  const result = await bench(name, "--size 10MiB --reads 7 --workers 5", { env, cwd: folder });

  const figures = { large: { bytes: 10 * MIB, errors: [] }, small: { reads: 7, bytes: 7 * SMALL, errors: [] } };
  expect(result).toMatchObject({
    code: 0,
    errors: 0,
    bytesRead: 20 * MIB + 19 * SMALL,
    sources: [
      { kind: "network", region: "eu-1", ...figures },
      { kind: "global", ...figures },
    ],
    burst: { workers: 5, resolveMs: { p50: expect.any(Number) }, firstBytesMs: { max: expect.any(Number) } },
  });
  expect([readsOf("eu-1"), readsOf("global")].map((reads) => reads.filter(isSmall).length)).toEqual([7 + 5, 7]);
  expect(
    new Set(
      readsOf("global")
        .filter(isSmall)
        .map(({ first }) => first),
    ).size,
  ).toBe(7);
  for (const store of ["eu-1", "global"]) {
    const ends = readsOf(store).flatMap((read) => (isSmall(read) ? [] : Number(read.headers.range.split("-")[1]) + 1));
    expect(Math.max(...ends)).toBe(10 * MIB);
    expect(service.proxies[store].bytesRead).toBeGreaterThan(10 * MIB);
  }
  expect(api.requests.map(({ path }) => path)).toEqual(Array(2 + 5).fill(`/v1/endpoints/${name}/resolve`));
  expect(new Set(api.requests.slice(2).map(({ socket }) => socket)).size).toBe(5);
  expect(readdirSync(folder)).toEqual([]);
  expect((await service.client.status(name)).recentPulls).toEqual({});
});

test("wrong bytes and refusals are counted against their source, which no other stands in for", async () => {
  const { name } = await warm(weights(9));
  service.proxies["eu-1"].onReads(
    (read, count) => (isSmall(read) ? count < 3 && { status: 500 } : { flipAt: 5 }) || undefined,
  );
  const { code, sources } = await bench(name, "--reads 5 --workers 0");
  expect(code).toBe(1);
  expect(sources[0].small).toMatchObject({ reads: 5, errors: [{ message: "it answered 500", count: 3 }] });
  expect(sources[0].large.bytes).toBe(0);
  expect(JSON.stringify(sources[0].large.errors)).toContain("failed its checksum");
  expect(sources[1]).toMatchObject({ large: { bytes: 9 * MIB + 17, errors: [] }, small: { errors: [] } });
});

test("a store that never answers ends each measurement when its time is up", async () => {
  const { name } = await service.deployed(weights(9));
  service.proxies.global.onReads(() => ({ stall: true }));
  const { code, stdout } = await service.cli.run(callOf(name, "--duration 1s --workers 2"));
  expect(code).toBe(1);
  expect(stdout).toContain("in the large read from the global volume: no whole block arrived within 1 s");
  expect(stdout).toContain("in small reads from the global volume: there was no answer within 1 s");
  expect(stdout).toMatch(/among the workers: .*no answer within 1 s/);
  expect(stdout).toContain("Read 0 B from the stores");
  expect(stdout).not.toMatch(/signature/i);
});

test("a worker whose resolve fails is counted, and not tried again", async () => {
  const { name } = await warm({ "config.json": "{}" });
  const api = await proxiedApi();
  api.rule = () => ([4, 6].includes(api.requests.length) ? { status: 502 } : undefined);
  const { code, errors, burst } = await bench(name, "--reads 0 --workers 6", { env: { WARMSTART_URL: api.url } });
  expect([code, errors, burst.bytes, api.requests.length]).toEqual([1, 2, 4 * 2, 2 + 6]);
  expect(burst.errors).toEqual([{ message: expect.stringMatching(/^the resolve: .* answered 502/), count: 2 }]);
});

test("it says what it could not measure on tiny files and on empty ones", async () => {
  const tiny = await service.cli.run(callOf((await warm({ a: "123" })).name, "--reads 2 --workers 1"));
  expect([tiny.code, tiny.stdout.includes("LARGE READ"), tiny.stdout.includes("SMALL READS")]).toEqual([
    0,
    false,
    true,
  ]);
  expect(tiny.stdout).toMatch(/no large read .* less than 8 MB.*\nRead 15 B from the stores/);
  expect(await bench((await warm({ a: "" })).name, "--workers 2")).toMatchObject({
    code: 0,
    sources: [],
    bytesRead: 0,
    burst: { resolveMs: { p50: expect.any(Number) } },
    notes: ["No file has any bytes, so only resolves were measured."],
  });
});

test("a selection that matches nothing is an error, with its hint", async () => {
  const { name } = await service.deployed({ a: "1" });
  expect(await service.cli.fails(callOf(name, "--include *.gguf"))).toMatch(/no file that matches .*gguf.*\nhint: /);
});

test("neither it nor completion is among the code that a pull loads", () => {
  const loaded = new Map([["warmstart.js"]]);
  for (const name of loaded.keys()) {
    loaded.set(name, readFileSync(join(dirname(BIN), name), "utf8"));
    for (const [, chunk] of loaded.get(name).matchAll(/(?:from|^import) "\.\/(.+?)"/gm))
      loaded.set(chunk, loaded.get(chunk));
  }
  const sources = [...loaded.values()].join("\n").match(/^\/\/ \S+\.ts$/gm);
  expect(sources).toContain("// client/library/download/download.ts");
  expect(sources.filter((line) => /library\/measure|cli\/completion/.test(line))).toEqual([]);
});

test("on a lazy endpoint it starts the fills of the files that it reads, and of no others", async () => {
  const library = Object.fromEntries(range(2, 5).map((mib) => [`${mib}.bin`, seeded(fresh("lora"), mib * MIB)]));
  const { name } = await service.deployed(library, { regions: ["eu-1"], lazy: true });
  const { sources, notes } = await bench(name, "--size 1MiB --reads 1 --workers 0");
  expect([sources.map(({ kind }) => kind), notes[0]]).toEqual([
    ["global"],
    expect.stringContaining("fills have begun"),
  ]);
  const readyBytes = async () => (await service.client.status(name)).regions[0].live.readyBytes;
  await expect.poll(readyBytes, { timeout: 60_000 }).toBeGreaterThanOrEqual(4 * MIB);
  await service.settle();
  expect(await readyBytes()).toBe(4 * MIB);
});

test("percentiles are by nearest rank", () => {
  expect(latenciesOf(range(1, 201).reverse())).toEqual({ p50: 100, p90: 180, p99: 198, max: 200 });
  expect([latenciesOf([7]), latenciesOf([])]).toEqual([{ p50: 7, p90: 7, p99: 7, max: 7 }, undefined]);
});
