import { sql } from "drizzle-orm";
import { expect, inject, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { afterLoss, original } from "../support/losses.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";

test("Expires goes to a user's bucket, and comes back from a recovery with the checksums", async () => {
  const before = await original({ regions: [], policy: { allow_private_buckets: true } });
  await before.client.createVolume({ ...(await usersBucket(inject("shared").minio, {})).request, name: "mine" });
  const { s3, s3With } = await s3Access(before);
  const Expires = new Date("2031-02-03T04:05:06Z");
  const expected = [];
  for (const Bucket of ["global", "mine"]) {
    const [whole, parts] = ["whole", "parts"].map((Key) => ({ Bucket, Key }));
    const { ChecksumCRC32 } = await s3.putObject({ ...whole, Body: "whole", Expires });
    const { UploadId } = await s3.createMultipartUpload({ ...parts, Expires, ChecksumAlgorithm: "SHA256" });
    const { ETag } = await s3.uploadPart({ ...parts, UploadId, PartNumber: 1, Body: "part" });
    const MultipartUpload = { Parts: [{ PartNumber: 1, ETag }] };
    const { ChecksumSHA256 } = await s3.completeMultipartUpload({ ...parts, UploadId, MultipartUpload });
    expect([ChecksumCRC32, ChecksumSHA256]).toEqual([expect.any(String), expect.stringMatching(/=-1$/)]);
    const hasRows = Bucket === "global";
    expected.push([whole, hasRows && { ChecksumCRC32 }], [parts, hasRows && { ChecksumSHA256 }]);
  }
  const due = sql`select from jobs where kind = 'record' union all select from unrecorded`;
  await until("all is recorded", async () => (await before.rows(due)).length === 0);

  const loss = await afterLoss(before);
  expect(await loss.recover()).toMatchObject({ ok: true });
  await loss.start();
  for (const [object, checksum] of expected) {
    const head = await s3With({}).headObject({ ...object, ChecksumMode: "ENABLED" });
    expect(head).toMatchObject({ ExpiresString: Expires.toUTCString(), ...checksum });
  }
});
