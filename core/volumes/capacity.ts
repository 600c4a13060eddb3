import { type SQL, sql } from "drizzle-orm";
import { formatSize } from "../../protocol/quantities.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { type Database, only, rows } from "../database.ts";

/** Ready copies and the reservations of those on their way. Copies that await deletion do not count. */
export async function usedBytes(db: Database, volumeId: string): Promise<number> {
  const query = sql`
    select coalesce(sum(size), 0)::float8 as bytes from copies where volume_id = ${volumeId} and state in ${STANDING}`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

/** The blobs that must stay on a volume: what the live and warming releases of its endpoints pin. */
export function pinnedOn(volumeId: string): SQL {
  return sql`
    select f.blob_id from attachments a
    join releases r on r.endpoint_id = a.endpoint_id and r.state in ('live', 'warming')
    join release_files f on f.release_id = r.id and f.pinned
    where a.volume_id = ${volumeId}`;
}

/** The size that a volume needs in order to hold all that is pinned on it. */
export async function neededBytes(db: Database, volumeId: string): Promise<number> {
  const query = sql`select coalesce(sum(size), 0)::float8 as bytes from blobs where id in (${pinnedOn(volumeId)})`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

/** Says what to do if a volume is smaller than it needs to be. */
export function shortfall({ name, size }: VolumeRow, needed: number): string | undefined {
  if (size === null || needed <= size) return undefined;
  const enough = formatSize(needed, Math.ceil);
  const fix = `Deploy with --volume-size ${enough.replace(" ", "")} or more.`;
  return `The volume "${name}" holds ${formatSize(size, Math.floor)}, and the releases that it must keep warm need ${enough}. ${fix}`;
}
