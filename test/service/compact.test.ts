import { join } from "node:path";
import { expect, test } from "vitest";
import { BLOCK_BYTES, blockCount, pieceOf } from "../../protocol/checksums.ts";
import { BlockIndex } from "../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../protocol/compact/decode.ts";
import { bf16Weights } from "../support/compact.ts";
import { copiesOf, DAMAGE, damage, skipTheWait } from "../support/copies.ts";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ regions: ["eu-1", "us-1", "ap-1", "sa-1"] });

async function planned({ name }, region, request = { forms: [1] }) {
  return (await service.call("POST", `/endpoints/${name}/resolve`, { region, ...request })).body.files;
}

async function deploy({ name }, request) {
  return service.client.wait({ ...(await service.client.deploy(name, request)), endpoint: name });
}

async function statesOf({ name }, store) {
  return (await copiesOf(service, name, store, "compact")).map(({ state }) => state).sort();
}

function untilStates(model, store, states) {
  return until(`its compact copies are ${states}`, async () => String(await statesOf(model, store)) === String(states));
}

/** As a client that speaks only HTTP would. */
async function decoded({ size, compact }) {
  const index = new BlockIndex(Buffer.from(compact.index, "base64"), size);
  const object = Buffer.from(await (await fetch(compact.source.url)).arrayBuffer());
  const file = Buffer.alloc(size);
  for (let block = 0; block < blockCount(size); block++) {
    const [coded, plain] = [index.rangeOf({ from: block, to: block + 1 }), pieceOf(size, BLOCK_BYTES, block)];
    const bytes = object.subarray(coded.offset, coded.offset + coded.length);
    await decodeBlock(
      { method: index.methodOf(block), bytes },
      file.subarray(plain.offset, plain.offset + plain.length),
    );
  }
  return file;
}

test("after the wait each volume has the form, and a plan offers it only to those who ask", async () => {
  const weights = await bf16Weights(16);
  const model = await service.deployed({ "w.safetensors": weights }, { regions: ["eu-1"] });
  for (const [region, kind] of Object.entries({ "eu-1": "network", "us-1": "global" })) {
    const [file] = await planned(model, region);
    expect(file.compact).toMatchObject({ format: 1, source: { kind } });
    expect((await decoded(file)).equals(weights)).toBe(true);
    const { compact: _, ...plain } = file;
    for (const request of [{}, { forms: [2] }]) expect(await planned(model, region, request)).toEqual([plain]);
    expect(file.sources.map(({ copy }) => copy)).not.toContain(file.compact.source.copy);
  }
  const { compact, compactForms } = await service.client.status(model.name);
  expect(compact).toBe(true);
  expect(compactForms).toMatchObject(Array(2).fill({ readyBytes: weights.length, pendingBytes: 0 }));
  expect(compactForms[0].storedBytes / weights.length).toBeLessThan(0.7);
  expect((await service.client.showVolume(compactForms[0].volume)).compactBytes).toBe(compactForms[0].storedBytes);
  expect((await service.cli.run(["status", model.name])).stdout).toMatch(/Compact form on global: 16.8 MB in 11.\d MB/);
  expect((await service.client.check({ deep: true })).findings).toEqual([]);
});

test("bytes that would not shrink cost a sample, and a small file not even that", async () => {
  const name = fresh("model");
  await service.client.publish(folderWith({ random: seeded(name, 9 * MIB), small: Buffer.alloc(MIB) }), name);
  service.proxies.global.reset();
  const { compactForms } = await deploy({ name }, { models: [name] });
  expect([compactForms, await statesOf({ name }, "global")]).toEqual([[], []]);
  expect(service.proxies.global.bytesRead).toBe(MIB / 2);
});

