// A prefetch, and the calls that join it. The loaders that need PyTorch are in test/engines.

import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { tryOrUndefined } from "../../protocol/errors.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { freePort, until } from "../support/processes.ts";
import { pythonSession } from "../support/python-session.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService();
const bytesRead = () => service.proxies.global.bytesRead;
const sizeOf = (files, ...paths) =>
  (paths.length > 0 ? paths : Object.keys(files)).reduce((total, path) => total + Buffer.byteLength(files[path]), 0);

const PRELUDE = `
import hashlib, os, warmstart
from warmstart.prefetching import start
sums = lambda pairs: {name: hashlib.sha256(tensor.tobytes()).hexdigest() for name, tensor in pairs}`;

async function worker(variables) {
  const env = { ...service.cli.env, TMPDIR: scratch(), WARMSTART_REGION: "eu-1", ...variables };
  const python = pythonSession("clients", env);
  onTestFinished(() => python.child.kill());
  await python.run(PRELUDE);
  return { ...python, helper: () => python.run("start._children[-1].pid") };
}

/** Tensors that end inside blocks. */
function model(count = 4) {
  const tensors = range(0, count).map((at) => [`t${at}`, seeded(fresh("tensor"), MIB + 1000)]);
  const weights = safetensors(Object.fromEntries(tensors.map(([name, data]) => [name, ["U8", [data.length], data]])));
  const sums = tensors.map(([name, data]) => [name, createHash("sha256").update(data).digest("hex")]);
  return {
    files: { "config.json": `"${fresh("config")}"`, "model.safetensors": weights },
    sums: Object.fromEntries(sums),
  };
}

function spoolBytes(pid) {
  const open = readdirSync(`/proc/${pid}/fd`).map((name) => `/proc/${pid}/fd/${name}`);
  // A connection may close between the listing and the look.
  const isSpool = (path) => tryOrUndefined(() => readlinkSync(path))?.includes("memfd:warmstart");
  return 512 * statSync(open.find(isSpool)).blocks;
}

/** Where nothing reaps orphans, one that has ended stays as a zombie. */
const hasEnded = (pid) => !existsSync(`/proc/${pid}`) || /\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));

test.each([
  ["tensors", "sums(warmstart.tensors())"],
  ["pull", "warmstart.pull(dir)"],
  ["fetch", "with warmstart.fetch(['config.json', 'model.safetensors'], dir): pass"],
])("%s joins a prefetch, in memory or in a cache, so each byte crosses once", async (call, code) => {
  for (const cache of ["", scratch()]) {
    const { files, sums } = model();
    const { name, dir, source } = await service.deployed(files);
    const api = await FaultProxy.start(service.url);
    onTestFinished(() => api.stop());
    const python = await worker({ WARMSTART_ENDPOINT: name, WARMSTART_CACHE: cache, WARMSTART_URL: api.url });
    service.proxies.global.onReads(() => ({ bytesPerSecond: 20 * MIB }));
    const value = await python.run(`warmstart.prefetch(); warmstart.prefetch()\n${code}`, { dir });
    if (call === "tensors") expect(value).toEqual(sums);
    else expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    const helper = await python.helper();
    if (!cache) await until("the memory is given back", () => spoolBytes(helper) <= 2 * MIB);
    expect([await python.end(), python.output().replace(/Waiting for another.*\n/, "")]).toEqual([0, ""]);
    await until("the prefetch has ended", () => hasEnded(helper));
    expect(bytesRead()).toBe(sizeOf(files));
    expect(api.requests.filter(({ path }) => path.endsWith("/reports"))).toHaveLength(call === "fetch" ? 0 : 1);
  }
});

test("a pull into a folder that is current frees the weights that were prefetched", async () => {
  const { files } = model();
  const { name, dir } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run("warmstart.pull(dir); warmstart.prefetch()", { dir });
  const helper = await python.helper();
  await until("it has arrived", () => bytesRead() === 2 * sizeOf(files));
  await python.run("warmstart.pull(dir)", { dir });
  await until("the memory is given back", () => spoolBytes(helper) < MIB);
});

