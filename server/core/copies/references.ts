// The first half of invariant 4: rows drop their references to blobs, and copies that nothing references leave service.
// In a subquery, `offset 0` has Postgres look each blob up, where it might choose to read the whole table once.

import { and, eq, inArray, isNull, type SQL, sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import type { Amount } from "../../../protocol/wire/upkeep.ts";
import { blobs, type CopyRow, copies, IS_CODED, IS_COMPACT, IS_DELTA, IS_PLAIN } from "../../../schema/blobs.ts";
import { compileCaches } from "../../../schema/compile-caches.ts";
import { releaseFiles, releases, releaseVersions } from "../../../schema/endpoints.ts";
import { uploadFiles, uploads } from "../../../schema/uploads.ts";
import { lockBlobs, markForCollection } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { type Database, isAnyOf, rows, type Transaction } from "../database.ts";
import { HAS_CODABLE_SIZE, IS_FORM_WANTED } from "./compact-demand.ts";
import { IS_DELTA_WANTED } from "./delta-demand.ts";
import { deleteCopyRows, discardCopies, updateCopies } from "./states.ts";

export const BLOBS_AT_ONCE = 1000;
/** Uploads, releases or versions that end in one transaction. Each may have a hundred thousand files. */
export const OWNERS_AT_ONCE = 5;
export const UPLOAD_IDLE_MS = 24 * 3600_000;

/** True of a row in `copies` that a file needs: a home copy on its own volume, and a version's replica anywhere. */
const IS_NEEDED = sql`(
  exists (
    select from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
    where f.blob_id = copies.blob_id and (copies.role = 'replica' or m.home_id = copies.volume_id) offset 0)
  or exists (
    select from (select upload_id from upload_files where blob_id = copies.blob_id offset 0) f join uploads p on p.id = f.upload_id
    where (copies.role = 'replica' and p.kind in ('publish', 'snapshot', 'import') or copies.volume_id in (p.home_id, p.source_id)) offset 0)
  or exists (select from compile_caches where blob_id = copies.blob_id offset 0)
  or exists (select from volume_files f where f.blob_id = copies.blob_id and f.volume_id = copies.volume_id offset 0))`;

const IS_HELD = sql`(case when ${IS_COMPACT} then ${IS_FORM_WANTED} when ${IS_DELTA} then ${IS_DELTA_WANTED} else ${IS_NEEDED} end)`;

const IS_ON_NETWORK = sql`(select kind from volumes where id = copies.volume_id) = 'network'`;

/** True of a good copy that a damaged one, which a file needs, could be restored from. */
const IS_FOR_RESTORING = sql`(copies.state = 'ready' and ${IS_PLAIN} and exists (
  select from (select copies.blob_id) good, lateral (
    select from copies where blob_id = good.blob_id and state = 'damaged' and ${IS_NEEDED}) damaged offset 0))`;

/** True of a copy on a volume that serves its blob to an endpoint. */
const IS_SERVED = sql`exists (
  select from attachments a join releases r using (endpoint_id) join release_files f on f.release_id = r.id
  where a.volume_id = copies.volume_id and f.blob_id = copies.blob_id offset 0)`;

export const IS_REFERENCED = sql`(${IS_HELD} or ${IS_FOR_RESTORING})`;

/** True of a row in `blobs` that no other row names. */
const IS_ORPHAN = and(
  ...["copies", "version_files", "upload_files", "release_files", "volume_files", "compile_caches"].map(
    (table) => sql`not exists (select from ${sql.raw(table)} where blob_id = blobs.id offset 0)`,
  ),
);

/** Like `markForCollection`, but frees at once the room that these blobs held on a network volume. */
export async function releaseBlobs(ctx: Context, tx: Transaction, blobIds: string[]): Promise<void> {
  if (blobIds.length === 0) return;
  await markForCollection(tx, blobIds);
  await discardUnreferenced(ctx, tx, sql`${isAnyOf(copies.blobId, blobIds)} and role = 'home' and ${IS_ON_NETWORK}`);
}

/**
 * Discards the compact copies and deltas that are no longer wanted, of the blobs whose ids a subquery selects. A form is begun
 * under its blob's lock, so its job sees the change, or else this sees its copy (invariant 5).
 */
export async function discardUnwantedForms(ctx: Context, tx: Transaction, blobIds: SQL): Promise<void> {
  const codable = sql`select id from blobs where id = any(array(${blobIds})) and ${HAS_CODABLE_SIZE}`;
  await lockBlobs(tx, codable, "keep");
  const isTheirs = sql`${copies.blobId} = any(array(${codable})) and ${IS_CODED}`;
  await discardCopies(ctx, tx, sql`${isTheirs} and not ${IS_HELD}`);
}

/** Ends some of the uploads that meet a condition, and counts them. */
export async function endUploads(ctx: Context, tx: Transaction, where: SQL | undefined): Promise<number> {
  const ending = sql`select id from uploads where ${where} limit ${OWNERS_AT_ONCE} for update skip locked`;
  const chosen = await rows<{ id: string }>(tx, ending);
  for (const { id } of chosen) {
    const isListed = eq(uploadFiles.uploadId, id);
    const files = await tx.delete(uploadFiles).where(isListed).returning({ blobId: uploadFiles.blobId });
    await tx.delete(uploads).where(eq(uploads.id, id));
    const blobIds = files.map(({ blobId }) => blobId);
    await releaseBlobs(ctx, tx, blobIds);
  }
  return chosen.length;
}

/** Drops the compile caches that meet a condition, and ends the uploads of those that are still being saved. */
export async function dropCompileCaches(tx: Transaction, where: SQL | undefined): Promise<void> {
  const found = await tx.select().from(compileCaches).where(where);
  if (found.length === 0) return;
  const uploadIds = found.flatMap(({ uploadId }) => uploadId ?? []);
  const blobIds = found.map(({ blobId }) => blobId);
  await tx.delete(uploads).where(isAnyOf(uploads.id, uploadIds));
  await markForCollection(tx, blobIds);
  await tx.delete(compileCaches).where(isAnyOf(compileCaches.blobId, blobIds));
}

/** Needs the account's lock, under which caches are added. */
export function dropCompileCachesOf(tx: Transaction, endpointId: string): Promise<void> {
  return dropCompileCaches(tx, sql`release_id in (select id from releases where endpoint_id = ${endpointId})`);
}

/** Has the releases whose `id` a query selects drop their files, versions and compile caches, and counts them. */
export async function dropReleases(tx: Transaction, chosen: SQL): Promise<number> {
  const ids = (await rows<{ id: string }>(tx, chosen)).map(({ id }) => id);
  if (ids.length === 0) return 0;
  for (const table of [releaseFiles, releaseVersions]) await tx.delete(table).where(inArray(table.releaseId, ids));
  await tx.update(releases).set({ isDropped: true }).where(inArray(releases.id, ids));
  await dropCompileCaches(tx, inArray(compileCaches.releaseId, ids));
  return ids.length;
}

/** Takes out of service those of these copies that nothing references. Needs their blobs' locks. */
async function discardUnreferenced(ctx: Context, tx: Transaction, among: SQL): Promise<Amount> {
  const isUnheld = sql`${among} and state <> 'deleting' and not ${IS_HELD}`;
  const found = await tx.select({ id: copies.id }).from(copies).where(isUnheld);
  if (found.length === 0) return { copies: 0, bytes: 0 };
  const isFound = isAnyOf(copies.id, found);
  // One that keeps an endpoint warm, or is the last good copy on a network volume, goes on as a replica.
  const isOfUse = sql`state = 'ready' and ${IS_PLAIN} and (${IS_SERVED} or ${IS_ON_NETWORK} and ${IS_FOR_RESTORING})`;
  await updateCopies(tx, and(isFound, isOfUse), { role: "replica" });
  const isUnreferenced = sql`${isFound} and state <> 'deleting' and not ${IS_REFERENCED}`;
  const discarded = await tx.select({ size: copies.size }).from(copies).where(isUnreferenced);
  if (discarded.length > 0) await discardCopies(ctx, tx, isUnreferenced);
  return { copies: discarded.length, bytes: sum(discarded, ({ size }) => size) };
}

/**
 * Discards the unreferenced copies of some blobs that are marked for collection. A publish that is told "already have
 * it" holds the blob's lock until its reference has committed (invariant 5):
 *
 *   publish   lock ── reference ── commit                   lock ── finds no ready copy: "send it"
 *   collect           skips the blob    lock ── discard ── commit
 */
export async function sweepBlobs(ctx: Context, tx: Transaction): Promise<Amount & { blobs: number }> {
  const query = sql`select id from blobs where may_be_loose order by id limit ${BLOBS_AT_ONCE} for no key update skip locked`;
  const ids = (await rows<{ id: string }>(tx, query)).map(({ id }) => id);
  if (ids.length === 0) return { blobs: 0, copies: 0, bytes: 0 };
  const discarded = await discardUnreferenced(ctx, tx, inArray(copies.blobId, ids));
  await tx.delete(blobs).where(and(inArray(blobs.id, ids), IS_ORPHAN));
  await tx.update(blobs).set({ mayBeLoose: false }).where(inArray(blobs.id, ids));
  return { blobs: ids.length, ...discarded };
}

type DueCopy = Pick<CopyRow, "id" | "blobId">;

/** The discarded copies whose wait was over by a time: in one store or, with none named, in users' buckets. */
export function dueCopies(db: Database, store: string | null, until: SQL, most: number): Promise<DueCopy[]> {
  const isThere = store === null ? isNull(copies.storeName) : eq(copies.storeName, store);
  // In the order of the index, which Postgres would not see from `delete_at` alone where the store is null.
  const query = sql`
    select id, blob_id as "blobId" from copies where state = 'deleting' and delete_at <= ${until} and ${isThere}
    order by store_name, delete_at limit ${most}`;
  return rows<DueCopy>(db, query);
}

export async function forgetCopies(tx: Transaction, gone: DueCopy[]): Promise<void> {
  if (gone.length === 0) return;
  const blobIds = gone.map(({ blobId }) => blobId);
  await markForCollection(tx, blobIds);
  await deleteCopyRows(tx, isAnyOf(copies.id, gone));
}
