import { type SQL, sql } from "drizzle-orm";
import type { Warmth } from "../../protocol/wire/endpoints.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { type Database, only, rows } from "../database.ts";
import { STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { STUCK_AFTER_BAD_COPIES } from "../publishes/pending.ts";
import { neededBytes, shortfall } from "../volumes/capacity.ts";

/**
 * The blobs that a release pins and a volume has no ready copy of, as a subquery with a column `blob_id`.
 * `offset 0` keeps Postgres from reading all of the volume's copies for that.
 */
export function coldBlobs(releaseId: string, volumeId: string): SQL {
  return sql`
    select distinct f.blob_id from release_files f
    where f.release_id = ${releaseId} and f.pinned and (select size from blobs where id = f.blob_id) > 0
      and not exists (select from copies where blob_id = f.blob_id and volume_id = ${volumeId} and state = 'ready' offset 0)`;
}

export async function warmthOf(db: Database, releaseId: string, volume: VolumeRow): Promise<Warmth> {
  const warmth = only(
    await rows<Warmth>(
      db,
      sql`
        select coalesce(sum(b.size), 0)::float8 as "bytes",
          coalesce(sum(b.size) filter (where c.state = 'ready'), 0)::float8 as "readyBytes",
          coalesce(sum(c.written_bytes), 0)::float8 as "copiedBytes",
          coalesce(sum(b.size) filter (where f.pinned), 0)::float8 as "pinnedBytes",
          coalesce(sum(c.written_bytes) filter (where f.pinned), 0)::float8 as "pinnedCopiedBytes",
          coalesce(bool_and(not f.pinned or b.size = 0 or c.state is not distinct from 'ready'), true) as "warm"
        from release_files f
        join blobs b on b.id = f.blob_id
        left join copies c on c.blob_id = f.blob_id and c.volume_id = ${volume.id} and c.state in ${STANDING}
        where f.release_id = ${releaseId}`,
    ),
  );
  if (warmth.warm) return warmth;
  const needed = await neededBytes(db, volume, releaseId);
  const tooSmall = shortfall(volume, needed);
  if (tooSmall) return { ...warmth, problem: tooSmall, neededBytes: needed };
  return { ...warmth, problem: await obstacle(db, releaseId, volume) };
}

/** Why a release that fits is not getting warm, if it is not simply a matter of time. */
async function obstacle(db: Database, releaseId: string, volume: VolumeRow): Promise<string | undefined> {
  const [found] = await rows<{ problem: string }>(
    db,
    sql`
      with cold as (${coldBlobs(releaseId, volume.id)})
      select problem from stores where name = ${volume.store} and problem is not null
      union all
      select j.problem from cold join jobs j on j.key = 'fill:' || cold.blob_id || ':' || ${volume.id}
      where j.failures >= ${STUCK_AFTER_FAILURES}
      union all
      select j.problem from cold join copies c using (blob_id) join jobs j on j.key = 'verify:' || c.id
      where c.volume_id = ${volume.id} and j.failures >= ${STUCK_AFTER_FAILURES}
      union all
      select 'Copies keep going bad there: ' || max(c.problem) from cold join copies c using (blob_id)
      where c.volume_id = ${volume.id} and c.problem is not null and c.checked_at is null
      group by c.blob_id having count(*) >= ${STUCK_AFTER_BAD_COPIES}
      limit 1`,
  );
  return found?.problem;
}
