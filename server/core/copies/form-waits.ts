// Who waits while a new release is coded. Its fills wait for each changed file's delta or, where that does not win, for the
// compact form. Its switch waits for deltas alone. Other coding waits for both.

import { and, eq, type SQL, sql } from "drizzle-orm";
import { ACTIVE_STATES, futileDeltas, IS_COMPACT, IS_DELTA, IS_PLAIN } from "../../../schema/blobs.ts";
import { IS_CURRENT } from "../../../schema/endpoints.ts";
import { type Database, only, rows, type Transaction } from "../database.ts";
import { isAnyMoving } from "../jobs/moving.ts";
import { DELTA_PRIORITIES, jobKey, type Subjects } from "../jobs/queue.ts";
import { totalOf } from "../volumes/capacity.ts";
import { MAY_GAIN } from "./compact-demand.ts";
import { CODING_KEY, possibleDeltas } from "./delta-demand.ts";

/** A rollout does not wait for a job that no runner has taken in this time. */
const UNATTENDED_MS = 5000;
/** Nor for longer than this, and the time that its release would take to cross a slow link. */
const PATIENCE = { seconds: 15, bytesPerSecond: 50e6 };

const IS_YOUNG = sql`created_at > now() - (${PATIENCE.seconds}::int + d."releaseBytes" / ${PATIENCE.bytesPerSecond}::float8) * interval '1 second'`;

/** The first form of each of these files of warming releases, as a subquery: a row of `possibleDeltas`, its copy and its job's `key`. */
function firstForms(files: SQL): SQL {
  const compactKey = jobKey("compact", { blobId: sql`d."blobId"`, volumeId: sql`d."volumeId"` });
  return sql`
    select d.*, made.id as "copyId", made.state, case when "isFutile" then ${compactKey} else ${CODING_KEY} end as key
    from (${possibleDeltas(sql`r.state = 'warming' and r.canary_at is null and ${files}`)}) d
    left join lateral (
      select * from copies where blob_id = "blobId" and volume_id = "volumeId" and state in ${ACTIVE_STATES}
        and (${IS_COMPACT} and "isFutile" or ${IS_DELTA} and against = d.against and not "isFutile") offset 0
    ) made on true
    where "isFirst" and (not "isFutile" or (select ${MAY_GAIN} from blobs where id = "blobId"))`;
}

/** True of the row `d` of `firstForms` if it is worth waiting for. One statement, so it sees one job hand it to the next. */
const IS_COMING = sql`(d.state is distinct from 'ready'
  and (select problem is null from stores where name = (select store from volumes where id = d."volumeId"))
  and ${isAnyMoving(sql`key in (d.key, ${jobKey("verify", { copyId: sql`d."copyId"` })}) and ${IS_YOUNG}`, UNATTENDED_MS)})`;

async function hasFirstForm(db: Database, files: SQL, forms: SQL): Promise<boolean> {
  const query = sql`select exists (select from (${firstForms(files)}) d where ${forms}) as "hasOne"`;
  return only(await rows<{ hasOne: boolean }>(db, query)).hasOne;
}

/** Whether a warm release should wait before its workers get it, since they would otherwise read whole files. */
export function awaitsDeltas(db: Database, releaseId: string): Promise<boolean> {
  return hasFirstForm(db, sql`r.id = ${releaseId}`, sql`not "isFutile" and ${IS_COMING}`);
}

/**
 * Whether a rollout's fill should wait for a form. A delta is of use if the volume has its bases. Until they are known, and for a
 * compact form, the volume must hold a live release, so that no cold worker is kept waiting.
 */
export function fillAwaitsForm(db: Database, volumeId: string, blobId: string): Promise<boolean> {
  const isOfUse = sql`coalesce((
    select bool_and(exists (
      select from copies where blob_id = (base->>'id')::uuid and volume_id = ${volumeId} and state = 'ready' and ${IS_PLAIN}))
    from jsonb_array_elements((select base_map->'bases' from copies where id = d."copyId")) base
  ), ${totalOf(volumeId, sql`state = 'ready' and pinned_by = 'live'`)} > 0)`;
  const file = sql`f.blob_id = ${blobId} and pinning_state(${volumeId}, ${blobId}) = 'warming'`;
  return hasFirstForm(db, file, sql`${isOfUse} and ${IS_COMING}`);
}

/** Whether a rollout may be waiting for this delta or, with no `against`, for this compact form. */
export async function isAwaited(
  db: Database,
  { blobId, volumeId, against }: { blobId: string; volumeId: string; against?: string | null },
): Promise<boolean> {
  // Most compact forms are in no delta's place, which is far cheaper to see.
  const isHere = and(eq(futileDeltas.blobId, blobId), eq(futileDeltas.volumeId, volumeId));
  if (!against && (await db.$count(futileDeltas, isHere)) === 0) return false;
  const form = against ? sql`against = ${against}` : sql`"isFutile"`;
  return hasFirstForm(db, sql`f.blob_id = ${blobId} and place.id = ${volumeId}`, form);
}

/** Has the fills of a blob look again at once, now that its first form is ready or will not be made. */
export async function wakeFills(tx: Transaction, blobId: string): Promise<void> {
  await tx.execute(sql`
    update jobs set asked_again = true, due_at = case when lease is null then now() else due_at end
    where account_id = (select account_id from blobs where id = ${blobId}) and task = 'fill' and waits_for is null
      and subject->>'blobId' = ${blobId}`);
}

/** Following workers read a new release at about this rate, and are left the machines and links for that long. */
const UPDATING = { bytesPerSecond: 200e6, mostSeconds: 30 };

/**
 * True while deltas are bringing a release to its workers, and other coding of this blob would slow that. `mayWaitForSwitch`
 * is false once the caller has waited long, since a rollout may be held for good.
 */
export function isRollingOutByDelta(
  accountId: string,
  { blobId, volumeId, against }: Subjects["compact"],
  mayWaitForSwitch: boolean,
): SQL {
  const isDelta = against !== undefined;
  // A job keeps its priority after a rollback has ended the hurry, and must not then give way to itself or its like.
  const wasFirst = sql`exists (
    select from jobs where key = ${jobKey("compact", { blobId, volumeId, against })} and priority = ${DELTA_PRIORITIES.first})`;
  const isFirstDelta = sql`account_id = ${accountId} and task = 'compact' and priority = ${DELTA_PRIORITIES.first} and failures = 0
    and store in (select name from stores where problem is null)`;
  const updating = sql`least(next.bytes / ${UPDATING.bytesPerSecond}::float8, ${UPDATING.mostSeconds}::int) * interval '1 second'`;
  return sql`(${isAnyMoving(isFirstDelta, UNATTENDED_MS)} and not ${wasFirst} or (
    ${isDelta}::boolean or exists (select from copies where blob_id = ${blobId} and ${IS_DELTA} and state in ${ACTIVE_STATES})
  ) and exists (
    select from release_files f, lateral (select * from releases where id = f.release_id and ${IS_CURRENT} offset 0) r,
      lateral (select * from releases where endpoint_id = r.endpoint_id and ${IS_CURRENT} and state <> 'previous' offset 0) next
    where f.blob_id = ${blobId} and coalesce(
      greatest(next.canary_at, next.live_at) > now() - ${updating}, next.state = 'warming' and ${mayWaitForSwitch}::boolean)))`;
}
