import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, inject, onTestFinished, test } from "vitest";
import { nodeTransport } from "../server/runtimes/node/transport.ts";
import { S3Store } from "../server/stores/s3.ts";
import { has } from "./support/available.ts";
import { FaultProxy } from "./support/fault-proxy.ts";
import { MIB, seeded } from "./support/files.ts";
import { CREDENTIALS, createBucket } from "./support/servers.ts";
import { startService } from "./support/service.ts";

async function directory() {
  // The service is what answers a directory store's URLs.
  const service = await startService({ directories: true, direct: true, regions: [], jobs: false });
  return { store: service.ctx.stores.get("global"), origin: service.url, stop: service.stop };
}

async function s3(endpointUrl) {
  const location = {
    bucket: await createBucket(endpointUrl),
    prefix: "a prefix+é/",
    endpointUrl,
    region: "us-east-1",
    credentials: CREDENTIALS,
  };
  return { store: new S3Store("test", location, nodeTransport()), origin: "" };
}

const backEnds = [
  ["the directory store", directory],
  ...(has.minio ? [["MinIO", () => s3(inject("shared").minio)]] : []),
  ...(has.weed ? [["SeaweedFS", () => s3(inject("shared").seaweed)]] : []),
];

const [FIRST, SECOND] = [seeded(1, 8 * MIB), seeded(2, 1000)];

async function* stream(...pieces) {
  yield* pieces;
}

async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

