// A replica's row says which release pins it, so that eviction and capacity need not read a volume's releases.
// A trigger sets that in a new replica. Whatever changes a release's state or pins, or an attachment, calls `notePins`.

import { type SQL, sql } from "drizzle-orm";
import { lockBlobs } from "../blobs/copies.ts";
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
 * Brings the replicas of these blobs on these volumes up to date. Needs the account's lock. Replicas are made and
 * evicted under their blobs' locks, so either that sees the change, or this sees the replica (invariant 5).
 */
export async function notePins(tx: Transaction, volumes: { id: string }[], blobIds: SQL): Promise<void> {
  if (volumes.length === 0) return;
  await lockBlobs(tx, blobIds, "keep");
  const volumeIds = volumes.map(({ id }) => id);
  await tx.execute(sql`
    with found as materialized (
      select c.id, c.pinned_by as was, pinning_state(c.volume_id, c.blob_id) as state
      from (select distinct blob_id from (${blobIds}) listed) b, lateral (select * from copies where blob_id = b.blob_id offset 0) c
      where c.role = 'replica' and c.volume_id = any(${arrayOf(volumeIds, "uuid")})
    )
    update copies c set pinned_by = pinning_state(volume_id, blob_id),
      known_heat = greatest(known_heat, (select heat from reads where blob_id = c.blob_id and volume_id = c.volume_id))
    where id = any(array(select id from found where was is distinct from state))`);
}
