// `compile_cache` with files that stand for compiled code. test/engines/compile-cache.test.ts has a real compilation.

import { chmodSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { sql } from "drizzle-orm";
import { Header } from "tar";
import { expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { cachingEndpoint } from "../support/compile-caches.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, IN_PARTS, pathsIn, scratch, seeded } from "../support/files.ts";
import { launch, until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();

const KERNEL = "tmp/torchinductor_worker/ab/kernel.so";
const FILES = { [KERNEL]: "compiled" };

/** Starts a worker whose home and temporary folders are under `home`. */
function start({ key }, scene, { home = scratch(), ...variables } = {}) {
  const TMPDIR = join(folderWith({ "tmp/.keep": "" }, home), "tmp");
  const own = { HOME: home, TMPDIR, USER: "worker", PATH: home, PYTHONPATH: resolve("python") };
  const env = { ...own, WARMSTART_URL: service.url, WARMSTART_KEY: key, ...variables };
  const args = [resolve("test/clients/with_compile_cache.py"), JSON.stringify(scene)];
  return { home, ...launch(resolve(PYTHON_ENVIRONMENTS.clients, "bin/python"), args, { env }) };
}

async function run(...args) {
  const { home, finished } = start(...args);
  const { code, stdout, stderr } = await finished;
  expect(code, stderr).toBe(0);
  return {
    home,
    restored: JSON.parse(stdout),
    notes: stderr,
    paths: pathsIn(home).filter((path) => path !== "tmp/.keep"),
  };
}

const countOf = async ({ name }) => (await service.client.status(name)).compileCaches.count;

async function proxied() {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  return proxy;
}

test("a later worker gets each library's files in its own folders, and nothing else", async () => {
  const endpoint = await cachingEndpoint(service);
  const home = folderWith({ secret: "not compiled", [KERNEL]: seeded("kernel", IN_PARTS) });
  symlinkSync(join(home, "secret"), join(home, dirname(KERNEL), "link"));
  const files = {
    "tmp/torchinductor_worker/locks/ab": "",
    "tmp/torchinductor_worker/precompiled_headers/a.h.gch": "header",
    ".triton/cache/K/__grp__k.json": JSON.stringify({ child_paths: { "k.cubin": `${home}/.triton/cache/K/k.cubin` } }),
    ".cache/vllm/torch_compile_cache/1/graph é.py": "graph",
    ".cache/vllm/gpu_p2p_access_cache_for_0.json": "of this host",
  };
  expect(await run(endpoint, { files }, { home })).toMatchObject({ restored: [false], notes: "" });

  const other = folderWith({ "v/torch_compile_cache/1/graph é.py": "its own" });
  const folders = {
    TORCHINDUCTOR_CACHE_DIR: `${other}/i`,
    TRITON_CACHE_DIR: `${other}/t`,
    VLLM_CACHE_ROOT: `${other}/v`,
  };
  expect(await run(endpoint, {}, { home: other, ...folders })).toMatchObject({
    restored: [true],
    notes: "",
    paths: [
      "i/ab/kernel.so",
      "t/K/__grp__k.json",
      "tmp/torchinductor_worker/precompiled_headers/a.h.gch",
      "v/torch_compile_cache/1/graph é.py",
    ],
  });
  const read = (path) => readFileSync(join(other, path));
  expect(read("i/ab/kernel.so").equals(seeded("kernel", IN_PARTS))).toBe(true);
  expect(JSON.parse(read("t/K/__grp__k.json")).child_paths).toEqual({ "k.cubin": `${other}/t/K/k.cubin` });
  expect(String(read("v/torch_compile_cache/1/graph é.py"))).toBe("its own");
  expect(readdirSync(join(other, "i"))).toEqual(["ab"]);
  expect((await service.client.coldStarts({ endpoint: endpoint.name })).total.count).toBe(0);
});

/** The variables of a worker with this GPU, driver and torch. */
function having(gpus, torch) {
  const folder = folderWith({
    "nvidia-smi": `#!/bin/sh\necho "${gpus}"`,
    [`torch-${torch}.dist-info/METADATA`]: `Name: torch\nVersion: ${torch}\n`,
  });
  chmodSync(join(folder, "nvidia-smi"), 0o755);
  return { PATH: folder, PYTHONPATH: `${resolve("python")}:${folder}` };
}

test("a worker gets none that is for another device, driver, library, name or release", async () => {
  const endpoint = await cachingEndpoint(service);
  const same = having("H100, 570.1", "2.9");
  const hits = async (variables, options) => (await run(endpoint, { options }, variables)).restored[0];
  await run(endpoint, { files: FILES }, same);
  expect(await hits({ ...having("H100, 570.1\nH100, 570.1", "2.9"), CUDA_VISIBLE_DEVICES: "1" })).toBe(true);
  for (const other of [having("A100, 570.1", "2.9"), having("H100, 580.2", "2.9"), having("H100, 570.1", "2.10")])
    expect(await hits(other)).toBe(false);
  expect(await hits(same, { name: "another" })).toBe(false);
  await service.client.wait((await service.client.publish(folderWith({ a: "newer" }), endpoint.name)).rollouts[0]);
  expect(await hits(same)).toBe(false);
});

test("a worker that forks right after the block saves its cache, and can exit", async () => {
  const endpoint = await cachingEndpoint(service);
  expect((await run(endpoint, { files: FILES, forks: 4 })).notes).toBe("");
  expect(await countOf(endpoint)).toBe(1);
});

test("with the setting off it says so once, and saves nothing", async () => {
  const { restored, notes } = await run(await cachingEndpoint(service, {}), { files: FILES, times: 2 });
  expect(restored).toEqual([false, false]);
  expect(notes.trim().split("\n")).toEqual([expect.stringContaining("--compile-cache")]);
});

test("the body's exception passes through, and nothing is saved", async () => {
  const endpoint = await cachingEndpoint(service);
  expect((await run(endpoint, { files: FILES, raises: true })).restored).toEqual([false, "the body's own"]);
  expect(await countOf(endpoint)).toBe(0);
});

test("the program goes on while its cache is saved, and its exit waits for that", async () => {
  const [endpoint, proxy] = [await cachingEndpoint(service), await proxied()];
  const hasGoneOn = () => until("the program has gone on", () => worker.output().includes("[false]"));
  proxy.rule = ({ path }) => (path.endsWith("/compile-caches") ? { before: hasGoneOn } : undefined);
  const worker = start(endpoint, { files: FILES }, { WARMSTART_URL: proxy.url });
  expect(await worker.finished).toMatchObject({ code: 0, stderr: "" });
  expect(await countOf(endpoint)).toBe(1);
});

test("a start goes on past a service or a store that hangs, a refused key, and a refused save", async () => {
  const [endpoint, empty] = [await cachingEndpoint(service), await cachingEndpoint(service)];
  const [hanging, refusing] = [await proxied(), await proxied()];
  await run(endpoint, { files: FILES });
  hanging.rule = () => ({ stall: true });
  refusing.rule = ({ path }) => (path.endsWith("/blobs") ? { status: 403 } : undefined);
  service.proxies.global.onReads(() => ({ stall: true }));
  const workers = await Promise.all([
    run(endpoint, {}, { WARMSTART_URL: hanging.url }),
    run(endpoint, {}),
    run({ key: "ws_unknown" }, {}),
    run(empty, { files: FILES }, { WARMSTART_URL: refusing.url }),
  ]);
  const notes = [/restored: .*too slow/, /restored: .*too slow/, /restored: .*key/, /not saved: .*403/];
  expect(workers).toMatchObject(notes.map((note) => ({ restored: [false], notes: expect.stringMatching(note) })));
  expect(await service.rows(sql`select from compile_caches where release_id = ${empty.release}`)).toEqual([]);
});

function archiveOf(...members) {
  const blocks = members.map((member) => {
    const header = new Header({ type: "File", size: 0, mode: 0o644, mtime: new Date(0), ...member });
    header.encode();
    return header.block;
  });
  return gzipSync(Buffer.concat([...blocks, Buffer.alloc(1024)]));
}

test("an archive that is damaged, or holds more than files of the cache folders, leaves nothing behind", async () => {
  const [endpoint, good] = [await cachingEndpoint(service), { path: "inductor/good" }];
  await run(endpoint, { files: FILES });
  const [{ fingerprint }] = await service.rows(
    sql`select * from compile_caches where release_id = ${endpoint.release}`,
  );
  for (const content of [
    archiveOf(good, { path: "inductor/../../outside" }),
    archiveOf(good, { path: "elsewhere/file" }),
    archiveOf(good, { path: "inductor/link", type: "SymbolicLink", linkpath: ".." }),
    archiveOf(good, { path: "inductor/good/below" }),
    archiveOf(good, { path: "inductor/huge", size: 9 * 2 ** 30 }),
    archiveOf(good, { path: "inductor/cut", size: 5000 }),
    Buffer.from("not an archive"),
  ]) {
    for (const compileCache of [false, true]) await service.client.deploy(endpoint.name, { compileCache });
    await endpoint.send((await endpoint.open(content, { fingerprint })).body.write.id, content);
    const notes = expect.stringContaining("No compile cache was restored");
    expect(await run(endpoint, {})).toMatchObject({ restored: [false], notes, paths: [] });
  }
});
