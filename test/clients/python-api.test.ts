// The Python client's own calls. Its pulls go through the same scenarios as the TypeScript client's, in test/transfer.

import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { beforeAll, describe, expect, inject, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { usersBucket } from "../support/buckets.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { python } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });
const run = (scenario, ...args) =>
  python("clients", "with_warmstart.py", [scenario, JSON.stringify(args)], {
    ...service.cli.env,
    PYTHONPATH: resolve("python"),
  });

async function watchedService() {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  return proxy;
}

async function moveTo(name, files) {
  const { rollouts } = await service.client.publish(folderWith(files), name);
  await service.client.wait(rollouts[0]);
}

describe("tensors", () => {
  const model = fresh("model");
  let source;
  const compare = (...choices) =>
    run(
      "compare_tensors",
      source,
      choices.map((choice) => ({ model, ...choice })),
    );

  beforeAll(async () => {
    source = scratch();
    await run("write_model", source);
    await service.client.publish(source, model);
  });

  test.each(["2GiB", "5MB", 1])("equal the safetensors library's, with a budget of %s", async (max_memory) => {
    expect(await compare({ max_memory })).toMatchObject({ wrong: [], missing: 0 });
  });

  test.each(["tensors", "slices"])("split by %s add up to the whole", async (split) => {
    const { names, ...result } = await compare(...range(0, 3).map((rank) => ({ rank, world_size: 3, split })));
    expect(result).toEqual({ wrong: [], missing: 0 });
    expect(Math.min(...names.map(({ length }) => length))).toBeGreaterThan(split === "slices" ? 15 : 1);
  });

  test("are chosen by pattern and by layer", async () => {
    expect(await compare({ pattern: "*.bias", layers: [3, 5] })).toMatchObject({
      names: [["model.layers.3.bias", "model.layers.4.bias"]],
      wrong: [],
    });
    expect(await compare({ pattern: "nothing" })).toMatchObject({ code: "not_found" });
  });

  test("are right although a store spoils some replies, and fail if it spoils all", async () => {
    const faults = [{ flipAt: 5000 }, { cutAfter: MIB + 9 }, { stallAfter: 5000 }];
    service.proxies.global.onReads((_, count) => faults[count]);
    expect(await compare({})).toMatchObject({ wrong: [], missing: 0 });
    service.proxies.global.onReads(() => ({ flipAt: 5000 }));
    expect(await compare({})).toMatchObject({ code: "transfer_failed" });
  });

  test("are not read beyond the budget, and leaving the loop ends the threads", async () => {
    service.proxies.global.reset();
    expect(await run("leave_early", { model, max_memory: "5MB" })).toEqual(["MainThread"]);
    expect(service.proxies.global.bytesRead).toBeLessThan(5e6 + 2 * MIB);
  });

  test("of BF16 keep their values", async () => {
    const header = Buffer.from(JSON.stringify({ w: { dtype: "BF16", shape: [3], data_offsets: [0, 6] } }));
    const data = Buffer.from(Uint16Array.of(0x3f80, 0xc020, 0x3e20).buffer);
    const length = Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer);
    const { name } = await service.deployed({ "w.safetensors": Buffer.concat([length, header, data]) });
    expect(await run("values", { endpoint: name })).toEqual({ w: [1, -2.5, 0.15625] });
  });
});

describe("fetch", () => {
  const library = () => Object.fromEntries([..."abcd"].map((name) => [`l/${name}`, seeded(fresh(name), MIB)]));

  test("reads each file once for a crowd of threads and processes", async () => {
    const files = library();
    const { name, dir } = await service.deployed(files);
    const results = (await run("fetch_in_a_crowd", Object.keys(files), { dir, endpoint: name })).flat();
    expect(results.map((sums) => sums.sort())).toEqual(Array(12).fill(Object.values(files).map(sha256Hex).sort()));
    expect(service.proxies.global.bytesRead).toBe(4 * MIB);
  });

  test("makes no request for a held file until it is too old, or a miss shows another release", async () => {
    const { name, dir } = await service.deployed({ a: "old", b: "b", empty: "" });
    const proxy = await watchedService();
    const fetch = (paths, more) => run("fetch", paths, { dir, model: name, url: proxy.url, max_age: "1h", ...more });
    await fetch(["a", "empty"]);
    await moveTo(name, { a: "new", b: "b" });
    expect([await fetch(["a"]), proxy.requests.length]).toEqual([[sha256Hex("old")], 1]);
    expect(await fetch(["a", "b"])).toEqual(["new", "b"].map(sha256Hex));
    await moveTo(name, { a: "newer" });
    expect(await fetch(["a"], { max_age: 0 })).toEqual([sha256Hex("newer")]);
    writeFileSync(join(dir, name, "a"), "spoilt");
    expect(await fetch(["a"])).toEqual([sha256Hex("newer")]);
    expect(await fetch(["nothing"])).toMatchObject({ code: "not_found" });
    expect(await fetch(["../a"])).toMatchObject({ code: "invalid" });
  });

  test("evicts the least recently used, and never a file in use", async () => {
    const { name, dir } = await service.deployed(library());
    const options = { dir, endpoint: name, max_size: "2MiB" };
    for (const each of "abac") await run("fetch", [`l/${each}`], options);
    expect(pathsIn(dir)).toEqual(["l/a", "l/c"]);
    expect(await run("fetch_while_holding", "l/a", ["l/b", "l/c", "l/d"], options)).toBe(true);
    expect(pathsIn(dir)).toEqual(["l/a", "l/d"]);
  });

  test("uses, and does not evict, what a pull has put in the folder", async () => {
    const { name, dir } = await service.deployed(library());
    await service.client.pull(dir, { endpoint: name, include: ["l/a"] });
    for (const each of "abc") await run("fetch", [`l/${each}`], { dir, endpoint: name, max_size: "1MiB" });
    expect([pathsIn(dir), service.proxies.global.bytesRead]).toEqual([["l/a", "l/c"], 3 * MIB]);
  });
});

