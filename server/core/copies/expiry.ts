// Ends the publishes, releases and versions whose time is over, a few at a time, and so lets go of their blobs.

import { and, eq, inArray, isNull, lte, type SQL, sql } from "drizzle-orm";
import { releaseFiles, releases, releaseVersions } from "../../../schema/endpoints.ts";
import { models, versions } from "../../../schema/models.ts";
import { uploadFiles, uploads } from "../../../schema/uploads.ts";
import { lockAccount } from "../accounts/accounts.ts";
import type { Context } from "../context.ts";
import { fromNow, type Transaction } from "../database.ts";
import { markForCollection, releaseBlobs } from "./references.ts";

/** Publishes, releases or versions in one transaction. Each may have a hundred thousand files. */
export const OWNERS_AT_ONCE = 5;

/** Of ended publishes, which have no files. Far more than end between two rounds. */
const RESULTS_AT_ONCE = 100_000;

export const PUBLISH_IDLE_MS = 24 * 3600_000;

/** Ends the publishes that have stood idle, and counts those that were never committed. */
export async function expirePublishes(ctx: Context, tx: Transaction): Promise<number> {
  const isIdle = lte(uploads.touchedAt, fromNow(-PUBLISH_IDLE_MS));
  await tx.execute(sql`
    delete from uploads where id = any(array(
      select id from uploads where ${isIdle} and result is not null order by touched_at limit ${RESULTS_AT_ONCE}))`);
  return endPublishes(ctx, tx, and(isIdle, isNull(uploads.result)));
}

/** Ends some of the publishes that meet a condition, and counts them. */
export async function endPublishes(ctx: Context, tx: Transaction, where: SQL | undefined): Promise<number> {
  const chosen = await tx
    .select({ id: uploads.id })
    .from(uploads)
    .where(where)
    .limit(OWNERS_AT_ONCE)
    .for("update", { skipLocked: true });
  for (const { id } of chosen) {
    const files = await tx
      .delete(uploadFiles)
      .where(eq(uploadFiles.uploadId, id))
      .returning({ blobId: uploadFiles.blobId });
    await tx.delete(uploads).where(eq(uploads.id, id));
    await releaseBlobs(
      ctx,
      tx,
      files.map(({ blobId }) => blobId),
    );
  }
  return chosen.length;
}

export async function dropExpiredReleases(tx: Transaction): Promise<number> {
  const expired = await tx
    .select({ id: releases.id })
    .from(releases)
    .where(and(lte(releases.expiresAt, sql`now()`), sql`not is_dropped`))
    .orderBy(releases.expiresAt)
    .limit(OWNERS_AT_ONCE)
    .for("no key update", { skipLocked: true });
  return dropReleases(
    tx,
    expired.map(({ id }) => id),
  );
}

async function dropReleases(tx: Transaction, ids: string[]): Promise<number> {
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
    .orderBy(versions.deleteAt)
    .limit(OWNERS_AT_ONCE);
  for (const accountId of new Set(due.map((version) => version.accountId).sort())) await lockAccount(tx, accountId);
  for (const { id, modelId } of due) {
    await markForCollection(tx, sql`select blob_id from version_files where version_id = ${id}`);
    // It may have been published again before the lock.
    await tx.delete(versions).where(and(eq(versions.id, id), isOver));
    await tx
      .delete(models)
      .where(and(eq(models.id, modelId), sql`not exists (select from versions where model_id = ${modelId})`));
  }
  return due.length;
}

/** Removes the models of a volume that is being deleted. All their versions are deleted, and can no longer be restored. */
export async function purgeModelsOn(tx: Transaction, volumeId: string): Promise<void> {
  const doomed = sql`select v.id from versions v join models m on m.id = v.model_id where m.home_id = ${volumeId}`;
  const expired = await tx.select().from(releaseVersions).where(sql`version_id in (${doomed})`);
  await dropReleases(
    tx,
    expired.map(({ releaseId }) => releaseId),
  );
  await markForCollection(tx, sql`select blob_id from version_files where version_id in (${doomed})`);
  await tx.delete(versions).where(sql`id in (${doomed})`);
  await tx.delete(models).where(eq(models.homeId, volumeId));
}
