// Publishing and deploying from Python. What it takes and refuses is tested with the TypeScript client's, in test/service.

import { appendFileSync, chmodSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/warmstart.ts";
import { MAX_INDEXED_HEADER_BYTES } from "../../protocol/limits.ts";
import { bf16Weights } from "../support/compact.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { publishByBoth, pythonCli } from "../support/publishers.ts";
import { python } from "../support/s3.ts";
import { ownService, useService } from "../support/service.ts";
import { ggufStart, safetensors, uint32, withLength } from "../support/weights.ts";

const service = useService();
const cli = () => pythonCli(service.cli.env);
const call = (name, args, options = {}) =>
  python("clients", "with_warmstart.py", ["call", JSON.stringify([name, args, options])], service.cli.env);

/** Numbers what differs from one account or client to another, in the order in which it appears. */
function withoutIds(value) {
  const ids = new Map();
  return JSON.stringify(value, null, 1)
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, "TIME")
    .replaceAll("python -m ", "")
    .replace(/"keyId": "\w+"/g, "KEY")
    .replace(/\brel[_-]\w+/g, (id) => `RELEASE-${(ids.has(id) ? ids : ids.set(id, ids.size)).get(id)}`);
}

test("from a checkpoint to a rollback, the commands say what the Node command says", async () => {
  const checkpoint = folderWith({ "model.safetensors": await bf16Weights(), "config.json": "{}" });
  const fix = folderWith({ "config.json": "[]" });
  const steps = [
    `publish ${checkpoint} acme/coder:staging --label run=42 --json`,
    "--json model tag acme/coder:staging prod",
    "deploy coder --model acme/coder:prod --regions eu-1 --volume-size 1MB --dry-run --json",
    "deploy coder --model acme/coder:prod --regions eu-1,us-1 --allow acme/* --wait --timeout 1m --json",
    `publish ${fix} acme/coder:staging --from acme/coder:staging`,
    "model tag acme/coder:staging prod --if-version 0000000 --json",
    "model tag acme/coder:staging prod --wait --json",
    "rollback coder --wait --json",
    `publish ${fix} acme/coder:prod --from acme/coder:prod --wait --json`,
    "deploy coder --allow= --no-compact",
    "status codr --json",
    "deploy beta --from coder --canary 12.5%",
    "deploy beta --model acme/coder:staging --now",
    "promote beta --release rel-0 --json",
    "promote beta",
    "model tag acme/coder:staging prod --if-absent",
    "rollback beta --if-releases rel-0,rel-1",
  ];
  const [byNode, byPython] = await Promise.all(
    [service.cli, cli()].map(async (command) => {
      const { name: account } = await service.client.createAccount(fresh("team"));
      const { key } = await service.client.createKey({ account, name: "ci", role: "write" });
      const said = [];
      for (const step of steps) {
        const { code, stdout, stderr } = await command.run([...step.split(" "), "--key", key]);
        const result = step.includes("--json") ? JSON.parse(stdout || "null") : stdout;
        said.push({ code, result, error: stderr.match(/^(error|hint): .*/gm) });
      }
      return said;
    }),
  );
  expect(withoutIds(byPython)).toBe(withoutIds(byNode));
  expect(byPython.map(({ code }) => code).join("")).toBe("00100100101001001");
  expect(byPython[3].result.endpoint.compactForms[0]).toMatchObject({
    pendingBytes: 0,
    readyBytes: expect.any(Number),
  });
});

