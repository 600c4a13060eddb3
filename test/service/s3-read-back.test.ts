// What the S3 API gives back of what came with an object.

import { createHash } from "node:crypto";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });
const PARTS = [seeded("part", 5 * MIB), Buffer.from("end")];
const WHOLE = Buffer.concat(PARTS);

let [s3, s3With] = [];
beforeAll(async () => {
  ({ s3, s3With } = await s3Access(service));
  await service.client.createVolume({ kind: "global", name: "other" });
});

const newObject = (Bucket = "global") => ({ Bucket, Key: fresh("object") });
const checksumIn = (reply) =>
  Object.fromEntries(Object.entries(reply).filter(([name, value]) => name.startsWith("Checksum") && value));
const keptWith = async (object) => checksumIn(await s3.headObject({ ...object, ChecksumMode: "ENABLED" }));

/** The SDK takes the checksum, and the service only repeats it. */
async function checksumOf(Body, ChecksumAlgorithm) {
  return (await s3.putObject({ ...newObject(), Body, ChecksumAlgorithm }))[`Checksum${ChecksumAlgorithm}`];
}

/** A client behind a proxy, whose `rule` the test sets. */
async function proxied() {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  return { proxy, client: s3With({ endpoint: proxy.url }) };
}

test.each(["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"])(
  "an SDK verifies a download by the %s that it sent",
  async (ChecksumAlgorithm) => {
    const [object, empty] = [newObject(), newObject()];
    const sent = checksumIn(await s3.putObject({ ...object, Body: "content", ChecksumAlgorithm }));
    expect(sent).toEqual({ [`Checksum${ChecksumAlgorithm}`]: expect.any(String), ChecksumType: "FULL_OBJECT" });
    expect(await keptWith(object)).toEqual(sent);
    expect(checksumIn(await s3.headObject(object))).toEqual({});
    const ranged = await s3.getObject({ ...object, Range: "bytes=1-2", ChecksumMode: "ENABLED" });
    expect([checksumIn(ranged), String(await bytesOf(ranged))]).toEqual([{}, "on"]);
    const ofNothing = checksumIn(await s3.putObject({ ...empty, Body: Buffer.alloc(0), ChecksumAlgorithm }));
    expect(await keptWith(empty)).toEqual(ofNothing);

    const { proxy, client } = await proxied();
    expect(String(await bytesOf(client.getObject(object)))).toBe("content");
    proxy.rule = () => ({ flipAt: 3 });
    await expect(bytesOf(client.getObject(object))).rejects.toThrow("Checksum mismatch");
  },
);

test.each([
  ["CRC32", undefined, "COMPOSITE"],
  ["CRC32C", "FULL_OBJECT", "FULL_OBJECT"],
  ["CRC64NVME", undefined, "FULL_OBJECT"],
  ["SHA256", undefined, "COMPOSITE"],
])(
  "an upload in parts with %s (type asked: %s) keeps a %s checksum",
  async (ChecksumAlgorithm, asked, ChecksumType) => {
    const [object, source, field] = [newObject(), newObject(), `Checksum${ChecksumAlgorithm}`];
    await s3.putObject({ ...source, Body: PARTS[1] });
    const begun = await s3.createMultipartUpload({ ...object, ChecksumAlgorithm, ChecksumType: asked });
    expect(begun).toMatchObject({ ChecksumAlgorithm, ChecksumType });
    const upload = { ...object, UploadId: begun.UploadId };
    const Parts = [
      await s3.uploadPart({ ...upload, PartNumber: 1, Body: PARTS[0], ChecksumAlgorithm }),
      (await s3.uploadPartCopy({ ...upload, PartNumber: 2, CopySource: `global/${source.Key}` })).CopyPartResult,
    ].map((part, at) => ({ PartNumber: at + 1, ETag: part.ETag, [field]: part[field] }));
    expect(Parts[1][field]).toBe(await checksumOf(PARTS[1], ChecksumAlgorithm));
    expect(await s3.listParts(upload)).toMatchObject({ ChecksumAlgorithm, ChecksumType, Parts });

    const sums = Buffer.concat(Parts.map((part) => Buffer.from(part[field], "base64")));
    const full = await checksumOf(WHOLE, ChecksumAlgorithm);
    const value = ChecksumType === "COMPOSITE" ? `${await checksumOf(sums, ChecksumAlgorithm)}-2` : full;
    const expected = { [field]: value, ChecksumType };
    expect(checksumIn(await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } }))).toEqual(expected);
    expect(await keptWith(object)).toEqual(expected);
    expect((await bytesOf(s3.getObject(object))).equals(WHOLE)).toBe(true);
    // A copy whose bytes move has one part.
    const copy = newObject("other");
    await s3.copyObject({ ...copy, CopySource: `global/${object.Key}` });
    expect(await keptWith(copy)).toEqual({ [field]: full, ChecksumType: "FULL_OBJECT" });
  },
);

