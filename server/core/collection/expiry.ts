// Ends what has had its time. Each function does a bounded amount, and says how much, or whether more may be left.

import { and, eq, isNull, lte, sql } from "drizzle-orm";
import { models, versions } from "../../../schema/models.ts";
import { uploads } from "../../../schema/uploads.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { markForCollection } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { dropReleases, endUploads, OWNERS_AT_ONCE, UPLOAD_IDLE_MS } from "../copies/references.ts";
import { type Database, fromNow, isAnyOf, rows, type Transaction } from "../database.ts";
import { RECENT_PULLS_MS } from "../endpoints/status.ts";
import { REMEMBERED_MS } from "../files/standby-reads.ts";
import type { Commit } from "../jobs/queue.ts";
import { applyRetention, expiredIn } from "../models/retention.ts";
import { RUNS_KEPT_MS } from "../reporting/workers.ts";
import { HALF_LIFE_MS, heatOf } from "../volumes/heat.ts";

/** Of ended uploads, which have no files. Far more than end between two rounds. */
const RESULTS_AT_ONCE = 100_000;
/** Retention rules are looked at in turn, some in every round, and each at least this often. */
const RULES = { atOnce: 20, everyMs: 3600_000 };
/** By then a read counts for a millionth. */
const FORGET_READS_AFTER_MS = 20 * HALF_LIFE_MS;
const FORGOTTEN_AT_ONCE = 1000;

/** Ends the uploads that have stood idle, and counts those that were never committed. */
export async function expireUploads(ctx: Context, tx: Transaction): Promise<number> {
  const isIdle = lte(uploads.touchedAt, fromNow(-UPLOAD_IDLE_MS));
  await tx.execute(sql`
    delete from uploads where id = any(array(
      select id from uploads where ${isIdle} and result is not null order by touched_at limit ${RESULTS_AT_ONCE}))`);
  return endUploads(ctx, tx, and(isIdle, isNull(uploads.result)));
}

export async function dropExpiredReleases(tx: Transaction): Promise<number> {
  const expired = sql`
    select id from releases where expires_at <= now() and not is_dropped
    order by expires_at limit ${OWNERS_AT_ONCE} for no key update skip locked`;
  return dropReleases(tx, expired);
}

/** For the versions that a rule spared while a release needed them. */
export async function applyRetentionRules(ctx: Context, db: Database, commit: Commit): Promise<boolean> {
  const turn = await rows<{ id: string; isOverdue: boolean }>(
    db,
    sql`
      with turn as (
        select id, retained_at < ${fromNow(-RULES.everyMs)} as "isOverdue" from models where retention is not null
        order by retained_at limit ${RULES.atOnce} for no key update skip locked
      ), noted as (update models set retained_at = now() where id = any(array(select id from turn)))
      select * from turn`,
  );
  const isOverfull = sql`(retention->>'keep')::bigint < (select count(*) from versions where model_id = models.id and delete_at is null)`;
  const isDue = and(isAnyOf(models.id, turn), isOverfull);
  for (const model of await db.select().from(models).where(isDue)) {
    if ((await expiredIn(ctx, db, model)).versionIds.length === 0) continue;
    await commit(async (tx) => {
      await lockAccount(tx, model.accountId);
      const [current] = await tx.select().from(models).where(eq(models.id, model.id));
      if (current) await applyRetention(ctx, tx, current);
    });
  }
  return turn.filter(({ isOverdue }) => isOverdue).length === RULES.atOnce;
}

/** Removes the deleted versions whose time to be restored is over, and the models that they leave empty. */
export async function purgeVersions(tx: Transaction): Promise<number> {
  const isOver = sql`versions.delete_at <= now() and not exists (select from release_versions where version_id = versions.id)`;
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
      .where(sql`id = ${modelId} and not exists (select from versions where model_id = ${modelId})`);
  }
  return due.length;
}

/** Forgets the counts of pulls and reads that are too old to matter. */
export async function forgetOldActivity(db: Database, now: number): Promise<boolean> {
  const tables = [
    { table: sql`pulls`, age: sql`minute`, before: fromNow(-RECENT_PULLS_MS) },
    { table: sql`cold_starts`, age: sql`expires_at`, before: sql`now()` },
    { table: sql`worker_runs`, age: sql`seen_at`, before: fromNow(-RUNS_KEPT_MS) },
    { table: sql`reads`, age: sql`heat`, before: sql`${heatOf(1, now - FORGET_READS_AFTER_MS)}::float8` },
    { table: sql`ranged_reads`, age: sql`active_at`, before: fromNow(-REMEMBERED_MS) },
  ];
  let hasMore = false;
  for (const { table, age, before } of tables) {
    const oldest = sql`select ctid from ${table} where ${age} < ${before} order by ${age} limit ${FORGOTTEN_AT_ONCE} for update skip locked`;
    const gone = await rows(db, sql`delete from ${table} where ctid = any(array(${oldest})) returning 1`);
    hasMore ||= gone.length === FORGOTTEN_AT_ONCE;
  }
  return hasMore;
}
