import { readdirSync } from "node:fs";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { readEverywhere } from "../support/names.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { eventsOf } from "../support/webhooks.ts";

const service = useService();
const publish = (model, w) => service.client.publish(folderWith({ w }), model);
const workerOf = (endpoint) => s3Access(service, { role: "worker", endpoint });
const read = (access, model) => readEverywhere(service.url, access, model);
const scopeOf = async (name) => (await service.client.listKeys()).find((key) => key.name === name).scope.models;

test("every name that a model has had reads it on every surface, until a model that the key may read takes it", async () => {
  const { client } = service;
  const { name, version } = await service.deployed({ w: "first" });
  const { live } = await client.status(name);
  const [worker, reader] = [await workerOf(name), await s3Access(service, { role: "read" })];
  const names = [name, `${name}/b`, "Moved", "moved"];
  for (const [at, to] of names.slice(1).entries())
    expect(await client.renameModel(names[at], to)).toMatchObject({ endpoints: [name] });
  expect(await eventsOf(client, { events: ["model.*"], last: 1 })).toMatchObject([
    { type: "model.renamed", data: { model: "moved", previous: "Moved" } },
  ]);
  expect((await client.status(name)).live).toMatchObject({ id: live.id, models: [{ model: "moved" }] });
  for (const access of [worker, reader]) for (const each of names) expect(await read(access, each)).toBe("first");
  const { CommonPrefixes } = await worker.s3.listObjectsV2({ Bucket: "models", Delimiter: "/" });
  expect(CommonPrefixes).toEqual([{ Prefix: "moved/" }]);
  await expect(client.tag(name, "prod")).rejects.toMatchObject({ code: "not_found", hint: 'It is now "moved".' });

  const headers = { authorization: `Bearer ${worker.key}` };
  expect((await fetch(`${service.url}/hub/api/models/${name.toUpperCase()}/refs`, { headers })).status).toBe(200);

  await publish(name, "heir");
  expect([await read(worker, name), await read(reader, name)]).toEqual(["first", "heir"]);
  expect((await service.clientWith(reader.key).resolve({ model: name, release: version })).release).toBe(version);
  await expect(client.renameModel("moved", name)).rejects.toMatchObject({ code: "conflict" });
  await client.deleteModel(name);
  expect(await read(reader, name)).toBe("first");

  // Two models have now had the name, and only the worker's key leaves no doubt.
  await client.restoreModel(name);
  await client.renameModel(name, "heir");
  await client.wait((await publish("moved", "next")).rollouts[0]);
  expect([await read(worker, name), await read(reader, name)]).toEqual(["next", 404]);
});

test("a model that was `a/b` and is now `a` is read by both, and a tag `b` then comes first", async () => {
  const name = fresh("model");
  await publish(`${name}/b`, "first");
  await service.client.renameModel(`${name}/b`, name);
  const reader = await s3Access(service, { role: "read" });
  for (const each of [name, `${name}/b`]) expect(await read(reader, each)).toBe("first");

  await publish(`${name}:b`, "tagged");
  const { Body } = await reader.s3.getObject({ Bucket: "models", Key: `${name}/b/w` });
  expect(await Body.transformToString()).toBe("tagged");
});

test("an endpoint's workers keep the names that it was deployed with, though its models trade them", async () => {
  const { client } = service;
  for (const name of ["left", "right"]) await publish(name, name);
  const { release } = await client.deploy("pair", { models: ["left=l", "right=r"] });
  const worker = await workerOf("pair");
  const folders = async (what) => {
    const dir = scratch();
    await service.clientWith(worker.key).pull(dir, { ...what, layout: "hf" });
    return readdirSync(dir).filter((each) => each.startsWith("models--"));
  };
  await client.renameModel("left", "spare");
  await client.renameModel("right", "left");
  await client.wait((await publish("spare", "newer")).rollouts[0]);
  expect([await read(worker, "left"), await read(worker, "right")]).toEqual(["newer", "right"]);
  expect(await folders({ endpoint: "pair" })).toEqual(["models--left", "models--right"]);
  expect(await folders({ model: "right" })).toEqual(["models--right"]);

  const anew = await client.deploy("pair", { models: ["spare=l", "left=r"] });
  await client.wait({ endpoint: "pair", release: anew.release });
  expect(await folders({ endpoint: "pair" })).toEqual(["models--left", "models--spare"]);
  expect([await read(worker, "left"), await read(worker, "right")]).toEqual(["right", "right"]);
  await client.rollback("pair", { to: release });
  expect(await read(worker, "left")).toBe("left");
});

