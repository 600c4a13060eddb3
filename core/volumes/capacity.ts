import { type SQL, sql } from "drizzle-orm";
import { formatSize } from "../../protocol/quantities.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { arrayOf, type Database, only, rows } from "../database.ts";

/** What a volume holds, in bytes. */
export interface Totals {
  /** Ready copies and the reservations of those on their way. Copies that await deletion do not count. */
  used: number;
  /** Of that: its home copies, and those of them that are not yet ready. */
  own: number;
  arriving: number;
  /** Of that too: the replicas that are pinned, and those that no release has any claim to. */
  pinned: number;
  spare: number;
  awaitingDeletion: number;
}

/** The bytes of a volume's copies that meet a condition on `role`, `state` and `pinned_by`, as a subquery. */
export function totalOf(volumeId: string | SQL, where: SQL): SQL {
  return sql`(select coalesce(sum(bytes), 0)::float8 from volume_totals where volume_id = ${volumeId} and (${where}))`;
}

export async function totalsOf(db: Database, volumeId: string): Promise<Totals> {
  const bytes = (where: SQL): SQL => sql`coalesce(sum(bytes) filter (where ${where}), 0)::float8`;
  const standing = (where: SQL): SQL => bytes(sql`state in ${STANDING} and ${where}`);
  const query = sql`
    select ${standing(sql`true`)} as used, ${standing(sql`role = 'home'`)} as own,
      ${standing(sql`role = 'home' and state <> 'ready'`)} as arriving,
      ${standing(sql`pinned_by in ('live', 'warming')`)} as pinned,
      ${standing(sql`role = 'replica' and pinned_by is null`)} as spare,
      ${bytes(sql`state = 'deleting'`)} as "awaitingDeletion"
    from volume_totals where volume_id = ${volumeId}`;
  return only(await rows<Totals>(db, query));
}

/** The releases in one state whose endpoints use the volume and are still being warmed, as a subquery. */
function rollingOut({ id, accountId }: VolumeRow, state: "live" | "warming"): SQL {
  return sql`
    select r.id, r.created_at from jobs j, lateral (
      select * from releases where endpoint_id = (j.subject->>'endpointId')::uuid and state = ${state}
        and (select true from attachments a where a.endpoint_id = releases.endpoint_id and a.volume_id = ${id})
      offset 0
    ) r
    where j.account_id = ${accountId} and j.kind = 'rollout'`;
}

/**
 * The size that a volume needs to hold these releases beside the live ones and its own files. What the live ones
 * have there is in its totals, so only those that are still being warmed are read.
 */
export async function neededBytes(db: Database, volume: VolumeRow, ...releaseIds: string[]): Promise<number> {
  const isKept = sql`state in ${STANDING} and (role = 'home' or pinned_by = 'live')`;
  const query = sql`
    select ${totalOf(volume.id, isKept)} + coalesce(sum((select size from blobs where id = wanted.blob_id)), 0)::float8 as bytes
    from (
      select distinct blob_id from release_files
      where pinned and release_id = any(${arrayOf(releaseIds, "text")} || array(select id from (${rollingOut(volume, "live")}) cold))
    ) wanted
    where (select true from copies where blob_id = wanted.blob_id and volume_id = ${volume.id} and ${isKept} limit 1) is null`;
  return only(await rows<{ bytes: number }>(db, query)).bytes;
}

/**
 * Whether a rollout may begin to fill a volume. Rollouts that do not fit together take turns, oldest first, or each
 * would hold half of the room for ever. One that does not fit even alone is passed over.
 */
export async function hasTurn(db: Database, volume: VolumeRow, releaseId: string): Promise<boolean> {
  const haveRoom = async (ids: string[]): Promise<boolean> =>
    (await neededBytes(db, volume, ...ids)) <= (volume.size ?? 0);
  const warming = await rows<{ id: string }>(db, sql`${rollingOut(volume, "warming")} order by r.created_at, r.id`);
  const ids = warming.map(({ id }) => id);
  if (!ids.includes(releaseId)) return false;
  const older = ids.slice(0, ids.indexOf(releaseId));
  if (await haveRoom([...older, releaseId])) return true;
  const admitted: string[] = [];
  for (const id of older) if (await haveRoom([...admitted, id])) admitted.push(id);
  return admitted.length < older.length && haveRoom([...admitted, releaseId]);
}

/** The room that would be left if all were evicted that is not pinned. */
export async function unpinnedRoom(db: Database, { id, size }: VolumeRow): Promise<number> {
  const { own, pinned } = await totalsOf(db, id);
  return (size ?? 0) - own - pinned;
}

/** Says what to do if a volume is smaller than it needs to be. */
export function shortfall({ name, size }: VolumeRow, needed: number): string | undefined {
  if (size === null || needed <= size) return undefined;
  const enough = formatSize(needed, Math.ceil);
  const fix = `Deploy with --volume-size ${enough.replace(" ", "")} or more.`;
  return `The volume "${name}" holds ${formatSize(size, Math.floor)}, and what it must keep needs ${enough} (${needed} bytes). ${fix}`;
}
