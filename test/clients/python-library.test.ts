// What Python's `fetch` gives after a switch.

import { spawn } from "node:child_process";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { sleep } from "../../protocol/waiting.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, pathsIn } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();
const NOW = { max_age: 0 };

/** A process that stays up, and has its own way to the service. */
async function workerWith(options, proxy) {
  proxy ??= await FaultProxy.start(service.url);
  const child = spawn(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, ["test/clients/with_library.py"], {
    env: { ...service.cli.env, PYTHONPATH: resolve("python"), WARMSTART_REPORT: "off" },
    stdio: ["pipe", "pipe", "ignore"],
  });
  onTestFinished(() => {
    child.kill();
    proxy.stop();
  });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const call = async (...request) => {
    child.stdin.write(`${JSON.stringify(request)}\n`);
    return JSON.parse((await lines.next()).value);
  };
  const taking = (name) => (paths, more) => call(name, paths, { url: proxy.url, ...options, ...more });
  return { proxy, fetch: taking("fetch"), enter: taking("enter"), leave: () => call("leave"), end: () => child.kill() };
}

async function moveTo(name, files) {
  const { rollouts } = await service.client.publish(folderWith(files), name);
  for (const rollout of rollouts) await service.client.wait(rollout);
}

test("10 s after a switch the first call gives the new file, and calls in between cost no request", async () => {
  const lora = fresh("lora");
  await moveTo(lora, { a: "old lora" });
  const { name, dir } = await service.deployed({ a: "old", b: "same" }, { allow: [lora] });
  const { key } = await service.client.createKey({ name: fresh("key"), role: "worker", endpoint: name });
  const first = await workerWith({ dir, key });
  const second = await workerWith({ dir, key }, first.proxy);
  const both = async (worker) => [await worker.fetch(["a", "b"]), await worker.fetch(["a"], { model: lora })].flat();
  await both(first);
  expect([await both(second), first.proxy.requests.length]).toEqual([["old", "same", "old lora"], 2]);

  await moveTo(name, { a: "new", b: "same" });
  await moveTo(lora, { a: "new lora" });
  await sleep(10_000);
  expect(await both(second)).toEqual(["new", "same", "new lora"]);
  first.proxy.reset();
  expect([await both(first), first.proxy.requests.length]).toEqual([["new", "same", "new lora"], 0]);
});

test.each([
  ["refuses connections", (proxy) => proxy.stop()],
  ["answers 503", (proxy) => Object.assign(proxy, { rule: () => ({ status: 503 }) })],
  ["is silent", (proxy) => Object.assign(proxy, { rule: () => ({ stall: true }) })],
])("held files serve while the service %s", async (_, goAway) => {
  const { name, dir } = await service.deployed({ a: "a", b: "b" });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name });
  await fetch(["a", "b"]);
  await moveTo(name, { a: "a", b: "b", c: "c" });
  await fetch(["a"], NOW);
  proxy.reset();
  goAway(proxy);
  for (let calls = 0; calls < 10; calls++) expect(await fetch(["a", "b"])).toEqual(["a", "b"]);
  expect(proxy.requests.length).toBeLessThan(10);
});

test("after one missed answer, short-lived processes still hear a slow service", async () => {
  const { name, dir } = await service.deployed({ a: "old" });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name, ...NOW });
  await fetch(["a"]);
  await moveTo(name, { a: "new" });
  proxy.rule = () => ({ stall: true });
  expect(await fetch(["a"])).toEqual(["old"]);
  proxy.rule = () => ({ before: () => sleep(500) });
  const fetchAndEnd = async () => {
    const worker = await workerWith({ dir, endpoint: name, max_age: 3 }, proxy);
    return worker.fetch(["a"]).finally(worker.end);
  };
  await expect.poll(fetchAndEnd, { timeout: 20_000 }).toEqual(["new"]);
});

test("files of two releases are not given together while the service is away", async () => {
  const { name, dir } = await service.deployed({ a: "a1", b: "b1" });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name, ...NOW });
  await fetch(["a", "b"]);
  await moveTo(name, { a: "a2", b: "b2" });
  await fetch(["a"]);
  proxy.rule = () => ({ status: 503 });
  expect(await fetch(["a", "b"])).toEqual({ code: "unavailable" });
  proxy.reset();
  expect(await fetch(["a", "b"])).toEqual(["a2", "b2"]);
});

test("a path that is being read keeps its release, and other callers get the new one meanwhile", async () => {
  const { name, dir } = await service.deployed({ a: "old", b: "same" });
  const reader = await workerWith({ dir, endpoint: name });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name }, reader.proxy);
  await reader.enter(["a", "b"]);
  await moveTo(name, { a: "new", b: "same" });
  expect(await fetch(["a", "b"], NOW)).toEqual(["new", "same"]);
  proxy.reset();
  expect(await reader.fetch(["a", "b"])).toEqual(["new", "same"]);
  expect(await reader.leave()).toEqual(["old", "same"]);

  expect([await fetch(["a", "b"]), proxy.requests.length]).toEqual([["new", "same"], 0]);
  expect([readFileSync(join(dir, "a"), "utf8"), pathsIn(join(dir, ".warmstart/library/aside"))]).toEqual(["new", []]);
});

test("a file that the release has dropped is an error, also once the service is away", async () => {
  const { name, dir } = await service.deployed({ a: "a", b: "b" });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name });
  await fetch(["a", "b"]);
  await moveTo(name, { b: "b" });
  expect(await fetch(["a"], NOW)).toEqual({ code: "not_found" });
  proxy.rule = () => ({ status: 503 });
  expect([await fetch(["a"]), await fetch(["b"])]).toEqual([{ code: "unavailable" }, ["b"]]);
});

test("a revoked key is an error, whatever other keys are told, and also once the service is away", async () => {
  const { name, dir } = await service.deployed({ a: "a" });
  const { id, key } = await service.client.createKey({ name: fresh("key"), role: "worker", endpoint: name });
  const { fetch, proxy } = await workerWith({ dir, model: name });
  await fetch(["a"], { key });
  await service.client.revokeKey(id);
  await expect.poll(() => fetch(["a"], { key, ...NOW }), { timeout: 15_000 }).toEqual({ code: "unauthorized" });
  expect([await fetch(["a"]), await fetch(["a"], { key })]).toEqual([["a"], { code: "unauthorized" }]);
  proxy.rule = () => ({ status: 503 });
  expect(await fetch(["a"], { key })).toEqual({ code: "unavailable" });
});

test("a library as version 0.1.0 left it serves without the service, and is not downloaded again", async () => {
  const { name, dir, release } = await service.deployed({ a: "a" });
  const { fetch, proxy } = await workerWith({ dir, endpoint: name });
  await fetch(["a"]);
  const [records, releases] = ["records", "releases"].map((folder) => join(dir, ".warmstart/library", folder));
  const location = join(records, readdirSync(records)[0]);
  const { size, path, digest, target, stamp, unflushedIn } = JSON.parse(readFileSync(location, "utf8"));
  writeFileSync(location, JSON.stringify({ size, path, digest, target, release, checkedAt: 1, stamp, unflushedIn }));
  for (const note of readdirSync(releases)) rmSync(join(releases, note));
  writeFileSync(join(releases, target), JSON.stringify(release));

  service.proxies.global.reset();
  proxy.rule = () => ({ status: 503 });
  expect(await fetch(["a"])).toEqual(["a"]);
  proxy.reset();
  expect([await fetch(["a"], NOW), service.proxies.global.bytesRead]).toEqual([["a"], 0]);
});