test("a form that gains less than its sample promised is dropped, and not tried again", async () => {
  const bytes = seeded(fresh("misleading"), 4 * MIB);
  // The middle of each eighth, which is where the sample looks.
  for (let at = MIB / 4; at < bytes.length; at += MIB / 2) bytes.fill(0, at - MIB / 64, at + MIB / 64);
  const model = await service.deployed({ bytes });
  await deploy(model, { regions: ["eu-1"] });
  expect([await statesOf(model, "global"), await statesOf(model, "eu-1")]).toEqual([["deleting"], []]);
});

test("a second region is filled from the form, and usage counts what was read", async () => {
  const weights = await bf16Weights();
  const model = await service.deployed({ weights });
  const readAtHome = async () => (await service.client.usage()).total.plannedBySource.global;
  const before = await readAtHome();
  await deploy(model, { regions: ["us-1"] });
  const [{ size }] = await copiesOf(service, model.name, "global", "compact");
  expect([service.proxies.global.bytesRead, (await readAtHome()) - before]).toEqual([size, size]);
  expect(size / weights.length).toBeLessThan(0.72);
  const [{ sources }] = await planned(model, "us-1");
  expect(Buffer.from(await (await fetch(sources[0].url)).arrayBuffer()).equals(weights)).toBe(true);
});

test.each(Object.keys(DAMAGE))("a form that is %s holds up no fill, and is made again", async (how) => {
  const weights = await bf16Weights();
  const model = await service.deployed({ weights });
  await damage(service, model.name, "global", DAMAGE[how], "compact");
  await deploy(model, { regions: ["eu-1"] });
  await untilStates(model, "global", ["deleting", "ready"]);
  expect((await decoded((await planned(model))[0])).equals(weights)).toBe(true);
});

test("a worker's report or a check finds a bad form, even one that cannot be decoded", async () => {
  const model = await service.deployed({ weights: await bf16Weights() });
  await damage(service, model.name, "global", (bytes) => bytes.fill(255), "compact");
  const [{ compact }] = await planned(model);
  expect((await service.call("POST", `/copies/${compact.source.copy}/reports`, { block: 4 })).status).toBe(200);
  await untilStates(model, "global", ["deleting", "ready"]);

  await damage(service, model.name, "global", DAMAGE.deleted, "compact");
  expect((await service.client.check()).findings).toMatchObject([
    { message: expect.stringContaining("The compact copy") },
  ]);
  await untilStates(model, "global", ["deleting", "deleting", "ready"]);
});

test("a form is no good copy: it goes with a damaged home copy, and returns when that is published again", async () => {
  const model = await service.deployed({ weights: await bf16Weights() });
  await damage(service, model.name, "global", DAMAGE.deleted);
  await service.client.check();
  expect(await statesOf(model, "global")).toEqual(["deleting"]);
  expect((await service.client.status(model.name)).warnings[0]).toContain("There is no good replica");
  expect((await service.client.publish(model.source, model.name)).bytesUploaded).toBeGreaterThan(4 * MIB);
  await untilStates(model, "global", ["deleting", "ready"]);
});

test("the form also returns when the same bytes are written through the S3 API", async () => {
  const weights = await bf16Weights();
  const model = await service.deployed({ weights });
  await damage(service, model.name, "global", DAMAGE.deleted);
  await service.client.check();
  await (await s3Access(service)).s3.putObject({ Bucket: "global", Key: model.name, Body: weights });
  await untilStates(model, "global", ["deleting", "ready"]);
});

test("the setting is kept, is each endpoint's own, and the form goes when no endpoint wants it", async () => {
  const model = await service.deployed({ weights: await bf16Weights() });
  const other = { name: fresh("plain") };
  await service.cli.json(["deploy", other.name, "--model", model.name, "--no-compact", "--wait"]);
  expect((await service.cli.json(["deploy", other.name, "--allow", "x"])).endpoint.compact).toBe(false);
  expect((await planned(other))[0].compact).toBeUndefined();
  expect(await statesOf(model, "global")).toEqual(["ready"]);

  await service.client.deleteEndpoint(model.name);
  expect(await statesOf(model, "global")).toEqual(["deleting"]);
  await deploy(other, { compact: true });
  expect(await statesOf(model, "global")).toEqual(["deleting", "ready"]);
  await deploy(other, { compact: false });
  await skipTheWait(service);
  await service.client.collect();
  expect(await statesOf(model, "global")).toEqual([]);
});

