// The first half of invariant 4: rows let go of blobs here, and copies that nothing references leave service.
// Each function does a bounded amount, and says how much.
import { and, eq, inArray, isNotNull, lte, type SQL, sql } from "drizzle-orm";
import { sum } from "../../protocol/quantities.ts";
import type { Amount } from "../../protocol/wire/upkeep.ts";
import { blobs, copies } from "../../schema/blobs.ts";
import { releaseFiles, releases, releaseVersions } from "../../schema/endpoints.ts";
import { models, versions } from "../../schema/models.ts";
import { publishes } from "../../schema/publishes.ts";
import { lockAccount } from "../access/accounts.ts";
import { discardCopies, lockBlobs } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import { fromNow, type Transaction } from "../database.ts";
import { PUBLISH_IDLE_MS } from "../publishes/open.ts";

/** Publishes, releases or versions in one transaction. Each may have a hundred thousand files. */
export const OWNERS_AT_ONCE = 5;
export const BLOBS_AT_ONCE = 1000;

/** Has collection look at these blobs. Call it in the transaction that drops a reference to them, or a copy. */
export async function loosen(tx: Transaction, blobIds: SQL): Promise<void> {
  await lockBlobs(tx, blobIds, "change");
  await tx.update(blobs).set({ mayBeLoose: true }).where(sql`id in (${blobIds})`);
}

/** Ends the publishes that have stood idle, and counts those that were never committed. */
export async function expirePublishes(tx: Transaction): Promise<number> {
  const isIdle = lte(publishes.touchedAt, fromNow(-PUBLISH_IDLE_MS));
  await tx.delete(publishes).where(and(isIdle, isNotNull(publishes.result)));
  const idle = await tx
    .select({ id: publishes.id })
    .from(publishes)
    .where(isIdle)
    .limit(OWNERS_AT_ONCE)
    .for("update", { skipLocked: true });
  for (const { id } of idle) {
    await loosen(tx, sql`select blob_id from publish_files where publish_id = ${id}`);
    await tx.delete(publishes).where(eq(publishes.id, id));
  }
  return idle.length;
}

export async function dropExpiredReleases(tx: Transaction): Promise<number> {
  const expired = await tx
    .select({ id: releases.id })
    .from(releases)
    .where(and(lte(releases.expiresAt, sql`now()`), sql`not is_dropped`))
    .limit(OWNERS_AT_ONCE)
    .for("no key update", { skipLocked: true });
  const ids = expired.map(({ id }) => id);
  if (ids.length === 0) return 0;
  await tx.delete(releaseFiles).where(inArray(releaseFiles.releaseId, ids));
  await tx.delete(releaseVersions).where(inArray(releaseVersions.releaseId, ids));
  await tx.update(releases).set({ isDropped: true }).where(inArray(releases.id, ids));
  return ids.length;
}

/** Removes the deleted versions whose time to be restored is over, and the models that they leave empty. */
export async function purgeVersions(tx: Transaction): Promise<number> {
  const isOver = and(
    lte(versions.deleteAt, sql`now()`),
    sql`not exists (select from release_versions where version_id = versions.id)`,
  );
  const due = await tx
    .select({ id: versions.id, modelId: models.id, accountId: models.accountId })
    .from(versions)
    .innerJoin(models, eq(models.id, versions.modelId))
    .where(isOver)
    .orderBy(models.accountId)
    .limit(OWNERS_AT_ONCE);
  for (const { accountId } of due) await lockAccount(tx, accountId);
  for (const { id, modelId } of due) {
    await loosen(tx, sql`select blob_id from version_files where version_id = ${id}`);
    // It may have been published again before the lock.
    await tx.delete(versions).where(and(eq(versions.id, id), isOver));
    await tx
      .delete(models)
      .where(and(eq(models.id, modelId), sql`not exists (select from versions where model_id = ${modelId})`));
  }
  return due.length;
}

/** True of a row in `copies` that something needs: a home copy on its own volume, and a replica anywhere. */
export const IS_REFERENCED = sql`(
  exists (
    select from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
    where f.blob_id = copies.blob_id and (copies.role = 'replica' or m.home_id = copies.volume_id))
  or exists (
    select from publish_files f join publishes p on p.id = f.publish_id
    where f.blob_id = copies.blob_id and (copies.role = 'replica' or p.home_id = copies.volume_id)))`;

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
  const unreferenced = and(inArray(copies.blobId, ids), sql`state <> 'deleting' and not ${IS_REFERENCED}`);
  const discarded = await tx.select({ size: copies.size }).from(copies).where(unreferenced);
  await discardCopies(ctx, tx, unreferenced);
  const isForgotten = sql.join(
    ["copies", "version_files", "publish_files", "release_files"].map(
      (table) => sql`not exists (select from ${sql.raw(table)} where blob_id = blobs.id)`,
    ),
    sql` and `,
  );
  await tx.delete(blobs).where(and(inArray(blobs.id, ids), isForgotten));
  await tx.update(blobs).set({ mayBeLoose: false }).where(inArray(blobs.id, ids));
  return { blobs: ids.length, copies: discarded.length, bytes: sum(discarded, ({ size }) => size) };
}
