// A replica's row says which release pins it, so that eviction and capacity need not read a volume's releases.
// A trigger sets that in a new replica. Whatever changes a release's state or pins, or an attachment, calls `notePins`.

import { type SQL, sql } from "drizzle-orm";
import { lockBlobs } from "../blobs/blobs.ts";
import { arrayOf, type Database, only, rows, type Transaction } from "../database.ts";

/** Whether the blob must stay on the volume, or come to it. */
export async function isPinned(db: Database, volumeId: string, blobId: string): Promise<boolean> {
  const query = sql`select pinning_state(${volumeId}, ${blobId}) as state`;
  return ["live", "warming"].includes(only(await rows<{ state: string }>(db, query)).state);
}

/** The blobs that these releases pin, as a subquery. */
export function pinnedIn(releaseIds: string[]): SQL {
  return sql`select blob_id from release_files where release_id = any(${arrayOf(releaseIds, "text")}) and pinned`;
}

/**
 * Updates `pinned_by` for the replicas of an endpoint's blobs on its volumes, past or present. Needs the account's lock.
 * Replicas are made and evicted under their blobs' locks, so a fill or an eviction sees the change, or else this sees
 * its result (invariant 5).
 */
export async function notePins(
  tx: Transaction,
  endpointId: string,
  volumes: { id: string }[],
  blobIds: SQL,
): Promise<void> {
  if (volumes.length === 0) return;
  await lockBlobs(tx, blobIds, "keep");
  const volumeIds = volumes.map(({ id }) => id);
  const changes = await rows<{ state: string | null; ids: string[] }>(
    tx,
    sql`
    with found as materialized (
      -- Thousands of endpoints may share a blob, and if this one's live release has it there is no need to ask them.
      select c.id, c.pinned_by as was, case
        when c.volume_id in (select volume_id from attachments where endpoint_id = ${endpointId}) and b.is_own then 'live'
        else pinning_state(c.volume_id, c.blob_id) end as state
      from (
        select blob_id, bool_or(is_own) as is_own from (
          select blob_id, false as is_own from (${blobIds}) listed union all
          select blob_id, true from release_files
          where pinned and release_id = (select id from releases where endpoint_id = ${endpointId} and state = 'live')
        ) both_lists group by blob_id having not bool_and(is_own)
      ) b
      cross join lateral (select * from copies where blob_id = b.blob_id offset 0) c
      where c.role = 'replica' and c.volume_id = any(${arrayOf(volumeIds, "uuid")})
    )
    select state, json_agg(id) as ids from found where was is distinct from state group by state`,
  );
  for (const { state, ids } of changes) {
    await tx.execute(sql`
      update copies c set pinned_by = ${state},
        known_heat = greatest(known_heat, (select heat from reads where blob_id = c.blob_id and volume_id = c.volume_id))
      where id = any(${arrayOf(ids, "uuid")}) and role = 'replica'`);
  }
}
