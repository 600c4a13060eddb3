// Which deltas should exist, and who waits for them. A release's files are coded against its partner's:
//
//   warming ──> live <──> previous
//
// The previous release has deltas only at home, for a rollback. A delta is named by the version that it is `against`, so
// endpoints that make the same step share it.

import { type SQL, sql } from "drizzle-orm";
import { ACTIVE_STATES, type CopyRow, IS_DELTA, IS_PLAIN } from "../../../schema/blobs.ts";
import { IS_CURRENT } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Database, only, rows, type Transaction } from "../database.ts";
import { isAnyMoving } from "../jobs/moving.ts";
import { DELTA_PRIORITIES, jobKey, type NewJob, newJob, type Subjects } from "../jobs/queue.ts";
import { totalOf } from "../volumes/capacity.ts";
import { compactJob, HAS_CODABLE_SIZE, hasPlainCopy, ITS_HOMES, ITS_VOLUMES } from "./compact-demand.ts";

/** The most of its blob that a delta may be, to be read from afar by a worker that has a nearer source. */
export const FAR_SHARE = 0.1;

/** A rollout does not wait for a job that no runner has taken in this time. */
const UNATTENDED_MS = 5000;
/** Nor for longer than this, and the time that its release would take to cross a slow link. */
const PATIENCE = { seconds: 15, bytesPerSecond: 50e6 };

/** The partner of the release `r`, as a subquery. */
export const PARTNER = sql`(
  select * from releases where endpoint_id = r.endpoint_id and ${IS_CURRENT}
    and state = case when r.state = 'live' then 'previous' when r.state in ('warming', 'previous') then 'live' end offset 0)`;

/** The version that the release `partner` has mounted where the file `f` is. */
const AGAINST = sql`(
  select mount->>'version' from jsonb_array_elements(partner.models) mount
  where mount->>'subdir' = '' or starts_with(f.path, (mount->>'subdir') || '/') order by length(mount->>'subdir') desc limit 1)`;

/** True if the file `f` of the release `r` is to be coded against `partner`. */
const IS_CHANGED = sql`((select compact from endpoints where id = r.endpoint_id)
  and not exists (select from release_files where blob_id = f.blob_id and release_id = partner.id offset 0))`;

const PLACES = sql`${ITS_HOMES} union select * from (${ITS_VOLUMES}) everywhere where r.state <> 'previous'`;

/** True of a delta's row in `copies` while its volume should have it. */
export const IS_DELTA_WANTED = sql`(${hasPlainCopy(sql`copies.blob_id`, sql`copies.volume_id`)} and exists (
  select from release_files f, lateral (select * from releases where id = f.release_id offset 0) r, lateral ${PARTNER} partner
  where f.blob_id = copies.blob_id and ${IS_CHANGED} and ${AGAINST} = copies.against and copies.volume_id in (${PLACES}) offset 0))`;

export interface WantedDelta {
  blobId: string;
  volumeId: string;
  against: string;
  /** One of the releases that it may be coded against, and the file's path. */
  partnerId: string;
  path: string;
  /** No other delta can serve before it: it is at home, or else the home is a user's bucket, which has none. */
  isFirst: boolean;
  isForRollback: boolean;
  copyId: string | null;
}

/**
 * The deltas that the files `f` of the releases `r` which meet a condition want, as a subquery with the fields of
 * `WantedDelta`, and the `size`, `state` and `stored` size that `wantedForms` has. Only what is pinned is worth two readings.
 */
export function wantedDeltas(where: SQL): SQL {
  return sql`
    select wanted.*, made.id as "copyId", made.state, made.size as stored from (
      select distinct on (1, 2, 3) f.blob_id as "blobId", place.id as "volumeId", ${AGAINST} as against,
        partner.id as "partnerId", f.path, b.size, r.bytes as "releaseBytes", r.state = 'previous' as "isForRollback",
        r.state <> 'previous' and coalesce((
          select bool_or(volume_id = place.id) from copies
          where blob_id = f.blob_id and role = 'home' and state = 'ready' and object is null), true) as "isFirst"
      from releases r cross join lateral ${PARTNER} partner join release_files f on f.release_id = r.id,
        lateral (select size from blobs where id = f.blob_id and ${HAS_CODABLE_SIZE} offset 0) b, lateral (${PLACES}) place(id)
      where ${where} and f.pinned and ${IS_CHANGED} and ${hasPlainCopy(sql`f.blob_id`, sql`place.id`)}
        and exists (select from weight_indexes where blob_id = f.blob_id and tensors is not null offset 0)
      order by 1, 2, 3, "isForRollback"
    ) wanted left join lateral (
      select * from copies where blob_id = "blobId" and volume_id = "volumeId" and against = wanted.against
        and ${IS_DELTA} and state in ${ACTIVE_STATES} offset 0
    ) made on true
    where wanted.against is not null and not exists (
      select from futile_deltas where (blob_id, volume_id, against) = ("blobId", "volumeId", wanted.against) offset 0)`;
}