test("parts with an SDK's default checksum make the whole object's, and a type that S3 lacks is refused", async () => {
  const object = newObject();
  const upload = { ...object, UploadId: (await s3.createMultipartUpload(object)).UploadId };
  const Parts = [];
  for (const [at, Body] of PARTS.entries())
    Parts.push({ PartNumber: at + 1, ETag: (await s3.uploadPart({ ...upload, PartNumber: at + 1, Body })).ETag });
  await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } });
  expect(await keptWith(object)).toEqual({
    ChecksumCRC32: await checksumOf(WHOLE, "CRC32"),
    ChecksumType: "FULL_OBJECT",
  });
  await expect(
    s3.createMultipartUpload({ ...object, ChecksumAlgorithm: "SHA256", ChecksumType: "FULL_OBJECT" }),
  ).rejects.toMatchObject({ name: "InvalidRequest" });
});

test("a checksum follows a copy and a rename, and never outlives its content", async () => {
  const [object, copy, other, renamed] = [newObject(), newObject(), newObject(), newObject()];
  const sent = checksumIn(await s3.putObject({ ...object, Body: "content" }));
  const CopySource = `global/${object.Key}`;
  const { CopyObjectResult } = await s3.copyObject({ ...copy, CopySource, MetadataDirective: "REPLACE" });
  await service.client.move(`vol://global/${copy.Key}`, `vol://global/${renamed.Key}`);
  expect([checksumIn(CopyObjectResult), await keptWith(renamed)]).toEqual([sent, sent]);
  await s3.copyObject({ ...other, CopySource, ChecksumAlgorithm: "SHA256" });
  const ChecksumSHA256 = createHash("sha256").update("content").digest("base64");
  expect(await keptWith(other)).toEqual({ ChecksumSHA256, ChecksumType: "FULL_OBJECT" });

  await service.client.copy(`${folderWith({ a: "new" })}/a`, `vol://global/${object.Key}`);
  await s3With({ requestChecksumCalculation: "WHEN_REQUIRED" }).putObject({ ...other, Body: "new" });
  expect([await keptWith(object), await keptWith(other)]).toEqual([{}, {}]);
});

test("Expires is kept, copied, and overridden by a request", async () => {
  const [object, copy] = [newObject(), newObject("other")];
  const [Expires, ResponseExpires] = [new Date("2031-02-03T04:05:06Z"), new Date("2032-01-01T00:00:00Z")];
  await s3.putObject({ ...object, Body: Buffer.alloc(0), Expires });
  await s3.copyObject({ ...copy, CopySource: `global/${object.Key}` });
  expect((await s3.headObject(copy)).ExpiresString).toBe(Expires.toUTCString());
  expect((await s3.headObject({ ...object, ResponseExpires })).ExpiresString).toBe(ResponseExpires.toUTCString());
});

test("replies forbid a proxy to compress them, and an object's own Cache-Control is still read back", async () => {
  const [plain, own] = [newObject(), newObject()];
  const { proxy, client } = await proxied();
  const seen = [];
  proxy.rule = ({ headers }) => {
    headers["accept-encoding"] = "gzip, br";
    return { editHeaders: (reply) => seen.push(reply["cache-control"]) };
  };
  await client.putObject({ ...plain, Body: "text" });
  await bytesOf(client.getObject(plain));
  await client.listObjectsV2({ Bucket: "global" });
  await expect(client.getObject(newObject())).rejects.toMatchObject({ name: "NoSuchKey" });
  expect(seen).toEqual(Array(4).fill("no-transform"));

  await s3.putObject({ ...own, Body: Buffer.alloc(0), CacheControl: "max-age=1" });
  const replies = [await client.getObject(own), await client.headObject(own), await s3.getObject(own)];
  expect(replies.map(({ CacheControl }) => CacheControl)).toEqual([
    "max-age=1, no-transform",
    "max-age=1",
    "max-age=1",
  ]);
});
