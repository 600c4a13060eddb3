import { createHash } from "node:crypto";
import { sql } from "drizzle-orm";
import { beforeEach, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { digestOf } from "../../protocol/checksums.ts";
import { MAX_SMALL_BLOB_BYTES } from "../../protocol/limits.ts";
import { copiesOf } from "../support/copies.ts";
import { contentsOf, folderWith, fresh, IN_PARTS, scratch, seeded } from "../support/files.ts";
import { useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";
import { safetensors } from "../support/weights.ts";

// With no jobs, a publish ends only if nothing has to be read back.
const service = useService({ jobs: false, regions: [] });
beforeEach(() => service.proxies.global.reset());

const smallFiles = (count) => folderWith(Object.fromEntries(range(0, count).map((at) => [at, fresh("content")])));
const isObject = ({ path }) => path.includes("/blobs/");
const calls = () => service.proxies.global.requests.filter(isObject).map(({ method }) => method);
const partsSent = () => service.proxies.global.requests.filter(({ url }) => url.includes("partNumber")).length;

/** Spoils each try to put the first object whole. */
function spoilFirst(fault) {
  let first;
  service.proxies.global.rule = (seen) => {
    if (!isObject(seen) || seen.method !== "PUT" || seen.url.includes("partNumber")) return undefined;
    first ??= seen.path;
    return seen.path === first ? fault : undefined;
  };
}

async function publishesRight(source, name = fresh("model")) {
  const published = await service.client.publish(source, name);
  const dir = scratch();
  await service.client.pull(dir, { model: name });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  return published;
}

test("each costs the store one request, and many take no more statements than one", async () => {
  const statements = async (files) =>
    (await statementsDuring(service.ctx, () => service.client.publish(smallFiles(files), fresh("model")))).length;
  await statements(1);
  expect(await statements(50)).toBe(await statements(1));
  expect(calls()).toHaveLength(52);
});

test("the largest fill several requests, and one byte more goes in parts", async () => {
  const files = (size) => Object.fromEntries(range(0, 4).map((at) => [at, seeded(fresh("seed"), size)]));
  expect((await publishesRight(folderWith(files(MAX_SMALL_BLOB_BYTES)))).bytesUploaded).toBe(4 * MAX_SMALL_BLOB_BYTES);
  await service.withJobs(() => publishesRight(folderWith(files(IN_PARTS))));
  expect(partsSent()).toBe(4);
});

test("weights among them are indexed", async () => {
  const name = fresh("model");
  await service.client.publish(folderWith({ "a.safetensors": safetensors({ w: ["U8", [3], seeded(name, 3)] }) }), name);
  expect(await service.rows(sql`select tensors from weight_indexes`)).toEqual([
    { tensors: expect.stringContaining('"w"') },
  ]);
});

test("bytes that are not their digest's are declined, and never reach the store", async () => {
  const chunk = createHash("sha256").update("honest").digest();
  const file = { path: "a", size: 6, digest: digestOf(6, chunk), chunks: chunk.toString("base64") };
  const route = `/publishes/${(await service.call("POST", "/publishes", { model: fresh("model") })).body.id}`;
  const send = async (text) =>
    (await service.call("POST", `${route}/blobs`, { blobs: [{ digest: file.digest, content: btoa(text) }] })).body;
  // What the manifest does not list is not wanted.
  expect(await send("honest")).toEqual({ declined: [] });
  await service.call("POST", `${route}/files`, { files: [file] });
  for (const text of ["forged", "honest and more", ""]) expect(await send(text)).toEqual({ declined: [file.digest] });
  expect(calls()).toEqual([]);
  expect((await service.call("POST", `${route}/commit`, {})).body).toMatchObject({ missing: [file.digest] });
});

test.each([
  ["refuses it", { status: 503 }],
  ["loses its reply", { loseReply: true }],
  ["gets a flipped bit", { flipUpload: true }],
  ["says yes and keeps nothing", { status: 200 }],
])("one goes in parts if the store %s", async (_, fault) => {
  spoilFirst(fault);
  await service.withJobs(() => publishesRight(smallFiles(3)));
  expect(partsSent()).toBe(1);
});

test("a store whose ETags are not MD5s is read back", async () => {
  spoilFirst({ editHeaders: (headers) => Object.assign(headers, { etag: '"encrypted"' }) });
  await service.client.publish(smallFiles(1), fresh("model"));
  expect(calls()).toEqual(["PUT", "GET"]);
});

test("publishers of the same files share their copies", async () => {
  const [source, name] = [smallFiles(20), fresh("model")];
  await Promise.all([name, fresh("model"), fresh("model")].map((each) => publishesRight(source, each)));
  expect(await copiesOf(service, name, "global")).toHaveLength(20);
});

test("a worker sends even what the account has, and then shares its blobs", async () => {
  const [known, added, place] = [fresh("known"), fresh("added"), `vol://global/${fresh("out")}`];
  const { name } = await service.withJobs(() => service.deployed({ a: fresh("served") }));
  await service.client.publish(folderWith({ known }), fresh("model"));
  const { key } = await service.client.createKey({ name, role: "worker", endpoint: name, write: [place] });
  const [source, back] = [folderWith({ known, added }), scratch()];
  const { bytesTransferred } = await service.clientWith(key).copy(source, place, { recursive: true });
  expect(bytesTransferred).toBe(known.length + added.length);
  await service.client.copy(place, back, { recursive: true });
  expect(await contentsOf(back)).toEqual(await contentsOf(source));
  expect(await service.rows(sql`select from volume_files join blobs on id = blob_id where claimant <> ''`)).toEqual([]);
  expect((await service.client.publish(source, fresh("model"))).bytesUploaded).toBe(0);
});

test("publishing a damaged one again replaces it", async () => {
  const [source, name] = [smallFiles(1), fresh("model")];
  await service.client.publish(source, name);
  const [{ id }] = await copiesOf(service, name, "global");
  await service.rows(sql`update copies set state = 'damaged', problem = 'it is wrong' where id = ${id}`);
  await publishesRight(source, name);
  expect((await copiesOf(service, name, "global")).map(({ state }) => state).sort()).toEqual(["deleting", "ready"]);
});
