import { join } from "node:path";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { digestOf } from "../../protocol/checksums.ts";
import { readyPaths } from "../support/copies.ts";
import { folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

const service = useService({
  regions: ["eu-1", "eu-2", "us-1"],
  near: { "eu-1": ["eu-2"] },
  rates: { currency: "EUR", global: { stored_gb_month: 30 }, standard: { planned_gb: 1000 } },
});

const network = (size, region = "eu-1") =>
  service.client.createVolume({ kind: "network", name: fresh("volume"), region, size });
const put = (volume, path, size) =>
  service.client.copy(join(folderWith({ f: seeded(fresh("f"), size) }), "f"), `vol://${volume}/${path}`);

test("a volume is made, listed, renamed, grown and deleted", async () => {
  const { cli } = service;
  const made = await cli.json([
    "volume",
    "create",
    "scratch",
    "--kind",
    "network",
    "--region",
    "US-1",
    "--size",
    "100 gb",
  ]);
  expect(made).toMatchObject({ kind: "network", region: "us-1", tier: "standard", size: 100e9 });
  await put("scratch", "a", 10);
  await cli.json(["volume", "rename", "scratch", "kept"]);
  expect(await cli.json(["volume", "resize", "kept", "1TB"])).toMatchObject({ id: made.id, size: 1e12, usedBytes: 10 });
  expect((await cli.run(["volume", "list"])).stdout).toMatch(/kept +network +us-1 \(standard\) +10 B of 1 TB/);
  for (const [args, text, code] of [
    [["resize", "kept", "1GB"], "only grows"],
    [["resize", "global", "1GB"], "has no size"],
    [["create", "kept"], "exists already"],
    [["create", "models"], "taken", 2],
    [["create", "Bad_Name"], "lower-case", 2],
    [["create", "abc", "--kind", "network"], "--region and --size", 2],
    [["create", "abc", "--region", "mars", "--size", "1GB"], "Known regions"],
    [["delete", "global"], "default home"],
  ]) {
    expect(await cli.fails(["volume", ...args], { code })).toContain(text);
  }
  await cli.json(["volume", "delete", made.id]);
  await cli.json(["volume", "create", "kept"]);
  expect(await cli.json(["ls", "vol://kept"])).toEqual([]);
});

test("a volume stays while an endpoint uses it or a model is homed on it", async () => {
  const [{ name }, model] = [await network(1e9, "eu-2"), fresh("model")];
  await service.client.publish(folderWith({ a: "homed" }), model, { volume: name });
  await service.client.deploy(model, { models: [model], regions: ["eu-2"] });
  expect(await service.cli.fails(["volume", "delete", name])).toContain(`the endpoint "${model}" uses it`);
  await service.client.deleteEndpoint(model);
  expect(await service.cli.fails(["volume", "delete", name])).toContain(`home of the model "${model}"`);
  await service.client.deleteModel(model);
  await service.client.deleteVolume(name);
  await service.client.publish(folderWith({ a: "homed" }), model);
});

test("a model on a network volume is read nearby, and elsewhere once its endpoint keeps replicas there", async () => {
  const [{ name: home }, name] = [await network(1e9), fresh("model")];
  await service.client.publish(folderWith({ a: seeded(name, MIB) }), name, { volume: home });
  await service.client.deploy(name, { models: [name] });
  const pull = (region) => service.client.pull(scratch(), { endpoint: name, region });
  expect((await service.client.status(name)).placement).toEqual({
    anywhere: false,
    mayRunIn: ["eu-1", "eu-2"],
    warmIn: ["eu-1", "eu-2"],
  });
  expect((await service.cli.run(["endpoint", "show", name])).stdout).toContain("may run only in eu-1, eu-2");
  for (const region of ["eu-1", "eu-2", "not-yet-known"]) expect((await pull(region)).sources.network).toBe(MIB);
  await expect(pull("us-1")).rejects.toMatchObject({
    code: "out_of_reach",
    hint: expect.stringContaining("--regions eu-1,us-1"),
  });

  await service.cli.json(["deploy", name, "--regions", "us-1", "--wait"]);
  expect((await service.client.status(name)).placement.warmIn).toContain("us-1");
  const { files } = await service.client.resolve({ endpoint: name, region: "us-1" });
  expect(files[0].sources.map(({ region }) => region)).toEqual(["us-1"]);
});

test("own files push out unpinned replicas, and past that a write is refused whole", async () => {
  const own = await ownService();
  const pinned = await own.deployed({ pinned: seeded("pinned", MIB) }, { regions: ["eu-1"], volumeSize: 4 * MIB });
  const lazy = await own.deployed({ lazy: seeded("lazy", 2 * MIB) }, { regions: ["eu-1"], lazy: true });
  await own.client.wait(await own.client.warm(lazy.name));
  await until(
    "the warm-up has let go",
    async () => (await own.client.status(lazy.name)).regions[0].live.pinnedBytes === 0,
  );
  const vol = "vol://eu-1-standard";
  const write = (files) => own.client.copy(folderWith(files), vol, { recursive: true });
  await write({ a: seeded("a", 2 * MIB) });
  expect([await readyPaths(own, pinned.name, "eu-1"), await readyPaths(own, lazy.name, "eu-1")]).toEqual([
    ["pinned"],
    [],
  ]);

  own.proxies["eu-1"].reset();
  const tooMuch = { a: seeded("new a", MIB), b: seeded("b", MIB) };
  await expect(write(tooMuch)).rejects.toMatchObject({
    code: "volume_full",
    message: expect.stringContaining("is full"),
  });
  expect(own.proxies["eu-1"].bytesWritten).toBe(0);
  expect(await own.client.list(vol)).toMatchObject([{ path: "a", size: 2 * MIB }]);
  // The room of a deleted file is free at once.
  await own.client.remove(`${vol}/a`);
  await write(tooMuch);
});

test("a replica is promoted when a file has its content, and is a replica again when the file goes", async () => {
  const own = await ownService();
  const { name, source } = await own.deployed({ a: seeded("promoted", MIB) }, { regions: ["eu-1"] });
  const roles = async () =>
    (await own.rows(sql`select role from copies where state = 'ready' order by role`)).map(({ role }) => role);
  expect(await own.client.copy(join(source, "a"), "vol://eu-1-standard/a")).toMatchObject({ bytesTransferred: 0 });
  expect(await roles()).toEqual(["home", "home"]);
  await own.client.remove("vol://eu-1-standard/a");
  expect(await roles()).toEqual(["home", "replica"]);
  expect((await own.client.status(name)).regions[0].live.warm).toBe(true);
});

test("a writer that has died gives up its room", async () => {
  const { name } = await network(MIB);
  const chunks = Buffer.alloc(32);
  const dead = { path: "dead", size: MIB, digest: digestOf(MIB, chunks), chunks: chunks.toString("base64") };
  await service.call("POST", `/volumes/${name}/writes`, { files: [dead] });
  await expect(put(name, "a", MIB)).rejects.toThrow("still being written");
  await service.rows(sql`update uploads set touched_at = now() - interval '1 hour'`);
  await put(name, "a", MIB);
});

test("usage counts what was stored, planned and missed, and prices it", async () => {
  await service.client.createAccount("counted");
  const client = service.clientWith(
    (await service.client.createKey({ name: "k", role: "write", account: "counted" })).key,
  );
  await client.publish(folderWith({ a: seeded("usage", 1e6) }), "m");
  await client.deploy("e", { models: ["m"], regions: ["us-1"], lazy: true });
  const resolve = () => client.resolve({ endpoint: "e", region: "us-1" });
  await resolve();
  await until("the miss is filled", async () => (await client.status("e")).regions[0].live.readyBytes > 0);
  for (const _ of range(0, 3)) await resolve();
  const { days, total, currency, estimates } = await service.cli.json(["usage", "--account", "counted"]);
  expect(days).toMatchObject([
    { volume: "global", storedBytes: 1e6, plannedBytes: 1e6, writeRequests: 3, cost: expect.closeTo(0.001, 6) },
    { volume: "us-1-standard", storedBytes: 1e6, plannedBytes: 4e6, hitRate: 0.75, cost: expect.closeTo(4, 6) },
  ]);
  expect([total.plannedBySource, currency]).toEqual([{ network: 4e6, global: 1e6, external: 0 }, "EUR"]);
  expect(estimates).toHaveProperty("readRequests");
  expect((await service.cli.run(["usage", "--account", "counted"])).stdout).toMatch(/75% +4.00 EUR.*estimates/s);
  await expect(client.usage({ account: "default" })).rejects.toMatchObject({ code: "forbidden" });
});

describe("Runpod's routes", () => {
  async function v2(method, path, body) {
    const response = await fetch(`${service.url}/v2${path}`, {
      method,
      headers: { authorization: `Bearer ${OPERATOR_KEY}` },
      body: body && JSON.stringify(body),
    });
    return { status: response.status, body: response.status === 204 ? undefined : await response.json() };
  }

  test("manage the same volumes, with names as labels", async () => {
    const request = { name: "My Weights <1>", size: 10, dataCenter: "US-1" };
    const [first, second] = [
      await v2("POST", "/network-volumes", request),
      await v2("POST", "/network-volumes", request),
    ];
    expect(first).toEqual({
      status: 201,
      body: { ...request, id: expect.any(String), dataCenter: "us-1", type: "STANDARD" },
    });
    expect(await service.client.showVolume(second.body.id)).toMatchObject({ name: "my-weights-1-2", size: 10e9 });
    const path = `/network-volumes/${first.body.id}`;
    expect((await v2("PATCH", path, { name: "B", size: 20 })).body).toMatchObject({ name: "B", size: 20 });
    const { body: page } = await v2("GET", "/network-volumes?limit=1");
    expect([page.networkVolumes.length, page.pagination.hasNextPage]).toEqual([1, true]);
    for (const [method, route, body, status] of [
      ["PATCH", path, { size: 10 }, 400],
      ["PATCH", path, { size: 5000 }, 422],
      ["POST", "/network-volumes", { ...request, dataCenter: "mars" }, 400],
      ["POST", "/global-volumes", { name: "x".repeat(2 ** 20) }, 413],
      ["GET", `/global-volumes/${first.body.id}`, undefined, 404],
      ["DELETE", "/global-volumes/global", undefined, 409],
      ["DELETE", path, undefined, 204],
      ["GET", path, undefined, 404],
    ]) {
      expect([route, (await v2(method, route, body)).status]).toEqual([route, status]);
    }
    expect((await v2("POST", "/global-volumes", { name: "模型" })).body).toMatchObject({
      name: "模型",
      createdAt: expect.any(String),
    });
    expect((await v2("GET", "/catalog/datacenters")).body.dataCenters[0]).toEqual({
      id: "eu-1",
      name: "eu-1",
      region: "UNKNOWN",
      globalNetwork: false,
      networkVolumeTypes: ["STANDARD"],
      compliance: [],
    });
  });
});
