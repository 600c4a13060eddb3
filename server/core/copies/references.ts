// The first half of invariant 4: rows let go of blobs here, and copies that nothing references leave service.
// Each function does a bounded amount, and says how much. In a subquery, `offset 0` has Postgres look each blob up,
// where it might choose to read the whole table once.

import { and, inArray, type SQL, sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import type { Amount } from "../../../protocol/wire/upkeep.ts";
import { blobs, type CopyRow, copies } from "../../../schema/blobs.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Transaction } from "../database.ts";
import { lockBlobs } from "./copies.ts";
import { discardCopies } from "./states.ts";

export const BLOBS_AT_ONCE = 1000;

/** Has collection look at these blobs. Call it in the transaction that drops a reference to them, or a copy. */
export async function markForCollection(tx: Transaction, blobIds: SQL): Promise<void> {
  await lockBlobs(tx, blobIds, "change");
  await tx.update(blobs).set({ mayBeLoose: true }).where(sql`id in (${blobIds})`);
}

/** `markForCollection`, for a reference that has just been dropped. The room that it held on a network volume is free at once. */
export async function releaseBlobs(ctx: Context, tx: Transaction, blobIds: string[]): Promise<void> {
  if (blobIds.length === 0) return;
  await markForCollection(tx, sql`select unnest(${arrayOf(blobIds, "uuid")})`);
  const takesRoom = sql`role = 'home' and ${IS_ON_NETWORK}`;
  await discardUnreferenced(ctx, tx, sql`blob_id = any(${arrayOf(blobIds, "uuid")}) and ${takesRoom}`);
}

/** True of a row in `copies` that a file needs: a home copy on its own volume, and a version's replica anywhere. */
const IS_HELD = sql`(
  exists (
    select from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
    where f.blob_id = copies.blob_id and (copies.role = 'replica' or m.home_id = copies.volume_id) offset 0)
  or exists (
    select from upload_files f join uploads p on p.id = f.upload_id
    where f.blob_id = copies.blob_id 
      and (copies.role = 'replica' and p.kind in ('publish', 'snapshot', 'import') or copies.volume_id in (p.home_id, p.source_id)) offset 0)
  or exists (select from volume_files f where f.blob_id = copies.blob_id and f.volume_id = copies.volume_id offset 0))`;

const IS_ON_NETWORK = sql`(select kind from volumes where id = copies.volume_id) = 'network'`;

/** True of a good copy that a damaged one, which a file needs, could be restored from. */
const IS_FOR_RESTORING = sql`(copies.state = 'ready' and exists (
  select from (select copies.blob_id) good, lateral (
    select from copies where blob_id = good.blob_id and state = 'damaged' and ${IS_HELD}) damaged offset 0))`;

export const IS_REFERENCED = sql`(${IS_HELD} or ${IS_FOR_RESTORING})`;

/** Takes out of service those of these copies that nothing references. Needs their blobs' locks. */
async function discardUnreferenced(ctx: Context, tx: Transaction, among: SQL): Promise<Amount> {
  const found = await tx
    .select({ id: copies.id })
    .from(copies)
    .where(sql`${among} and state <> 'deleting' and not ${IS_HELD}`);
  if (found.length === 0) return { copies: 0, bytes: 0 };
  const isFound = sql`id = any(${arrayOf(
    found.map(({ id }) => id),
    "uuid",
  )})`;
  const unreferenced = sql`${isFound} and state <> 'deleting' and not ${IS_REFERENCED}`;
  // One that was promoted, or that kept an endpoint warm by being there, goes on as a replica.
  const isServed = sql`exists (
    select from attachments a join releases r using (endpoint_id) join release_files f on f.release_id = r.id
    where a.volume_id = copies.volume_id and f.blob_id = copies.blob_id offset 0)`;
  const isLastGood = sql`${IS_ON_NETWORK} and ${IS_FOR_RESTORING}`;
  await tx
    .update(copies)
    .set({ role: "replica" })
    .where(sql`${isFound} and state = 'ready' and (${isServed} or ${isLastGood})`);
  const discarded = await tx.select({ size: copies.size }).from(copies).where(unreferenced);
  if (discarded.length > 0) await discardCopies(ctx, tx, unreferenced);
  return { copies: discarded.length, bytes: sum(discarded, ({ size }) => size) };
}

/**
 * Discards the unreferenced copies of loose blobs. A publish that is told "already have it" holds the blob's lock
 * until its reference has committed (invariant 5):
 *
 *   publish   lock ── reference ── commit                   lock ── finds no ready copy: "send it"
 *   collect           skips the blob    lock ── discard ── commit
 */
export async function sweepBlobs(ctx: Context, tx: Transaction): Promise<Amount & { blobs: number }> {
  const loose = await tx
    .select({ id: blobs.id })
    .from(blobs)
    .where(sql`may_be_loose`)
    .orderBy(blobs.id)
    .limit(BLOBS_AT_ONCE)
    .for("no key update", { skipLocked: true });
  const ids = loose.map(({ id }) => id);
  if (ids.length === 0) return { blobs: 0, copies: 0, bytes: 0 };
  // In a large database Postgres would compile these statements, which takes ten times as long as running them.
  await tx.execute(sql`set local jit = off`);
  const discarded = await discardUnreferenced(ctx, tx, inArray(copies.blobId, ids));
  const isForgotten = sql.join(
    ["copies", "version_files", "upload_files", "release_files", "volume_files"].map(
      (table) => sql`not exists (select from ${sql.raw(table)} where blob_id = blobs.id offset 0)`,
    ),
    sql` and `,
  );
  await tx.delete(blobs).where(and(inArray(blobs.id, ids), isForgotten));
  await tx.update(blobs).set({ mayBeLoose: false }).where(inArray(blobs.id, ids));
  return { blobs: ids.length, ...discarded };
}

/** The objects are their owners', so only the rows go (invariant 7). */
export async function forgetExternalCopies(tx: Transaction): Promise<void> {
  const due = await tx
    .select({ id: copies.id, blobId: copies.blobId })
    .from(copies)
    .where(sql`state = 'deleting' and delete_at <= now() and store_name is null`)
    .limit(BLOBS_AT_ONCE);
  await forgetCopies(tx, due);
}

export async function forgetCopies(tx: Transaction, gone: Pick<CopyRow, "id" | "blobId">[]): Promise<void> {
  if (gone.length === 0) return;
  await markForCollection(
    tx,
    sql`select unnest(${arrayOf(
      gone.map(({ blobId }) => blobId),
      "uuid",
    )})`,
  );
  await tx.delete(copies).where(
    inArray(
      copies.id,
      gone.map(({ id }) => id),
    ),
  );
}