test("the library publishes, deploys, tags, waits and rolls back", async () => {
  const name = fresh("model");
  const first = await call("publish", [folderWith({ a: "1" }), `${name}:prod`], { labels: { step: 2000 } });
  expect(await service.client.showVersion(`${name}:prod`)).toMatchObject({ version: first, labels: { step: "2000" } });
  const deployed = await call("deploy", [name], { models: [`${name}:prod`], regions: "eu-1, us-1", wait: true });
  expect(deployed.endpoint.regions.map(({ live }) => live.warm)).toEqual([true, true]);

  const second = await call("publish", [folderWith({ b: "2" }), `${name}:next`], { from_: `${name}:prod` });
  expect(await call("tag", [`${name}@${second}`, "prod"], { if_version: first })).toMatchObject({ previous: first });
  expect((await call("wait", [name])).live).toMatchObject({ files: 2, models: [{ version: second }] });
  expect(await call("rollback", [name], { wait: true })).toMatchObject({ release: deployed.release });
  const status = await service.client.status(name);
  expect([await call("status", [name]), await call("status", [])]).toEqual([status, [status]]);
  expect(await cli().json(["status", name])).toEqual(status);
  expect((await cli().run(["status"])).stdout).toContain("eu-1 has 100% of the live release.");
});

test("the library renames, searches and reports as the TypeScript one does", async () => {
  const { client } = service;
  // A volume counts content that models share under one of them.
  const { name } = await service.deployed({ a: "r" });
  const { key, id } = await client.createKey({ name, role: "read" });
  await service.clientWith(key).whoami();
  await client.revokeKey(id);
  const model = `${name}/b`;
  expect(await call("rename_model", [name, model])).toEqual({ model, from: name, endpoints: [name], keys: [] });
  expect(await call("search", [name], { limit: 1 })).toEqual(await client.search(name, { limit: 1 }));
  expect(await call("list_releases", [name])).toMatchObject([{ state: "live", cause: { action: "deploy" } }]);
  expect(await call("list_keys", [], { all: true, search: id })).toMatchObject([
    { id, lastUsedAt: expect.any(String) },
  ]);
  expect(await call("volume_contents", ["global"])).toMatchObject({
    models: expect.arrayContaining([expect.objectContaining({ model })]),
  });
  await client.pull(scratch(), { endpoint: name });
  expect((await call("usage", [], { days: 1 })).endpoints).toContainEqual(
    expect.objectContaining({ endpoint: name, plannedBytes: 1 }),
  );
});

test.each([
  [
    "TypeScript",
    (url, model, { off, dry_run, ...rule }) =>
      new Warmstart({ url, key: service.cli.env.WARMSTART_KEY }).retain(model, off ? null : rule, { dryRun: dry_run }),
  ],
  ["Python", (url, model, options) => call("retain", [model], { ...options, url })],
])("a dry run of retain in %s is in a body, which an older service refuses", async (_, retain) => {
  const [{ client }, model] = [service, fresh("model")];
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const rule = async () => (await client.listModels({ search: model }))[0].retention;
  const { version } = await client.publish(folderWith({ a: "1" }), `${model}:v1`);
  await client.publish(folderWith({ a: "2" }), `${model}:v2`);
  await retain(service.url, model, { keep: 2 });
  expect(await retain(proxy.url, model, { keep: 1, tags: ["v*"], dry_run: true })).toMatchObject({
    model,
    versions: [version],
    tags: ["v1"],
  });
  expect(await retain(proxy.url, model, { off: true, dry_run: true })).toMatchObject({ model, versions: [], tags: [] });
  expect(proxy.requests).toMatchObject(Array(2).fill({ method: "PUT", url: `/v1/models/${model}/retention` }));
  expect(await rule()).toEqual({ keep: 2 });
  await retain(service.url, model, { off: true });
  expect(await rule()).toBeUndefined();
});

test("a wait fails when its time is up, or its release is superseded", async () => {
  const idle = await ownService({ jobs: false });
  const { name } = await idle.withJobs(async () => {
    await idle.client.publish(folderWith({ a: "2" }), "other");
    return idle.deployed({ a: "1" }, { regions: ["eu-1"] });
  });
  const [command, deploy] = [pythonCli(idle.cli.env), ["deploy", name, "--model", "other", "--wait"]];
  expect(await command.fails([...deploy, "--timeout", "50ms"])).toMatch(/Timed out: .* is not yet warm in eu-1/);
  const { next } = await idle.client.status(name);
  await idle.client.deploy(name, { models: ["other=sub"] });
  const args = JSON.stringify(["wait", [name, next.id], {}]);
  expect(await python("clients", "with_warmstart.py", ["call", args], idle.cli.env)).toMatchObject({
    code: "rollout_failed",
    message: expect.stringContaining("was superseded"),
  });
});

