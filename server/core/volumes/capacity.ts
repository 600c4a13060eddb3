import { type SQL, sql } from "drizzle-orm";
import { formatSize } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES, IS_CODED } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { arrayOf, type Database, rows } from "../database.ts";

/** What a volume holds, in bytes. */
interface Totals {
  /** Ready copies and the reservations of those on their way. Copies that await deletion do not count. */
  used: number;
  /** Of that: its home copies, and those of them that are not yet ready. */
  own: number;
  arriving: number;
  /** Of that too: the replicas that are pinned, and those that no release has any claim to. */
  pinned: number;
  spare: number;
  /** And its compact copies and deltas. */
  compact: number;
  awaitingDeletion: number;
}

/** The bytes of a volume's copies that meet a condition on `role`, `state` and `pinned_by`, as a subquery. */
export function totalOf(volumeId: string | SQL, where: SQL): SQL {
  return sql`(select coalesce(sum(bytes), 0)::float8 from volume_totals where volume_id = ${volumeId} and (${where}))`;
}

const EMPTY: Totals = { used: 0, own: 0, arriving: 0, pinned: 0, spare: 0, compact: 0, awaitingDeletion: 0 };

/** In one statement. Gives a function that looks up each volume's totals. */
export async function totalsOfAll(db: Database, volumeIds: Iterable<string>): Promise<(volumeId: string) => Totals> {
  const bytes = (where: SQL): SQL => sql`coalesce(sum(bytes) filter (where ${where}), 0)::float8`;
  const active = (where: SQL): SQL => bytes(sql`state in ${ACTIVE_STATES} and ${where}`);
  const query = sql`
    select volume_id as id, ${active(sql`true`)} as used, ${active(sql`role = 'home'`)} as own,
      ${active(sql`role = 'home' and state <> 'ready'`)} as arriving,
      ${active(sql`pinned_by in ('live', 'warming')`)} as pinned,
      ${active(sql`role = 'replica' and pinned_by is null`)} as spare, ${active(IS_CODED)} as compact,
      ${bytes(sql`state = 'deleting'`)} as "awaitingDeletion"
    from volume_totals where volume_id = any(${arrayOf(volumeIds, "uuid")}) group by volume_id`;
  const found = new Map((await rows<Totals & { id: string }>(db, query)).map(({ id, ...totals }) => [id, totals]));
  return (volumeId) => found.get(volumeId) ?? EMPTY;
}

export async function totalsOf(db: Database, volumeId: string): Promise<Totals> {
  return (await totalsOfAll(db, [volumeId]))(volumeId);
}

/** The room that would be left if all were evicted that is not pinned. */
export async function unpinnedRoom(db: Database, { id, size }: VolumeRow): Promise<number> {
  const { own, pinned } = await totalsOf(db, id);
  return (size ?? 0) - own - pinned;
}

/** Why a fill fails where the room is taken by replicas that are not pinned, and yet have to stay, as last good copies do. */
export const NO_ROOM = "The volume is full of files that cannot be evicted.";

/** Says what to do if a volume is smaller than it needs to be. */
export function shortfall({ name, size }: VolumeRow, needed: number): string | undefined {
  if (size === null || needed <= size) return undefined;
  const enough = formatSize(needed, Math.ceil);
  const fix = `Deploy with --volume-size ${enough.replace(" ", "")} or more.`;
  return `The volume "${name}" holds ${formatSize(size, Math.floor)}, and what it must keep needs ${enough} (${needed} bytes). ${fix}`;
}