describe.each(backEnds)("%s", (_, open) => {
  let opened;
  let store;
  beforeAll(async () => {
    opened = await open();
    store = opened.store;
  });
  afterAll(() => opened?.stop?.());

  const signing = (overrides) => ({ origin: opened.origin, signedAt: Date.now(), lifetimeMs: 60_000, ...overrides });
  async function read(key, offset, length) {
    const kept = Buffer.concat(await collect(store.read(key, { offset, length })));
    const borrowed = [];
    for await (const piece of store.read(key, { offset, length }, "borrowed")) borrowed.push(Buffer.from(piece));
    expect(Buffer.concat(borrowed).equals(kept)).toBe(true);
    return kept;
  }
  const finish = async (upload) => store.completeUpload(upload, await store.listParts(upload));

  async function begin(key = `blobs/${randomUUID()}`) {
    return { key, uploadId: await store.createUpload(key) };
  }

  async function stored(parts, key) {
    const upload = await begin(key);
    for (const [at, bytes] of parts.entries()) await store.putPart(upload, at + 1, stream(bytes), bytes.length);
    await finish(upload);
    return upload;
  }

  test("joins parts that came in any order, and shows no object before that", async () => {
    const upload = await begin();
    await store.putPart(upload, 2, stream(SECOND), SECOND.length);
    await store.putPart(upload, 1, stream(FIRST.subarray(0, 10), FIRST.subarray(10)), FIRST.length);
    expect(await store.listParts(upload)).toMatchObject([
      { part: 1, size: FIRST.length },
      { part: 2, size: SECOND.length },
    ]);
    expect(await store.sizeOf(upload.key)).toBeUndefined();
    await finish(upload);
    expect(await store.sizeOf(upload.key)).toBe(FIRST.length + SECOND.length);
    expect((await read(upload.key, 1, FIRST.length - 1)).equals(FIRST.subarray(1))).toBe(true);
    expect(await read(upload.key, FIRST.length - 5, 10)).toEqual(
      Buffer.concat([FIRST.subarray(-5), SECOND.subarray(0, 5)]),
    );
  });

  test("takes the same bytes from several at once", async () => {
    const key = `blobs/${randomUUID()}`;
    await Promise.any([1, 2, 3].map(() => store.putBytes(key, SECOND)));
    await store.putBytes(key, SECOND);
    expect(await read(key, 0, SECOND.length)).toEqual(SECOND);
  });

  test("keeps one of two writes to a part, whole", async () => {
    const upload = await begin();
    for (const text of ["first", "later"]) await store.putPart(upload, 1, stream(Buffer.from(text)), 5);
    await finish(upload);
    // Which one is not promised: SeaweedFS lists both. A part is only ever sent again with the same bytes.
    expect(await store.sizeOf(upload.key)).toBe(5);
    expect(["first", "later"]).toContain(String(await read(upload.key, 0, 5)));
  });

  test("keeps no part whose body failed or fell short", async () => {
    const upload = await begin();
    async function* failing() {
      yield SECOND;
      throw new Error("the source went away");
    }
    await expect(store.putPart(upload, 1, failing(), 2000)).rejects.toThrow("the source went away");
    await expect(store.putPart(upload, 2, stream(SECOND), 2000)).rejects.toThrow("expected 2000 bytes");
    expect(await store.listParts(upload)).toEqual([]);
  });

  test("succeeds when a completion is repeated", async () => {
    const upload = await begin();
    await store.putPart(upload, 1, stream(SECOND), SECOND.length);
    const parts = await store.listParts(upload);
    await store.completeUpload(upload, parts);
    await store.completeUpload(upload, parts);
    expect(await read(upload.key, 0, SECOND.length)).toEqual(SECOND);
  });

  test("takes a part by a signed URL, which cannot change the object after completion", async () => {
    const upload = await begin();
    const url = await store.signPart(upload, 1, signing());
    expect((await fetch(url, { method: "PUT", body: "right" })).status).toBe(200);
    await finish(upload);
    expect((await fetch(url, { method: "PUT", body: "wrong" })).status).toBe(404);
    expect(String(await read(upload.key, 0, 5))).toBe("right");
  });

  test("serves any range by one signed URL", async () => {
    const { key } = await stored([FIRST, SECOND]);
    const url = await store.signRead(key, signing());
    const response = await fetch(url, { headers: { range: `bytes=${FIRST.length}-` } });
    const size = FIRST.length + SECOND.length;
    expect([response.status, response.headers.get("content-range")]).toEqual([
      206,
      `bytes ${FIRST.length}-${size - 1}/${size}`,
    ]);
    expect(Buffer.from(await response.arrayBuffer())).toEqual(SECOND);
    expect((await (await fetch(url)).arrayBuffer()).byteLength).toBe(size);
    expect((await fetch(url, { headers: { range: `bytes=${size + 1}-` } })).status).toBe(416);
  });

  test("refuses a URL that has expired, names another object, or is used to write", async () => {
    const [{ key }, other] = [await stored([SECOND]), await stored([SECOND])];
    const url = await store.signRead(key, signing());
    expect((await fetch(await store.signRead(key, signing({ signedAt: Date.now() - 120_000 })))).status).toBe(403);
    expect((await fetch(url.replace(key, other.key))).status).toBe(403);
    expect((await fetch(url, { method: "PUT", body: "x" })).status).toBe(403);
  });

  test("makes a part from a range of another object", async () => {
    const donor = await stored([FIRST, SECOND]);
    const upload = await begin();
    await store.copyPart(upload, 1, donor.key, { offset: FIRST.length, length: 100 });
    await finish(upload);
    expect(await read(upload.key, 0, 100)).toEqual(SECOND.subarray(0, 100));
  });

  test("says not_found for what is not there, and never gives fewer bytes than were asked for", async () => {
    const { key } = await stored([SECOND]);
    await expect(read(key, 990, 20)).rejects.toMatchObject({ code: "unavailable" });
    await store.delete(key);
    await store.delete(key);
    await expect(read(key, 0, 1)).rejects.toMatchObject({ code: "not_found" });
    expect(await store.sizeOf(key)).toBeUndefined();
  });

  test("aborts one upload, again too, and spares another to the same key", async () => {
    const first = await begin();
    const second = await begin(first.key);
    await store.abortUpload(first);
    await store.abortUpload(first);
    expect((await fetch(await store.signPart(first, 1, signing()), { method: "PUT", body: "x" })).status).toBe(404);
    await store.putPart(second, 1, stream(SECOND), SECOND.length);
  });

  test("aborts every upload to a key, and none to another", async () => {
    const first = await begin();
    const [second, bystander] = [await begin(first.key), await begin()];
    await store.abortUploads(first.key);
    for (const upload of [first, second]) {
      expect((await fetch(await store.signPart(upload, 1, signing()), { method: "PUT", body: "x" })).status).toBe(404);
    }
    await store.putPart(bystander, 1, stream(SECOND), SECOND.length);
  });

  test("lists its keys in order, from a given one, without unfinished uploads", async () => {
    for (const name of ["b", "a", "c"]) await stored([SECOND], `listed/${name}`);
    await store.putPart(await begin("listed/unfinished"), 1, stream(SECOND), SECOND.length);
    expect((await collect(store.list())).filter((key) => !key.startsWith("blobs/"))).toEqual([
      "listed/a",
      "listed/b",
      "listed/c",
    ]);
    expect(await collect(store.list("listed/a"))).toEqual(["listed/b", "listed/c"]);
  });
});

describe.runIf(has.minio)("over a narrow link", () => {
  test("a read gives its bytes as they come, so that a fill is seen to move", async () => {
    const link = await FaultProxy.start(inject("shared").minio);
    onTestFinished(() => link.stop());
    const [{ store }, bytes] = [await s3(link.url), seeded(3, 200_000)];
    await store.putObject("slow", stream(bytes), bytes.length);
    link.rule = () => ({ bytesPerSecond: 200_000 });
    const pieces = await collect(store.read("slow", { offset: 0, length: bytes.length }));
    expect(pieces.length).toBeGreaterThan(1);
    expect(Buffer.concat(pieces).equals(bytes)).toBe(true);
  });
});