test("allow lists and scopes go with a model, there and back, and open nothing else", async () => {
  const { client } = service;
  const { name: endpoint } = await service.deployed({ w: "base" });
  for (const name of ["lora-a", "exact", "closed"]) await publish(name, name);
  await client.deploy(endpoint, { allow: ["lora-*", "exact"] });
  const scope = { models: ["lora-*", "exact"], endpoints: [endpoint] };
  const scoped = service.clientWith((await client.createKey({ name: "scoped", role: "write", scope })).key);
  await client.createKey({ name: "other", role: "write", scope: { models: ["theirs-*"] } });
  const worker = await workerOf(endpoint);
  for (const to of ["lora-b", "theirs-1"])
    await expect(client.renameModel("closed", to)).rejects.toMatchObject({ code: "conflict" });
  await expect(scoped.renameModel("exact", "elsewhere")).rejects.toMatchObject({ code: "forbidden" });

  expect(await client.renameModel("lora-a", "away")).toMatchObject({ endpoints: [endpoint], keys: ["scoped"] });
  expect([await read(worker, "lora-a"), await read(worker, "away")]).toEqual(["lora-a", "lora-a"]);
  await client.renameModel("away", "lora-a");
  await scoped.renameModel("exact", "lora-exact");
  await client.renameModel("closed", "still-closed");
  expect([(await client.status(endpoint)).allow, await scopeOf("scoped")]).toEqual([["lora-*"], ["lora-*"]]);
  for (const name of ["away", "exact"]) await publish(name, "heir");
  expect([await read(worker, "away"), await read(worker, "exact")]).toEqual(["lora-a", "exact"]);
  expect(await read(worker, "closed")).toBe(404);

  await client.renameModel("lora-a", "withdrawn");
  await client.deploy(endpoint, { allow: ["lora-*"] });
  expect(await read(worker, "lora-a")).toBe(404);
  for (const model of ["lora-a", "lora-never"]) {
    const { body } = await service.call("POST", `/models/${model}/resolve`, {}, worker.key);
    expect(body.hint).toContain("This is a worker key");
  }
});

test("a publish under way holds a rename up, and an idle one ends in the renamed model, under its retention rule", async () => {
  const { client } = service;
  const { name, version: served } = await service.deployed({ w: "served" });
  const to = fresh("renamed");
  await client.retain(name, { keep: 1 });
  await publish(`${name}:dev`, "replaced");
  const { body: open } = await service.call("POST", "/publishes", { model: name, tag: "dev", from: name });
  await expect(client.renameModel(name, to)).rejects.toMatchObject({ code: "in_use" });
  await service.rows(sql`update uploads set touched_at = now() - interval '11 minutes' where id = ${open.id}`);
  await client.renameModel(name, to);
  const { body: done } = await service.call("POST", `/publishes/${open.id}/commit`, {});
  expect(done).toMatchObject({ model: to, tag: "dev", version: served });

  const { version: last } = await publish(`${to}:dev`, "last");
  expect((await client.listVersions(to)).map(({ version }) => version)).toEqual([last, served]);
  await client.renameModel(to, name);
  expect((await client.status(name)).live.models).toEqual([{ model: name, tag: "main", version: served, subdir: "" }]);
  expect((await client.deploy(name, { models: [name] })).changed).toBe(false);
});