test("what a load skips serves a call that follows at once, and is then given back", async () => {
  const { files } = model(8);
  const { name } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run("warmstart.prefetch()");
  await until("it has arrived", () => bytesRead() === sizeOf(files));
  const code = "[name for each in ('t0', 't4') for name, _ in warmstart.tensors(names=[each])]";
  expect([await python.run(code), bytesRead()]).toEqual([["t0", "t4"], sizeOf(files)]);
  const helper = await python.helper();
  await until("the memory is given back", () => spoolBytes(helper) < MIB);
});

const LOADERS = `
from pathlib import Path
from warmstart.engines import model_files
from warmstart.prefetching import client

class Tokenizer:
    from_pretrained = staticmethod(lambda folder: Path(folder, "config.json").read_text())
class Model:
    from_pretrained = staticmethod(lambda folder: Path(folder, "pytorch_model.bin").read_text())
class Pipeline:
    from_pretrained = staticmethod(lambda folder, **_: Path(folder, "unet/pytorch_model.bin").read_text())

def restart():
    client._prefetchers.clear()
    model_files._top_folder.cache_clear()
    os.environ.pop("WARMSTART_RELEASES", None)`;

test("a pipeline's part that is not loaded is given back", async () => {
  const { name } = await service.deployed({
    "model_index.json": JSON.stringify({ unet: ["a", "Unet"], checker: ["a", "Checker"] }),
    "unet/pytorch_model.bin": "unet",
    "checker/model.safetensors": model(3).files["model.safetensors"],
  });
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run(`${LOADERS}\nwarmstart.prefetch()`);
  await until("it has arrived", () => bytesRead() > 3 * MIB);
  expect(await python.run("warmstart.from_pretrained(Pipeline, checker=None)")).toBe("unet");
  const helper = await python.helper();
  await until("the memory is given back", () => spoolBytes(helper) < MIB);
});

test("a tokenizer alone is kept for an offline start, but never in place of a release with its weights", async () => {
  const filesOf = (word) => ({ "config.json": `"${word}"`, "pytorch_model.bin": `${word} weights` });
  const { name } = await service.deployed(filesOf("old"));
  const api = await FaultProxy.start(service.url);
  onTestFinished(() => api.stop());
  const python = await worker({ WARMSTART_ENDPOINT: name, WARMSTART_URL: api.url });
  await python.run(LOADERS);
  const [withWeights, without] = [scratch(), scratch()];
  const load = (cache, classes) =>
    python.run(
      `restart(); os.environ["WARMSTART_CACHE"] = cache; [warmstart.from_pretrained(each) for each in [${classes}]]`,
      { cache },
    );
  await load(withWeights, "Tokenizer, Model");
  await load(without, "Tokenizer");
  await service.client.wait((await service.client.publish(folderWith(filesOf("new")), name)).rollouts[0]);
  for (const cache of [withWeights, without]) expect(await load(cache, "Tokenizer")).toEqual(['"new"']);
  api.stop();
  expect(await load(withWeights, "Tokenizer, Model")).toEqual(['"old"', "old weights"]);
  expect(await load(without, "Tokenizer")).toEqual(['"new"']);
});

test("with no selectors it takes one form of the weights, and with some it takes what a pull would", async () => {
  const other = () => model(1).files["model.safetensors"];
  const files = {
    ...model().files,
    "model.fp16.safetensors": other(),
    "pytorch_model.bin": seeded(fresh("bin"), 1000),
    "onnx/model.onnx": seeded(fresh("onnx"), 1000),
    "onnx/config.json": fresh("onnx"),
    "banner.png": fresh("picture"),
  };
  const { name } = await service.deployed(files);
  for (const [selectors, ...paths] of [
    ["", "config.json", "model.safetensors"],
    ["variant='fp16'", "config.json", "model.fp16.safetensors"],
    ["include='onnx'", "onnx/model.onnx", "onnx/config.json"],
  ]) {
    service.proxies.global.reset();
    const python = await worker({ WARMSTART_ENDPOINT: name });
    await python.run(`warmstart.prefetch(${selectors})`);
    await until("it has arrived", () => bytesRead() >= sizeOf(files, ...paths));
    await python.end();
    expect(bytesRead()).toBe(sizeOf(files, ...paths));
  }
});

