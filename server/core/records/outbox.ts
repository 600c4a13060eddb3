// A record begins as a row, in the transaction of its change, so no change is without one and none is of a change undone.

import { randomBytes } from "node:crypto";
import { and, eq, sql } from "drizzle-orm";
import {
  RECORD_FORMAT,
  type RecordedPublish,
  type RecordedVolume,
  type StoredRecord,
} from "../../../protocol/records.ts";
import { accounts } from "../../../schema/accounts.ts";
import type { CopyRow } from "../../../schema/blobs.ts";
import { blobs } from "../../../schema/blobs.ts";
import { jobs } from "../../../schema/jobs.ts";
import { type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
import { type RecordRow, records } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, only, type Transaction } from "../database.ts";
import { newJob } from "../jobs/queue.ts";

/** The request that made a record writes it. The job leaves it this long to do so. */
const HEAD_START_MS = 2000;

/** The setting that tells this installation's records from those of another that has used the same store. */
export const INSTALLATION_ID = "installation_id";

/** Later than every record before it, even if the database's clock has been set back. */
const NEXT_MICROSECOND = sql`greatest(
  (extract(epoch from clock_timestamp()) * 1000000)::bigint, (select left(max(name), 16)::bigint + 1 from records))`;

export async function addRecord(
  ctx: Context,
  tx: Transaction,
  accountId: string,
  body: StoredRecord,
  manifest?: RecordRow["manifest"],
): Promise<void> {
  const made = sql`concat_ws('-', ${NEXT_MICROSECOND}, (select value from settings where name = ${INSTALLATION_ID}), ${`${randomBytes(4).toString("hex")}.json`}::text)`;
  const { name } = only(
    await tx.insert(records).values({ name: made, accountId, body, manifest }).returning({ name: records.name }),
  );
  const job = newJob("record", { name }, { accountId, store: ctx.configuration.globalStore });
  await tx.insert(jobs).values({ ...job, dueAt: fromNow(HEAD_START_MS) });
}

export async function placeOf(tx: Transaction, volumeId: string): Promise<{ account: string; home: RecordedVolume }> {
  const { id, name, kind, store, size, bucket } = volumes;
  return only(
    await tx
      .select({ account: accounts.name, home: { id, name, kind, store, size, bucket } })
      .from(volumes)
      .innerJoin(accounts, eq(accounts.id, volumes.accountId))
      .where(eq(volumes.id, volumeId)),
  );
}

/** What a change has touched, by name and by id. */
export interface Touched {
  versions?: string[];
  tags?: string[];
  /** Its manifest is recorded too. */
  published?: VersionRow;
  publish?: RecordedPublish;
}

/** Notes a model's settings, and the state of what a change has touched. Needs the account's lock, which orders them. */
export async function addModelRecord(
  ctx: Context,
  tx: Transaction,
  { id }: ModelRow,
  touched: Touched = {},
): Promise<void> {
  const { published } = touched;
  const model = only(await tx.select().from(models).where(eq(models.id, id)));
  const hashes = arrayOf([...(touched.versions ?? []), ...(published ? [published.hash] : [])], "text");
  const found = await tx
    .select()
    .from(versions)
    .where(and(eq(versions.modelId, id), sql`hash = any(${hashes})`));
  const tagged = await tx
    .select({ tag: tags.name, version: versions.hash, movedAt: tags.movedAt })
    .from(tags)
    .innerJoin(versions, eq(versions.id, tags.versionId))
    .where(and(eq(tags.modelId, id), sql`${tags.name} = any(${arrayOf(touched.tags ?? [], "text")})`));
  const byName = new Map(tagged.map((each) => [each.tag, { ...each, movedAt: each.movedAt.toISOString() }]));
  const body: StoredRecord = {
    format: RECORD_FORMAT,
    kind: "model",
    ...(await placeOf(tx, model.homeId)),
    model: model.name,
    retention: model.retention,
    isProtected: model.isProtected,
    versions: found.map(({ hash, labels, createdAt, deleteAt, deletedTags }) => ({
      version: hash,
      labels,
      createdAt: createdAt.toISOString(),
      deleteAt: deleteAt?.toISOString() ?? null,
      deletedTags,
    })),
    tags: (touched.tags ?? []).map((tag) => byName.get(tag) ?? { tag, version: null, movedAt: null }),
    manifest: published && { version: published.hash, pages: [] },
    publish: touched.publish,
  };
  await addRecord(ctx, tx, model.accountId, body, published && { versionId: published.id, after: "" });
}

/** Notes a home copy that has taken a damaged one's place, if any version has its blob. Needs the blob's lock. */
export async function addCopyRecord(
  ctx: Context,
  tx: Transaction,
  { id, object, blobId, volumeId }: CopyRow,
): Promise<void> {
  const [blob] = await tx
    .select()
    .from(blobs)
    .where(and(eq(blobs.id, blobId), sql`exists (select from version_files where blob_id = blobs.id)`));
  if (!blob?.digest) return;
  const place = await placeOf(tx, volumeId);
  await addRecord(ctx, tx, blob.accountId, {
    format: RECORD_FORMAT,
    kind: "copy",
    ...place,
    digest: blob.digest,
    copy: { id, object },
  });
}
