// Which deltas should exist. A release's files are coded against its partner's:
//
//   warming ──> live <──> previous
//
// The previous release has deltas only at home, for a rollback. A delta is named by the version that it is `against`, so
// endpoints that make the same step share it.

import { type SQL, sql } from "drizzle-orm";
import { ACTIVE_STATES, type CopyRow, IS_DELTA } from "../../../schema/blobs.ts";
import { IS_CURRENT } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Database, rows } from "../database.ts";
import { DELTA_PRIORITIES, jobKey, type NewJob, newJob } from "../jobs/queue.ts";
import { compactJob, HAS_CODABLE_SIZE, hasPlainCopy, ITS_HOMES, ITS_VOLUMES } from "./compact-demand.ts";

/** The most of its blob that a delta may be, to be read from afar by a worker that has a nearer source. */
export const FAR_SHARE = 0.1;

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
 * Where the files `f` of the releases `r` which meet a condition could have deltas, as a subquery with the blob's `size`, and the
 * fields of `WantedDelta` but `copyId`. One `isFutile` if it was found not to win. Only what is pinned is worth two readings.
 */
export function possibleDeltas(where: SQL): SQL {
  return sql`
    select *, exists (
      select from futile_deltas where (blob_id, volume_id, against) = ("blobId", "volumeId", possible.against) offset 0
    ) as "isFutile" from (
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
    ) possible where against is not null`;
}

/** Those that are not futile, with the `copyId`, `state` and `stored` size of the delta if there is one. */
export function wantedDeltas(where: SQL): SQL {
  return sql`
    select wanted.*, made.id as "copyId", made.state, made.size as stored from (${possibleDeltas(where)}) wanted
    left join lateral (
      select * from copies where blob_id = "blobId" and volume_id = "volumeId" and against = wanted.against
        and ${IS_DELTA} and state in ${ACTIVE_STATES} offset 0
    ) made on true
    where not "isFutile"`;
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

/** Of the job for the row `d` of `possibleDeltas`. */
export const CODING_KEY = jobKey("compact", {
  blobId: sql`d."blobId"`,
  volumeId: sql`d."volumeId"`,
  against: sql`d.against`,
});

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
