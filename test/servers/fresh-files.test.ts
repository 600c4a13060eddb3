// Files that came through the S3 API, in a service that runs no job to sum them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { fresh, MIB, scratch, seeded } from "../support/files.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ jobs: false });
const Bucket = "global";

async function written(s3, sizes) {
  const [Key, parts] = [fresh("fresh"), sizes.map((size) => seeded(fresh("part"), size))];
  if (parts.length === 1) await s3.putObject({ Bucket, Key, Body: parts[0] });
  else {
    const upload = { Bucket, Key, UploadId: (await s3.createMultipartUpload({ Bucket, Key })).UploadId };
    const Parts = await Promise.all(
      parts.map(async (Body, at) => {
        const PartNumber = 2 * at + 1;
        return { PartNumber, ETag: (await s3.uploadPart({ ...upload, PartNumber, Body })).ETag };
      }),
    );
    await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } });
  }
  return { Key, content: Buffer.concat(parts) };
}

/** The store gives one byte of every object wrongly, to whoever reads it. */
function spoil(byte) {
  service.proxies.global.rule = ({ method, path, first }) =>
    method === "GET" && path.includes("/blobs/") ? { flipAt: byte - (first || 0) } : undefined;
}

test.each([
  ["one request", [2 * MIB + 5]],
  ["parts of whole blocks", [5 * MIB, MIB + 1]],
  ["parts of odd sizes", [5 * MIB + 3, 5 * MIB + 70_001, 9]],
])("a file sent in %s is readable at once, and no wrong byte of it is served", async (_, sizes) => {
  const { s3 } = await s3Access(service);
  const { Key, content } = await written(s3, sizes);
  const { name: other } = await service.client.createVolume({ kind: "global", name: fresh("other") });
  const [place, CopySource, bad] = [`vol://${Bucket}/${Key}`, `${Bucket}/${Key}`, content.length - MIB];
  const saved = async (location) => service.client.copy(place, location).then(() => readFileSync(location));
  const linked = async () => {
    const response = await fetch((await service.client.link(place)).url);
    return response.ok ? Buffer.from(await response.arrayBuffer()) : Promise.reject(new Error(response.statusText));
  };
  const ranged = (first, last) => bytesOf(s3.getObject({ Bucket, Key, Range: `bytes=${first}-${last}` }));
  const copy = { Bucket: other, Key, CopySource };
  const upload = { ...copy, PartNumber: 1, UploadId: (await s3.createMultipartUpload(copy)).UploadId };
  const reads = [
    () => bytesOf(s3.getObject({ Bucket, Key })),
    () => saved(join(scratch(), "saved")),
    linked,
    () => s3.copyObject(copy).then(() => bytesOf(s3.getObject(copy))),
  ];
  for (const read of reads) expect((await read()).equals(content)).toBe(true);
  const across = [sizes[0] - 2, Math.min(sizes[0] + 2, content.length - 1)];
  expect(await ranged(...across)).toEqual(content.subarray(across[0], across[1] + 1));

  spoil(bad);
  for (const read of [...reads, () => ranged(bad, bad), () => s3.uploadPartCopy(upload)])
    await expect(read().then(() => "served")).rejects.toThrow();
  expect(await ranged(0, 9)).toEqual(content.subarray(0, 10));
  await s3.abortMultipartUpload(upload);
});

test("a file that release 0.1 left unsummed is read through before any of it is served", async () => {
  const { s3 } = await s3Access(service);
  const { Key, content } = await written(s3, [2 * MIB]);
  await service.rows(sql`update blobs set arrival_sums = null`);
  const start = () => bytesOf(s3.getObject({ Bucket, Key, Range: "bytes=0-9" }));
  spoil(5);
  await expect(start()).rejects.toThrow(/bytes that were sent/);
  service.proxies.global.reset();
  expect(await start()).toEqual(content.subarray(0, 10));
});