test("a switch drops the old release's forms, and a rollback's wait has them back", async () => {
  const model = await service.deployed({ a: await bf16Weights() });
  const { rollouts } = await service.client.publish(folderWith({ b: await bf16Weights() }), model.name);
  await service.client.wait(rollouts[0]);
  const readyPaths = async () =>
    (await copiesOf(service, model.name, "global", "compact"))
      .filter(({ state }) => state === "ready")
      .map(({ path }) => path);
  expect(await readyPaths()).toEqual(["b"]);
  await service.cli.json(["rollback", model.name, "--wait"]);
  expect(await readyPaths()).toEqual(["a"]);
});

test("a lazy endpoint's file gets its form in a region once it is filled there", async () => {
  const model = await service.deployed({ weights: await bf16Weights() }, { regions: ["eu-1"], lazy: true });
  await untilStates(model, "global", ["ready"]);
  expect(await statesOf(model, "eu-1")).toEqual([]);
  await until("a plan offers it", async () => (await planned(model, "eu-1"))[0].compact?.source.kind === "network");
});

test("a form takes only free room, and gives it back to a write and to a rollout", async () => {
  const [volume, regions] = [fresh("tight"), ["ap-1"]];
  await service.client.createVolume({ kind: "network", name: volume, region: "ap-1", size: 5 * MIB });
  const model = await service.deployed({ weights: await bf16Weights() }, { regions });
  expect(await statesOf(model, "ap-1")).toEqual([]);
  await service.client.changeVolume(volume, { size: 9 * MIB });
  await untilStates(model, "ap-1", ["ready"]);

  await service.client.copy(join(folderWith({ big: seeded(volume, 4 * MIB) }), "big"), `vol://${volume}/big`);
  await deploy(model, {});
  expect(await statesOf(model, "ap-1")).toEqual(["deleting"]);
  await service.client.remove(`vol://${volume}/big`);
  await deploy(model, {});
  expect(await statesOf(model, "ap-1")).toEqual(["deleting", "ready"]);

  const { rollouts } = await service.client.publish(folderWith({ weights: await bf16Weights() }), model.name);
  await service.client.wait(rollouts[0]);
  expect(await statesOf(model, "ap-1")).toEqual(["deleting", "deleting"]);
  expect((await copiesOf(service, model.name, "ap-1")).map(({ state }) => state)).toEqual(["ready", "ready"]);
});

test("on a volume that holds three versions, the form takes the place of old versions and leaves the rollback's", async () => {
  const { client } = service;
  const model = await service.deployed({ v1: await bf16Weights() }, { regions: ["sa-1"], volumeSize: 13 * MIB });
  for (const path of ["v2", "v3"])
    await client.wait((await client.publish(folderWith({ [path]: await bf16Weights() }), model.name)).rollouts[0]);
  const ready = async (role) =>
    (await copiesOf(service, model.name, "sa-1", role))
      .filter(({ state }) => state === "ready")
      .map(({ path }) => path);
  expect([(await ready()).sort(), await ready("compact")]).toEqual([["v2", "v3"], ["v3"]]);
});

test("a wait ends well when the form cannot be written, or its time is over", async () => {
  const name = fresh("model");
  await service.client.publish(folderWith({ weights: await bf16Weights() }), name);
  service.proxies.global.rule = ({ method }) => (method === "POST" ? { status: 403 } : undefined);
  const { release } = await service.client.deploy(name, { models: [name] });
  const pendingAfter = async (options) =>
    (await service.client.wait({ endpoint: name, release }, options)).compactForms[0].pendingBytes;
  expect(await pendingAfter({ timeoutMs: 0 })).toBeGreaterThan(0);
  expect(await pendingAfter()).toBe(0);
});
