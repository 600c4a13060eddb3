import { and, eq, inArray, isNotNull, type SQL, sql } from "drizzle-orm";
import type { PgUpdateSetSource } from "drizzle-orm/pg-core";
import { CHUNK_BYTES, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { ACTIVE_STATES, type BlobRow, blobs, type CopyRow, copies } from "../../../schema/blobs.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, type Transaction } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { addCopyRecord } from "../records/outbox.ts";
import { discardCopies } from "./states.ts";

/** A copy with what it holds and where it is. */
export interface Placed {
  copy: CopyRow;
  blob: BlobRow;
  volume: VolumeRow;
}

export const OBJECT_FOLDER = "blobs/";

export function objectKey(copyId: string): string {
  return OBJECT_FOLDER + copyId;
}

export function findCopies(db: Database, where: SQL | undefined): Promise<Placed[]> {
  return db
    .select({ copy: copies, blob: blobs, volume: volumes })
    .from(copies)
    .innerJoin(blobs, eq(blobs.id, copies.blobId))
    .innerJoin(volumes, eq(volumes.id, copies.volumeId))
    .where(where);
}

/** The copies of these blobs that are on a volume or on their way there. */
export function activeCopies(db: Database, volumeId: string, blobIds: string[]): Promise<Placed[]> {
  return findCopies(
    db,
    and(eq(copies.volumeId, volumeId), inArray(copies.blobId, blobIds), sql`${copies.state} in ${ACTIVE_STATES}`),
  );
}

/**
 * Invariant 5: whoever comes to rely on a blob's copies (`keep`) and whoever changes them (`change`) meet here.
 * `ids` is a list or a subquery. What was read before the lock must be read again after it.
 */
export async function lockBlobs(tx: Transaction, ids: string[] | SQL, purpose: "keep" | "change"): Promise<void> {
  const wanted = Array.isArray(ids) ? sql`id = any(${arrayOf(ids, "uuid")})` : sql`id in (${ids})`;
  const strength = sql.raw(purpose === "keep" ? "share" : "no key update");
  await tx.execute(sql`select count(*) from (select from blobs where ${wanted} order by id for ${strength}) locked`);
}

/** Hands copies whose parts are all in the store to the job that checks them. */
export async function submitForCheck(tx: Transaction, volume: VolumeRow, copyIds: string[]): Promise<void> {
  const submitted = await tx
    .update(copies)
    .set({ state: "checking", writtenBytes: copies.size })
    .where(and(inArray(copies.id, copyIds), eq(copies.state, "writing")))
    .returning({ copyId: copies.id });
  await enqueue(
    tx,
    submitted.map((subject) => newJob("verify", subject, volume)),
  );
}

/** The columns of a copy that has just been read in full and found right. */
export function nowReady(): PgUpdateSetSource<typeof copies> {
  return { state: "ready", uploadId: null, problem: null, checkedSums: Buffer.alloc(0), checkedAt: sql`now()` };
}

/** Invariant 2: only a job that has read the whole copy back calls this. */
export async function markReady(
  ctx: Context,
  tx: Transaction,
  { copy, blob }: Placed,
  blockSums: Buffer,
): Promise<void> {
  await lockBlobs(tx, [blob.id], "change");
  const marked = await tx
    .update(copies)
    .set(nowReady())
    .where(and(eq(copies.id, copy.id), eq(copies.state, "checking")))
    .returning({ id: copies.id });
  if (marked.length === 0) return;
  if (blob.blockSums.length > 0) return replaceDamaged(ctx, tx, copy);
  await tx.update(blobs).set({ blockSums }).where(eq(blobs.id, blob.id));
  await indexChunks(tx, blob.id);
}

/** Lets later uploads find the chunks of a blob that has several. */
export async function indexChunks(tx: Transaction, blobId: string): Promise<void> {
  const width = sql.raw(String(SHA256_BYTES));
  await tx.execute(sql`
    insert into chunks (blob_id, position, sha256)
    select id, n, substring(chunk_sums from n * ${width} + 1 for ${width})
    from blobs, generate_series(0, length(chunk_sums) / ${width} - 1) n
    where id = ${blobId} and size > ${CHUNK_BYTES}
    on conflict do nothing`);
}

export function isDamagedOn(volumeId: string, blobId: string): SQL | undefined {
  return and(eq(copies.blobId, blobId), eq(copies.volumeId, volumeId), eq(copies.state, "damaged"));
}

/** Discards the damaged copies that a ready one takes the place of. Needs the blob's lock. */
export async function replaceDamaged(ctx: Context, tx: Transaction, ready: CopyRow): Promise<void> {
  const isDamaged = isDamagedOn(ready.volumeId, ready.blobId);
  if ((await tx.$count(copies, isDamaged)) === 0) return;
  await discardCopies(ctx, tx, isDamaged);
  // Other copies may have been kept only to restore it from.
  await tx.update(blobs).set({ mayBeLoose: true }).where(eq(blobs.id, ready.blobId));
  await addCopyRecord(ctx, tx, ready);
}

export function readyCopies(db: Database, blobId: string): Promise<Placed[]> {
  return findCopies(db, and(eq(copies.blobId, blobId), eq(copies.state, "ready")));
}

/** How many recent copies of the blob on the volume turned out bad. */
export function badCopyCount(db: Database, volumeId: string, blobId: string): Promise<number> {
  return db.$count(copies, and(eq(copies.blobId, blobId), eq(copies.volumeId, volumeId), isNotNull(copies.problem)));
}