/** The job that makes compact forms makes deltas too, in the same slots. */
export function deltaJob(
  { blobId, against, isFirst = false }: { blobId: string; against: string; isFirst?: boolean },
  volume: Pick<VolumeRow, "id" | "accountId" | "store">,
): NewJob {
  const priority = isFirst ? DELTA_PRIORITIES.first : DELTA_PRIORITIES.later;
  return { ...newJob("compact", { blobId, volumeId: volume.id, against }, volume), priority };
}

/** The job that makes a compact copy or a delta again. */
export function remakeJob({ blobId, against }: Pick<CopyRow, "blobId" | "against">, volume: VolumeRow): NewJob {
  return against === null ? compactJob(blobId, volume) : deltaJob({ blobId, against }, volume);
}

/** Of the row `d` of `wantedDeltas`. */
const CODING_KEY = jobKey("compact", { blobId: sql`d."blobId"`, volumeId: sql`d."volumeId"`, against: sql`d.against` });

/** The jobs for the deltas that an endpoint wants, and that have neither a copy nor a job. */
export async function jobsForMissingDeltas(db: Database, endpointId: string): Promise<NewJob[]> {
  const missing = await rows<WantedDelta & { accountId: string; store: string }>(
    db,
    sql`
      select "blobId", "volumeId", against, "isFirst", v.account_id as "accountId", v.store
      from (${wantedDeltas(sql`r.endpoint_id = ${endpointId} and r.state in ('warming', 'live', 'previous')`)}) d
      join volumes v on v.id = "volumeId" where "copyId" is null and not exists (select from jobs where key = ${CODING_KEY})`,
  );
  return missing.map((delta) => deltaJob(delta, { ...delta, id: delta.volumeId }));
}

const IS_YOUNG = sql`created_at > now() - (${PATIENCE.seconds}::int + d."releaseBytes" / ${PATIENCE.bytesPerSecond}::float8) * interval '1 second'`;

/** True of the row `d` of `wantedDeltas` if it is worth waiting for. One statement, so it sees one job hand it to the next. */
const IS_COMING = sql`("isFirst" and d.state is distinct from 'ready'
  and (select problem is null from stores where name = (select store from volumes where id = d."volumeId"))
  and ${isAnyMoving(sql`key in (${CODING_KEY}, ${jobKey("verify", { copyId: sql`d."copyId"` })}) and ${IS_YOUNG}`, UNATTENDED_MS)})`;

async function isAnyComing(db: Database, files: SQL, deltas: SQL = sql`true`): Promise<boolean> {
  const awaited = wantedDeltas(sql`r.state = 'warming' and r.canary_at is null and ${files}`);
  const query = sql`select exists (select from (${awaited}) d where ${deltas} and ${IS_COMING}) as "isComing"`;
  return only(await rows<{ isComing: boolean }>(db, query)).isComing;
}

/** Whether a warm release should wait before its workers get it, since they would otherwise read whole files. */
export function awaitsDeltas(db: Database, releaseId: string): Promise<boolean> {
  return isAnyComing(db, sql`r.id = ${releaseId}`);
}

/** Whether a rollout's fill should wait for a delta: the volume has its bases or, until they are known, may have. */
export function fillAwaitsDelta(db: Database, volumeId: string, blobId: string): Promise<boolean> {
  const hasBases = sql`coalesce((
    select bool_and(exists (
      select from copies where blob_id = (base->>'id')::uuid and volume_id = ${volumeId} and state = 'ready' and ${IS_PLAIN}))
    from jsonb_array_elements((select base_map->'bases' from copies where id = d."copyId")) base
  ), ${totalOf(volumeId, sql`state = 'ready' and pinned_by = 'live'`)} > 0)`;
  return isAnyComing(db, sql`f.blob_id = ${blobId} and pinning_state(${volumeId}, ${blobId}) = 'warming'`, hasBases);
}

/** Has the fills of a blob look again at once, now that its delta is ready or will not be made. */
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
  const isFirstDelta = sql`account_id = ${accountId} and task = 'compact' and priority = ${DELTA_PRIORITIES.first} and failures = 0`;
  const updating = sql`least(next.bytes / ${UPDATING.bytesPerSecond}::float8, ${UPDATING.mostSeconds}::int) * interval '1 second'`;
  return sql`(${isAnyMoving(isFirstDelta, UNATTENDED_MS)} and not ${wasFirst} or (
    ${isDelta}::boolean or exists (select from copies where blob_id = ${blobId} and ${IS_DELTA} and state in ${ACTIVE_STATES})
  ) and exists (
    select from release_files f, lateral (select * from releases where id = f.release_id and ${IS_CURRENT} offset 0) r,
      lateral (select * from releases where endpoint_id = r.endpoint_id and ${IS_CURRENT} and state <> 'previous' offset 0) next
    where f.blob_id = ${blobId} and coalesce(
      greatest(next.canary_at, next.live_at) > now() - ${updating}, next.state = 'warming' and ${mayWaitForSwitch}::boolean)))`;
}
