import { sql } from "drizzle-orm";
import { expect, inject, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { usersBucket } from "../support/buckets.ts";
import { folderWith, fresh } from "../support/files.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });

async function writerTo(kind) {
  const theirs = kind === "external" ? await usersBucket(inject("shared").minio, { seed: "seed" }) : undefined;
  const { name: Bucket } = await service.client.createVolume({ kind, ...theirs?.request, name: fresh("counted") });
  const { s3, key, accessKeyId } = await s3Access(service);
  const mine = sql`key_id = ${accessKeyId}`;
  // Straight from the table, which is all that a killed process leaves.
  const counted = async (action) =>
    sum(
      await service.rows(sql`select details from audit_log where ${mine} and action = ${action}`),
      ({ details }) => details.files,
    );
  return { Bucket, s3, theirs, mine, counted, client: service.clientWith(key) };
}

async function whileLogRefuses(work) {
  await service.rows(sql`alter table audit_log add constraint refuses check (action not like 'files.%') not valid`);
  await work().finally(() => service.rows(sql`alter table audit_log drop constraint refuses`));
}

test.each(["global", "external"])("on a volume that is %s, no change is acknowledged uncounted", async (kind) => {
  const { Bucket, s3, client, counted } = await writerTo(kind);
  const [full, empty] = [folderWith({ full: "full" }), folderWith({ empty: "" })];
  const writes = [
    () => s3.putObject({ Bucket, Key: "put", Body: "put" }),
    () => s3.copyObject({ Bucket, Key: "copied", CopySource: `${Bucket}/put` }),
    async () => {
      const upload = { Bucket, Key: "parts", ...(await s3.createMultipartUpload({ Bucket, Key: "parts" })) };
      const { ETag } = await s3.uploadPart({ ...upload, PartNumber: 1, Body: "part" });
      await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts: [{ PartNumber: 1, ETag }] } });
    },
  ];
  for (const [before, write] of writes.entries()) {
    await whileLogRefuses(() => expect(write()).rejects.toMatchObject({ name: "InternalError" }));
    await write();
    expect(await counted("files.write")).toBe(before + 1);
  }
  for (const folder of [full, empty, full]) await client.copy(folder, `vol://${Bucket}`, { recursive: true });
  expect(await counted("files.write")).toBe(writes.length + 2);

  const remove = () => s3.deleteObject({ Bucket, Key: "put" });
  await whileLogRefuses(() => expect(remove()).rejects.toMatchObject({ name: "InternalError" }));
  await remove();
  expect(await counted("files.delete")).toBe(1);
});

test("writers to a user's bucket do not wait for one that holds the entry", async () => {
  const { Bucket, s3, mine, counted } = await writerTo("external");
  const put = (n) => s3.putObject({ Bucket, Key: `${n}`, Body: `${n}` });
  await put(0);
  await service.ctx.db.transaction(async (tx) => {
    await tx.execute(sql`select from audit_log where ${mine} for update`);
    await put(1);
  });
  await Promise.all(range(2, 20).map(put));
  expect(await counted("files.write")).toBe(20);
});

test("what a user's bucket refuses is not recorded", async () => {
  const { Bucket, s3, client, theirs, mine } = await writerTo("external");
  theirs.proxy.rule = ({ method }) => (/PUT|DELETE/.test(method) ? { status: 403 } : undefined);
  await expect(client.copy(folderWith({ empty: "" }), `vol://${Bucket}`, { recursive: true })).rejects.toThrow(
    /denied/,
  );
  await expect(s3.deleteObject({ Bucket, Key: "seed" })).rejects.toThrow(/denied/);
  expect(await service.rows(sql`select from audit_log where ${mine}`)).toEqual([]);
});