test("both clients make one version of packs, executables and empty folders", async () => {
  const names = ["é😀", "n".repeat(100), `${"deep/".repeat(60)}file`, `${"d".repeat(99)}/x`];
  const packed = Object.fromEntries(names.map((name) => [`venv/${name}`, name]));
  const source = folderWith({ ...packed, "venv/big": seeded("big", MIB + 1), "run.sh": "#!/bin/sh", "a.json": "{}" });
  for (const folder of ["empty", "venv/empty"]) mkdirSync(join(source, folder));
  symlinkSync(`/${"far/".repeat(40)}python`, join(source, "venv/python"));
  chmodSync(join(source, "run.sh"), 0o755);
  const { model, notes } = await publishByBoth(service, source, fresh("model"), { pack: ["./venv/"] });
  expect(notes).toEqual([expect.stringContaining("venv/python is a link that leads out")]);
  const dir = scratch();
  await service.client.pull(dir, { model });
  for (const name of names) expect(readFileSync(join(dir, "venv", name), "utf8")).toBe(name);

  const onlyFolders = scratch();
  for (const folder of ["venv", "new", "empty/inner"]) mkdirSync(join(onlyFolders, folder), { recursive: true });
  await publishByBoth(service, onlyFolders, fresh("model"), { from: model });
  // As on exFAT, where every file looks executable.
  chmodSync(join(source, "a.json"), 0o755);
  await publishByBoth(service, source, fresh("model"), { exclude: ["venv"] });

  folderWith({ "venv/weights/m-00001-of-00002.gguf": ggufStart(0, 0) }, source);
  await expect(publishByBoth(service, source, fresh("model"), { pack: ["."] })).rejects.toThrow("a split model");
});

test("a long header is sent to the service in steps, and one that is too long is said not to be checked", async () => {
  const gguf = (length) => Buffer.concat([ggufStart(0, 1), withLength("k"), uint32(8), withLength("v".repeat(length))]);
  const source = folderWith({ "cut.gguf": gguf(MIB).subarray(0, -1) });
  await expect(publishByBoth(service, source, fresh("model"))).rejects.toThrow("cut short inside its header");
  const long = folderWith({ "m.safetensors": safetensors({}, { k: " ".repeat(MAX_INDEXED_HEADER_BYTES) }) });
  const { code, stderr } = await cli().run(["publish", long, fresh("model")]);
  expect([code, stderr]).toEqual([0, expect.stringContaining("m.safetensors was not checked")]);
});

test("a publish resumes after kill -9, and fails if a file changes meanwhile", async () => {
  const source = folderWith({ "weights.bin": seeded("resumed", 9 * MIB) });
  const [proxy, args] = [service.proxies.global, ["publish", source, fresh("model")]];
  proxy.onUploads((_, count) => (count === 0 ? appendFileSync(join(source, "weights.bin"), "more") : undefined));
  expect(await cli().fails(args)).toContain("weights.bin changed while it was being read");

  folderWith({ "weights.bin": seeded("again", 16 * MIB) }, source);
  proxy.reset();
  proxy.onUploads((_, count) => ({ stall: count >= 1 }));
  const interrupted = cli().start(args);
  await until("a part has been stored", async () =>
    proxy.requests.some(({ isSigned, status }) => isSigned && status === 200),
  );
  await interrupted.stop("SIGKILL");
  proxy.reset();
  expect(await cli().json(args)).toMatchObject({ bytes: 16 * MIB, bytesUploaded: 8 * MIB });
});