describe("upload", () => {
  const upload = (from, to, options = {}) => run("call", "upload", [from, to], options);
  const VOLUMES = {
    global: () => ({ kind: "global" }),
    network: () => ({ kind: "network", region: "eu-1", size: 10e9 }),
    external: async () => (await usersBucket(inject("shared").minio, { kept: "theirs" })).request,
  };

  test.each(Object.keys(VOLUMES))("writes folders and files to a %s volume", async (kind) => {
    const { name } = await service.client.createVolume({ ...(await VOLUMES[kind]()), name: fresh("volume") });
    const source = folderWith({ "big.bin": seeded(fresh("big"), 17 * MIB), "sub/a b+é#.txt": "odd", empty: "" });
    const [place, back] = [`vol://${name}/run`, scratch()];
    expect(await upload(source, place)).toMatchObject({ files: 3, bytesTransferred: 17 * MIB + 3 });
    expect(await upload(source, place)).toMatchObject({ unchanged: 3, bytesTransferred: 0 });
    await service.client.copy(place, back, { recursive: true });
    expect(await contentsOf(back)).toEqual(await contentsOf(source));

    const file = join(folderWith({ "out.png": fresh("image") }), "out.png");
    for (const to of ["sub", "new/", "named"]) await upload(file, `${place}/${to}`, { content_type: "image/x-mine" });
    const listed = await service.client.list(place, { recursive: true });
    expect(listed.map(({ path }) => path)).toEqual(
      expect.arrayContaining(["run/named", "run/new/out.png", "run/sub/out.png"]),
    );
    const [{ etag, contentType }] = await service.client.list(`${place}/named`);
    expect(contentType).toBe("image/x-mine");
    writeFileSync(file, "changed");
    for (const condition of [{ if_absent: true }, { if_etag: "0".repeat(32) }])
      expect(await upload(file, `${place}/named`, condition)).toMatchObject({ code: "precondition_failed" });
    expect(await upload(file, `${place}/named`, { if_etag: etag })).toMatchObject({ files: 1 });
  });

  test("gets over a store's faults", async () => {
    const bytes = seeded(fresh("big"), 17 * MIB);
    const [file, back, place] = [join(folderWith({ bytes }), "bytes"), scratch(), `vol://global/${fresh("file")}`];
    service.proxies.global.onUploads((_, count) => [{ reset: true }, { status: 503 }, { flipUpload: true }][count]);
    expect(await upload(file, place)).toMatchObject({ files: 1 });
    await service.client.copy(place, join(back, "bytes"));
    expect(readFileSync(join(back, "bytes")).equals(bytes)).toBe(true);
    expect(await upload(join(back, "nothing"), place)).toMatchObject({ code: "bad_source" });
  });
});

test("is_current takes one request, and notices a new release or a changed file", async () => {
  const { name, dir, release } = await service.deployed({ a: "old" });
  const proxy = await watchedService();
  const isCurrent = () => run("call", "is_current", [dir], { endpoint: name, url: proxy.url });
  expect(await isCurrent()).toBe(false);
  expect(await run("call", "pull", [dir], { endpoint: name })).toBe(dir);
  expect(await run("call", "resolve", [name], {})).toMatchObject({ release, files: [{ path: "a" }] });
  expect([await isCurrent(), proxy.requests.length]).toEqual([true, 1]);
  await moveTo(name, { a: "new" });
  expect(await isCurrent()).toBe(false);
  await service.client.pull(dir, { endpoint: name });
  expect(await isCurrent()).toBe(true);
  writeFileSync(join(dir, "a"), "mine");
  expect(await isCurrent()).toBe(false);
});

test("is_current follows the tag that a folder was pulled by", async () => {
  const [model, dir] = [`${fresh("model")}:prod`, scratch()];
  await service.client.publish(folderWith({ a: "old" }), model);
  await service.client.pull(dir, { model });
  expect(await run("call", "is_current", [dir], {})).toBe(true);
  await service.client.publish(folderWith({ a: "new" }), model);
  expect(await run("call", "is_current", [dir], {})).toBe(false);
});
