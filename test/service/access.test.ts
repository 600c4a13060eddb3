import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { unseal } from "../../server/core/accounts/sealing.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { SECRET } from "../support/installation.ts";
import { useService } from "../support/service.ts";

const service = useService();
const keyFor = async (request) => (await service.client.createKey({ name: fresh("key"), ...request })).key;

test("a key is stored hashed, and its S3 secret sealed", async () => {
  const { key, accessKeyId, secretAccessKey } = await service.client.createKey({ name: "ci", role: "write" });
  const [row] = await service.rows(sql`select * from keys where access_key_id = ${accessKeyId}`);
  expect(JSON.stringify(row)).not.toMatch(new RegExp(`${key}|${secretAccessKey}`));
  expect(unseal({ secret: SECRET }, accessKeyId, row.sealed_secret)).toBe(secretAccessKey);
  expect(() => unseal({ secret: SECRET }, "another key", row.sealed_secret)).toThrow();
});

test("a read key pulls and looks, and changes nothing", async () => {
  const { name, dir, source } = await service.deployed({ a: "1" });
  const reader = service.clientWith(await keyFor({ role: "read" }));
  await reader.pull(dir, { endpoint: name });
  await reader.status(name);
  const changes = [
    () => reader.publish(source, name),
    () => reader.deploy(name, {}),
    () => reader.tag(name, "x"),
    () => reader.createKey({ name: "x", role: "read" }),
  ];
  for (const change of changes) await expect(change()).rejects.toMatchObject({ code: "forbidden" });
});

test("a write key makes only lesser keys, and only in its own account", async () => {
  const writer = service.clientWith(await keyFor({ role: "write" }));
  await service.client.createAccount("bystander");
  await writer.createKey({ name: "x", role: "read" });
  for (const request of [{ role: "write" }, { role: "read", account: "bystander" }]) {
    await expect(writer.createKey({ name: "x", ...request })).rejects.toMatchObject({ code: "forbidden" });
  }
  await expect(writer.createAccount("mine")).rejects.toMatchObject({ code: "forbidden" });
});

test("accounts share nothing: no names, no publishes, and no blobs", async () => {
  const { name, source } = await service.deployed({ a: "the first account's" });
  await service.client.createAccount("other");
  const key = await keyFor({ role: "write", account: "other" });
  const other = service.clientWith(key);
  expect([await other.listModels(), await other.listEndpoints()]).toEqual([[], []]);
  for (const target of [{ endpoint: name }, { model: name }])
    await expect(other.resolve(target)).rejects.toMatchObject({ code: "not_found" });
  const { id } = (await service.call("POST", "/publishes", { model: name })).body;
  expect((await service.call("POST", `/publishes/${id}/commit`, { version: "" }, key)).status).toBe(404);
  const { bytes, bytesUploaded } = await other.publish(source, name);
  expect(bytesUploaded).toBe(bytes);
});

test("a worker key reads the versions that its endpoint serves, and no others", async () => {
  const [own, other] = [await service.deployed({ a: "own" }), await service.deployed({ a: "other" })];
  const unreleased = await service.client.publish(folderWith({ a: "secret" }), `${own.name}:draft`);
  const worker = service.clientWith(await keyFor({ role: "worker", endpoint: own.name }));
  expect((await worker.pull(scratch(), { model: own.name })).release).toBe(own.version);
  const hidden = [
    { endpoint: other.name },
    { model: other.name },
    { model: "no-such-model" },
    { model: `${own.name}:draft` },
    { model: `${own.name}@${unreleased.version}` },
    { model: own.name, release: unreleased.version },
  ];
  for (const target of hidden) {
    await expect(worker.resolve(target)).rejects.toMatchObject({
      code: "not_found",
      hint: expect.stringContaining("This is a worker key"),
    });
  }
  await expect(worker.resolve({ release: other.release })).rejects.toMatchObject({ code: "gone" });
});
