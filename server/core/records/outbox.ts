// A record begins as a row in `records`, added in the transaction of its change. So every change has one, and a change
// that is rolled back has none. `writing.ts` then puts it in the global store.

import { randomBytes } from "node:crypto";
import { and, eq, type SQL, sql } from "drizzle-orm";
import {
  type ModelRecord,
  RECORD_FORMAT,
  type RecordedPublish,
  STATE_FORMAT,
  StateRecord,
  type StoredRecord,
} from "../../../protocol/records.ts";
import { accounts } from "../../../schema/accounts.ts";
import { blobs, type CopyRow } from "../../../schema/blobs.ts";
import { type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
import { type RecordRow, records } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, inBase64, only, type Transaction } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";

/** The request that made a record writes it. The job leaves it this long to do so. */
const HEAD_START_MS = 2000;

/** The setting that tells this installation's records from those of another that has used the same store. */
export const INSTALLATION_ID = "installation_id";

/** Later than every record before it, even if the database's clock has been set back. */
const NEXT_MICROSECOND = sql`greatest(
  (extract(epoch from clock_timestamp()) * 1000000)::bigint, (select left(max(name), 16)::bigint + 1 from records))`;

/** Every record names its account, and a home volume, which `isHome` selects. */
async function addRecord(
  ctx: Context,
  tx: Transaction,
  isHome: SQL,
  bodyAt: (place: Pick<StoredRecord, "account" | "home">) => StoredRecord,
  manifest?: RecordRow["manifest"],
): Promise<void> {
  const { id, name, kind, store, size, bucket } = volumes;
  const homes = await tx
    .select({ accountId: accounts.id, account: accounts.name, home: { id, name, kind, store, size, bucket } })
    .from(volumes)
    .innerJoin(accounts, eq(accounts.id, volumes.accountId))
    .where(isHome);
  const { accountId, ...place } = only(homes);
  const ending = `${randomBytes(4).toString("hex")}.json`;
  const newName = sql`concat_ws('-', ${NEXT_MICROSECOND}, (select value from settings where name = ${INSTALLATION_ID}), ${ending}::text)`;
  const values = { name: newName, accountId, body: bodyAt(place), manifest };
  const subject = only(await tx.insert(records).values(values).returning({ name: records.name }));
  const job = newJob("record", subject, { accountId, store: ctx.configuration.globalStore });
  await enqueue(tx, [{ ...job, dueAt: fromNow(HEAD_START_MS) }]);
}

/** Adds a record with these fields of a `StateRecord`. They go by way of JSON, which makes text of their times. */
export function addStateRecord(ctx: Context, tx: Transaction, accountId: string, fields: object): Promise<void> {
  const body = { format: STATE_FORMAT, kind: "state", ...JSON.parse(JSON.stringify(fields)) };
  const isDefaultHome = sql`${volumes.accountId} = ${accountId} and ${volumes.name} = 'global' and ${volumes.deletedAt} is null`;
  return addRecord(ctx, tx, isDefaultHome, (place) => StateRecord.parse({ ...body, ...place }));
}

/** What a change has touched, by name and by id. */
export interface Touched {
  versions?: string[];
  tags?: string[];
  /** Its manifest is recorded too. */
  published?: VersionRow;
  publish?: RecordedPublish;
  renamedFrom?: string;
}

/** Records a model's settings, and the state of what a change has touched. Needs the account's lock, which orders them. */
export async function addModelRecord(
  ctx: Context,
  tx: Transaction,
  { id }: ModelRow,
  touched: Touched = {},
): Promise<void> {
  const { published } = touched;
  const model = only(await tx.select().from(models).where(eq(models.id, id)));
  const hashes = arrayOf([...(touched.versions ?? []), ...(published ? [published.hash] : [])], "text");
  const found = await tx.select().from(versions).where(sql`model_id = ${id} and hash = any(${hashes})`);
  const tagged = await tx
    .select({ tag: tags.name, version: versions.hash, movedAt: tags.movedAt })
    .from(tags)
    .innerJoin(versions, eq(versions.id, tags.versionId))
    .where(and(eq(tags.modelId, id), sql`${tags.name} = any(${arrayOf(touched.tags ?? [], "text")})`));
  const byName = new Map(tagged.map((each) => [each.tag, { ...each, movedAt: each.movedAt.toISOString() }]));
  const body: Omit<ModelRecord, "account" | "home"> = {
    format: RECORD_FORMAT,
    kind: "model",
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
    renamedFrom: touched.renamedFrom,
    formerNames: model.formerNames.length > 0 ? model.formerNames : undefined,
  };
  const manifest = published && { versionId: published.id, after: "" };
  await addRecord(ctx, tx, eq(volumes.id, model.homeId), (place) => ({ ...body, ...place }), manifest);
}

/** Records a home copy that has taken a damaged one's place, if any version has its blob. Needs the blob's lock. */
export async function addCopyRecord(ctx: Context, tx: Transaction, { id, object, ...copy }: CopyRow): Promise<void> {
  const isInVersion = sql`id = ${copy.blobId} and exists (select from version_files where blob_id = blobs.id)`;
  const [blob] = await tx.select({ digest: blobs.digest }).from(blobs).where(isInVersion);
  if (!blob?.digest) return;
  const body = { format: RECORD_FORMAT, kind: "copy", digest: blob.digest, copy: { id, object } } as const;
  await addRecord(ctx, tx, eq(volumes.id, copy.volumeId), (place) => ({ ...body, ...place }));
}

/** A page takes no further file once it holds this much, so that the edge runtime can make it. */
export const PAGE_BYTES = 2 * 2 ** 20;

/** About the bytes that the blob `b` takes in a page. */
export const CONTENT_WEIGHT = sql`(length(b.chunk_sums) + length(b.block_sums)
  + coalesce((select octet_length(tensors) from weight_indexes where blob_id = b.id), 0))`;

/** What a record says of the blob `b`, for a version's manifest and a volume's files alike. */
export function contentColumns(homeId: SQL): SQL {
  return sql`
    b.size::float8, b.digest, b.sha256,
    ${inBase64("b.chunk_sums")} as "chunkSums", ${inBase64("b.block_sums")} as "blockSums",
    (select coalesce(json_agg(json_build_object('id', c.id, 'object', c.object) order by c.state desc, c.id), '[]') from copies c
      where c.blob_id = b.id and c.role = 'home' and c.state in ('ready', 'damaged') and c.volume_id = ${homeId}) as copies,
    (select json_build_object('summary', summary, 'tensors', tensors) from weight_indexes where blob_id = b.id) as weights`;
}
