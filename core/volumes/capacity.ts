import { type SQL, sql } from "drizzle-orm";
import { formatSize } from "../../protocol/quantities.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { arrayOf, type Database, only, rows } from "../database.ts";

/** Ready copies and the reservations of those on their way. Copies that await deletion do not count. */
export async function usedBytes(db: Database, volumeId: string): Promise<number> {
  const query = sql`
    select coalesce(sum(size), 0)::float8 as bytes from copies where volume_id = ${volumeId} and state in ${STANDING}`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

export async function awaitingDeletionBytes(db: Database, volumeId: string): Promise<number> {
  const query = sql`select coalesce(sum(size), 0)::float8 as bytes from copies where volume_id = ${volumeId} and state = 'deleting'`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

/** The blobs that the endpoints of a volume pin, in those of their releases `r` that meet the condition. */
export function pinnedBy(volumeId: string, releases: SQL): SQL {
  return sql`
    select f.blob_id from attachments a
    join releases r on r.endpoint_id = a.endpoint_id and (${releases})
    join release_files f on f.release_id = r.id and f.pinned
    where a.volume_id = ${volumeId}`;
}

/** The blobs that must stay on a volume. */
export function pinnedOn(volumeId: string): SQL {
  return pinnedBy(volumeId, sql`r.state in ('live', 'warming')`);
}

export async function isPinned(db: Database, volumeId: string, blobId: string): Promise<boolean> {
  return (await rows(db, sql`${pinnedOn(volumeId)} and f.blob_id = ${blobId} limit 1`)).length > 0;
}

async function bytesOf(db: Database, blobIds: SQL): Promise<number> {
  const query = sql`select coalesce(sum(size), 0)::float8 as bytes from blobs where id in (${blobIds})`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

/** The size that a volume needs to hold these releases beside the live ones and its own files. */
export function neededBytes(db: Database, volumeId: string, ...releaseIds: string[]): Promise<number> {
  const pinned = pinnedBy(volumeId, sql`r.state = 'live' or r.id = any(${arrayOf(releaseIds, "text")})`);
  return bytesOf(
    db,
    sql`${pinned} union select blob_id from copies where volume_id = ${volumeId} and role = 'home' and state in ${STANDING}`,
  );
}

/**
 * Whether a rollout may begin to fill a volume. Rollouts that do not fit together take turns, oldest first, or each
 * would hold half of the room for ever. One that does not fit even alone is passed over.
 */
export async function hasTurn(db: Database, { id, size }: VolumeRow, releaseId: string): Promise<boolean> {
  const warming = await rows<{ id: string }>(
    db,
    sql`
      select r.id from attachments a join releases r on r.endpoint_id = a.endpoint_id and r.state = 'warming'
      where a.volume_id = ${id} order by r.created_at`,
  );
  const admitted: string[] = [];
  for (const release of warming) {
    const fits = (await neededBytes(db, id, ...admitted, release.id)) <= (size ?? 0);
    if (release.id === releaseId) return fits;
    if (fits) admitted.push(release.id);
  }
  return false;
}

/** The room that would be left if all were evicted that is not pinned. */
export async function unpinnedRoom(db: Database, { id, size }: VolumeRow): Promise<number> {
  const query = sql`
    select coalesce(sum(size), 0)::float8 as bytes from copies
    where volume_id = ${id} and state in ${STANDING} and (role = 'home' or blob_id in (${pinnedOn(id)}))`;
  return (size ?? 0) - only(await rows<{ bytes: number }>(db, query)).bytes;
}

/** Says what to do if a volume is smaller than it needs to be. */
export function shortfall({ name, size }: VolumeRow, needed: number): string | undefined {
  if (size === null || needed <= size) return undefined;
  const enough = formatSize(needed, Math.ceil);
  const fix = `Deploy with --volume-size ${enough.replace(" ", "")} or more.`;
  return `The volume "${name}" holds ${formatSize(size, Math.floor)}, and what it must keep needs ${enough} (${needed} bytes). ${fix}`;
}
