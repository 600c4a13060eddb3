// Eviction from a network volume. `chooseVictims` decides which replicas go, and the rest finds and evicts them.

import { sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { sum } from "../../../protocol/quantities.ts";
import { copies, EVICTION_GROUP, IS_UNPINNED } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { readyCopies } from "../copies/copies.ts";
import { checkExternalCopies } from "../copies/objects.ts";
import { discardCopies } from "../copies/states.ts";
import { type Database, isAnyOf, rows, type Transaction } from "../database.ts";
import { totalsOf } from "./capacity.ts";
import { evictCompactCopies } from "./compact-eviction.ts";
import { HALF_LIFE_MS } from "./heat.ts";

/**
 * Eviction starts above the high mark and goes on to the low one. They are shares of the room that is free to hold
 * cache, so a volume that is mostly pinned still caches well in the rest.
 */
const MARKS = { high: 0.95, low: 0.85 };

/** Eviction looks at this many of the coldest replicas, and at more only if the new one would not fit without. */
export const COLDEST_AT_ONCE = 100;

/** In bytes. `spare` is what the idle and filling replicas take. */
interface Space {
  size: number;
  used: number;
  spare: number;
}

/** How many bytes a volume with this many more is over one of its marks. */
function overMark({ size, used, spare }: Space, more: number, mark: keyof typeof MARKS): number {
  return used + more - (size - (1 - MARKS[mark]) * (size - used + spare));
}

/** `rollback` is kept warm for an endpoint's previous release, while there is room. */
type EvictionGroup = "idle" | "filling" | "rollback";

/** A replica that is not pinned, and is not the last good copy of its blob. */
export interface Resident {
  size: number;
  heat: number;
  group: EvictionGroup;
}

export interface Incoming {
  size: number;
  heat: number;
  isPinned: boolean;
}

/** Which of the coldest replicas make way for a new one. Gives nothing if the new one should not be made now. */
export function chooseVictims<R extends Resident>(
  volume: Space,
  residents: readonly R[],
  incoming: Incoming,
): R[] | undefined {
  const coldestFirst = (group: EvictionGroup): R[] =>
    residents.filter((resident) => resident.group === group).sort((a, b) => a.heat - b.heat);
  const [idle, filling] = [coldestFirst("idle"), coldestFirst("filling")];
  const isWorthMore = (resident: R): boolean => resident.group === "rollback" || resident.heat > incoming.heat;
  const victims: R[] = [];
  let used = volume.used + incoming.size;
  const evict = (resident: R): void => {
    victims.push(resident);
    used -= resident.size;
  };

  for (const resident of [...idle, ...(incoming.isPinned ? filling : []), ...coldestFirst("rollback")]) {
    if (used > volume.size) evict(resident);
  }
  if (used > volume.size) return undefined;
  // Any file may displace a hotter one, but only one at a time. The next file then takes this one's place, so reading
  // many files once does not push out the popular ones.
  if (!incoming.isPinned && filling.length > 0 && victims.some(isWorthMore)) return undefined;

  if (overMark(volume, incoming.size, "high") > 0) {
    for (const resident of idle.slice(victims.length))
      if (overMark(volume, used - volume.used, "low") > 0 && !isWorthMore(resident)) evict(resident);
  }
  return victims;
}

export type Evictable = Resident & { id: string; blobId: string; isHomeGood: boolean; isHomeExternal: boolean };

/** The blobs whose object in a user's bucket has just been found unchanged. */
export type VerifiedBlobs = ReadonlySet<string>;

/** Invariant 6: never the last good copy. */
export function mayEvict({ blobId, isHomeGood, isHomeExternal }: Evictable, verified: VerifiedBlobs): boolean {
  return isHomeGood && (!isHomeExternal || verified.has(blobId));
}

/** Each costs a request to a user's bucket, and the edge runtime allows an invocation 10,000 requests. */
const MOST_VERIFIED = 5000;

/** Invariant 6: only replicas, and none that is pinned. It reads `count` rows, however many the volume has. */
export async function coldest(
  db: Database,
  volumeId: string,
  group: EvictionGroup,
  count: number,
): Promise<Evictable[]> {
  const found = await rows<Evictable>(
    db,
    sql`
      select c.id, c.blob_id as "blobId", c.size::float8, ${group}::text as "group", homes.*, greatest(
        (select heat from reads where blob_id = c.blob_id and volume_id = c.volume_id),
        extract(epoch from c.created_at)::float8 * 1000 / ${HALF_LIFE_MS}) as heat
      from (
        select * from copies where volume_id = ${volumeId} and ${IS_UNPINNED} and ${EVICTION_GROUP} = ${group}
        order by known_heat limit ${count}
      ) c, lateral (
        select bool_or(state = 'ready') and not bool_or(state = 'damaged') as "isHomeGood",
          bool_or(state = 'ready' and object is not null) as "isHomeExternal"
        from copies where blob_id = c.blob_id and role = 'home'
      ) homes`,
  );
  return found.sort((a, b) => a.heat - b.heat);
}

/**
 * The coldest replicas that may go, first to go first: enough to free `lacking` bytes, or else all of them.
 * None is the last good copy of its blob (invariant 6).
 */
async function candidatesOn(
  db: Database,
  volumeId: string,
  lacking: number,
  mayGo: (replica: Evictable) => boolean,
): Promise<Evictable[]> {
  const enough = async (group: EvictionGroup, bytes: number): Promise<Evictable[]> => {
    for (let count = COLDEST_AT_ONCE; ; count *= 4) {
      const found = await coldest(db, volumeId, group, count);
      const free = found.filter((replica) => replica.isHomeGood && mayGo(replica));
      if (found.length < count || sum(free, ({ size }) => size) >= bytes) return free;
    }
  };
  const idle = await enough("idle", lacking);
  const rest = lacking - sum(idle, ({ size }) => size);
  return [...idle, ...(await enough("filling", rest)), ...(rest > 0 ? await enough("rollback", rest) : [])];
}

/**
 * An object's owner can overwrite it unseen, and its replica is then the last good copy. So before room is made for
 * `bytes`, and outside that transaction, the buckets are asked about the replicas that would go first.
 */
export async function verifyBeforeEviction(
  ctx: Context,
  { id, size }: VolumeRow,
  bytes: number,
): Promise<VerifiedBlobs> {
  const verified = new Set<string>();
  if (size === null) return verified;
  const space = { size, ...(await totalsOf(ctx.db, id)) };
  if (overMark(space, bytes, "high") <= 0 || space.own + space.pinned + bytes > size) return verified;
  const refused = new Set<string>();
  let toFree = overMark(space, bytes, "low");
  // Those whose object is not found unchanged are passed over, and others take their place.
  let refusedBefore: number;
  do {
    refusedBefore = refused.size;
    const first = await candidatesOn(ctx.db, id, space.used + bytes - size, ({ blobId }) => !refused.has(blobId));
    const unasked = first.filter(({ blobId, isHomeExternal }) => isHomeExternal && !verified.has(blobId));
    await inParallel(unasked, STORE_CALLS_AT_ONCE, async ({ blobId, size }) => {
      if (toFree <= 0 || verified.size + refused.size >= MOST_VERIFIED) return;
      const objects = (await readyCopies(ctx.db, blobId)).filter(({ copy }) => copy.object);
      if ((await checkExternalCopies(ctx, objects.slice(0, 1))).length === 0) return void refused.add(blobId);
      verified.add(blobId);
      toFree -= size;
    });
  } while (refused.size > refusedBefore && refused.size < MOST_VERIFIED);
  return verified;
}

/**
 * Evicts compact copies and then replicas for a new copy, and says whether it found room. What was decided before a lock
 * is decided again after it, until all the blobs that it touches are locked. Needs the volume's lock.
 */
export async function evictFor(
  ctx: Context,
  tx: Transaction,
  volume: VolumeRow,
  incoming: Incoming,
  verified: VerifiedBlobs,
): Promise<boolean> {
  const { id, size } = volume;
  if (size === null) return true;
  const isSafe = (replica: Evictable): boolean => mayEvict(replica, verified);
  const locked = new Set<string>();
  for (;;) {
    const space = { size, ...(await totalsOf(tx, id)) };
    if (overMark(space, incoming.size, "high") <= 0) return true;
    if (space.own + space.pinned + incoming.size > size) return false;
    if (space.compact > 0) {
      const lacking = space.used + incoming.size - size;
      if (lacking <= 0) return true;
      // If the totals are off and there was none to evict, replicas go after all.
      if (await evictCompactCopies(ctx, tx, volume, lacking)) continue;
    }
    const candidates = await candidatesOn(tx, id, space.used + incoming.size - size, isSafe);
    const victims = chooseVictims(space, candidates, incoming);
    if (!victims?.length) return victims !== undefined;
    const unlocked = victims.map(({ blobId }) => blobId).filter((blobId) => !locked.has(blobId));
    if (unlocked.length === 0) {
      await discardCopies(ctx, tx, isAnyOf(copies.id, victims));
      return true;
    }
    await lockBlobs(tx, unlocked, "change");
    for (const blobId of unlocked) locked.add(blobId);
  }
}