test("it stops at its bound, and goes on as the tensors are taken", async () => {
  const { files, sums } = model(12);
  const { name } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run("warmstart.prefetch(max_memory='3MiB')");
  const helper = await python.helper();
  await until("it has filled its memory", () => spoolBytes(helper) >= 3 * MIB);
  await python.run("stream, found = warmstart.tensors(max_memory='2MiB'), {}");
  for (const _ of range(0, 12)) {
    expect(spoolBytes(helper)).toBeLessThanOrEqual(7 * MIB);
    await python.run("found |= sums([next(stream)])");
  }
  expect([await python.run("found"), bytesRead()]).toEqual([sums, sizeOf(files)]);
});

test("a call goes on by itself when the prefetch is killed, before it or in the middle of it", async () => {
  const { files, sums } = model(8);
  const { name, dir, source } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run("warmstart.prefetch(); stream = warmstart.tensors(); found = sums(next(stream) for _ in 'ab')");
  process.kill(await python.helper(), "SIGKILL");
  expect(await python.run("found | sums(stream)")).toEqual(sums);
  await python.run("warmstart.pull(dir)", { dir });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  expect(await python.run("warmstart.prefetch(); [len(start._children), sums(warmstart.tensors())]")).toEqual([
    2,
    sums,
  ]);
});

test("one that fails or is never used does no harm, and ends with a parent that is killed", async () => {
  const { files, sums } = model();
  const { name } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  const nowhere = `http://127.0.0.1:${await freePort()}`;
  for (const bad of [{ url: "no url" }, { url: nowhere }, { key: "wrong" }, { endpoint: "none" }, { max_memory: "x" }])
    await python.run("warmstart.prefetch(**bad)", { bad });
  await expect(python.run("list(warmstart.tensors(endpoint='none'))")).rejects.toThrow(/WarmstartError.*"none"/);
  expect([await python.run("sums(warmstart.tensors())"), python.output()]).toEqual([sums, ""]);

  service.proxies.global.onReads(() => ({ stall: true }));
  await python.run("warmstart.prefetch()");
  const helper = await python.helper();
  python.child.kill("SIGKILL");
  await until("the prefetch has ended", () => hasEnded(helper));
});

test("a store's fault is the error of the call that joins", async () => {
  const { name } = await service.deployed(model().files);
  service.proxies.global.onReads(() => ({ status: 404 }));
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await expect(python.run("warmstart.prefetch(); list(warmstart.tensors())")).rejects.toThrow(
    /WarmstartError: Cannot read "model.safetensors"/,
  );
});

const RANK = `
import hashlib, sys
from warmstart.engines.model_files import ModelFiles
files = ModelFiles()
(file,) = files.weights()
with files.reader([file], readers=3) as reader:
    print(files.release, hashlib.sha256(reader.read(file, 0, file["size"])).hexdigest())`;

test("child processes keep the prefetch's release across a switch, and share its download one after another", async () => {
  const { files } = model();
  const { name, release } = await service.deployed(files);
  const python = await worker({ WARMSTART_ENDPOINT: name });
  await python.run("warmstart.prefetch()");
  await until("it has arrived", () => bytesRead() === sizeOf(files));
  await service.client.wait((await service.client.publish(folderWith(model().files), name)).rollouts[0]);
  await service.settle();
  const code =
    "import subprocess, sys; [subprocess.check_output([sys.executable, '-c', RANK], text=True) for _ in 'abc']";
  const sum = createHash("sha256").update(files["model.safetensors"]).digest("hex");
  expect(await python.run(code, { RANK })).toEqual(Array(3).fill(`${release} ${sum}\n`));
  expect(service.proxies.global.requests.filter(({ isSigned }) => isSigned)).toEqual([]);
  const helper = await python.helper();
  await until("the memory is given back", () => spoolBytes(helper) < MIB);
});

test("the import and the call load nothing heavy", async () => {
  const python = await worker({ WARMSTART_ENDPOINT: "none" });
  const code = "import sys; warmstart.prefetch(); list({'numpy', 'isal', 'ssl', 'http.client'} & set(sys.modules))";
  expect(await python.run(code)).toEqual([]);
});
