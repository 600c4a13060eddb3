// What a rollout does next on one volume: which fills it starts, or what it waits for.

import { sql } from "drizzle-orm";
import type { ReleaseRow } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Database, only, rows } from "../database.ts";
import { jobKey, type NewJob, newJob } from "../jobs/queue.ts";
import { unpinnedRoom } from "../volumes/capacity.ts";
import { hasTurn, roomStamp } from "../volumes/demand.ts";
import { coldBlobs } from "./warmth.ts";

const FILLS_PER_STEP = 5000;

export interface Warming {
  fills: NewJob[];
  /** The key of a job that is making one of the release's replicas. */
  awaited: string | null;
  /** Set if some fills cannot start for want of room: the volume's `roomStamp` from before that was decided. */
  heldAt?: string;
}

export async function warmingOf(db: Database, release: ReleaseRow, volume: VolumeRow): Promise<Warming> {
  const { unstarted, awaited } = only(
    await rows<{ unstarted: { blobId: string; size: number }[]; awaited: string | null }>(
      db,
      sql`
        with cold as materialized (
          select blob_id, (select size from blobs where id = blob_id) as size, copy.id as copy_id, job.*
          from (${coldBlobs(release.id, volume.id)}) listed
          left join lateral (
            select id from copies where blob_id = listed.blob_id and volume_id = ${volume.id}
              and (state in ('checking', 'ready') or state = 'writing' and role = 'replica') limit 1
          ) copy on true
          left join lateral (
            select key, task, created_at from jobs
            where key in (${jobKey("fill", { blobId: sql`listed.blob_id`, volumeId: volume.id })}, ${jobKey("verify", { copyId: sql`copy.id` })}) order by task limit 1
          ) job on true
        )
        select
          (select coalesce(json_agg(next), '[]') from (
            select blob_id as "blobId", size from cold where copy_id is null and key is null order by size limit ${FILLS_PER_STEP}
          ) next) as unstarted,
          -- The one that is likely to end last. Among equals a random one halves what is left, on average.
          (select key from cold where key is not null order by task, created_at desc, size desc, random() limit 1) as awaited`,
    ),
  );
  if (unstarted.length === 0) return { fills: [], awaited };
  const stamp = await roomStamp(db, volume.id);
  // Part of a release that cannot fit would only push out what is of use.
  const mayFill = release.state === "live" || (await hasTurn(db, volume, release.id));
  const room = mayFill ? await unpinnedRoom(db, volume) : 0;
  const fills = unstarted
    .filter(({ size }) => size <= room)
    .map(({ blobId }) => newJob("fill", { volumeId: volume.id, blobId, onlyIfPinned: true }, volume));
  return { fills, awaited, heldAt: fills.length < unstarted.length ? stamp : undefined };
}
