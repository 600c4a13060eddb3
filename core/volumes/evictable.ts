import { sql } from "drizzle-orm";
import { inParallel } from "../../protocol/batches.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { discardCopies, lockBlobs, readyCopies } from "../blobs/copies.ts";
import { lookAtObjects } from "../blobs/objects.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { arrayOf, rows } from "../database.ts";
import { pinnedBy, pinnedOn, usedBytes } from "./capacity.ts";
import type { Resident } from "./eviction.ts";
import { MARKS } from "./eviction.ts";
import { HALF_LIFE_MS } from "./heat.ts";

export type Evictable = Resident & { id: string; blobId: string; isHomeExternal: boolean };

/** The blobs whose object in a user's bucket has just been found unchanged. */
export type Vouched = ReadonlySet<string>;

/** Each costs a request to a user's bucket, of which the edge runtime allows 10,000. */
const MOST_VOUCHED = 5000;
const STANDINGS: Resident["standing"][] = ["idle", "filling", "rollback"];

/** Invariant 6: only replicas, none that is pinned, and none whose blob has no good home copy. */
function candidatesOn(db: Database, volumeId: string): Promise<Evictable[]> {
  const homes = sql`select from copies home where home.blob_id = c.blob_id and home.role = 'home'`;
  return rows<Evictable>(
    db,
    sql`
      select c.id, c.blob_id as "blobId", c.size::float8,
        greatest(reads.heat, extract(epoch from c.created_at)::float8 * 1000 / ${HALF_LIFE_MS}) as heat,
        case
          when c.state <> 'ready' then 'filling'
          when c.blob_id in (${pinnedBy(volumeId, sql`r.state = 'previous'`)}) then 'rollback'
          else 'idle'
        end as standing,
        exists (${homes} and home.state = 'ready' and home.object is not null) as "isHomeExternal"
      from copies c left join reads using (volume_id, blob_id)
      where c.volume_id = ${volumeId} and c.role = 'replica' and c.state in ${STANDING}
        and not exists (${pinnedOn(volumeId)} and f.blob_id = c.blob_id)
        and exists (${homes} and home.state = 'ready') and not exists (${homes} and home.state = 'damaged')`,
  );
}

export async function evictableOn(tx: Transaction, volumeId: string, vouched: Vouched): Promise<Evictable[]> {
  return (await candidatesOn(tx, volumeId)).filter(
    ({ blobId, isHomeExternal }) => !isHomeExternal || vouched.has(blobId),
  );
}

/**
 * An object's owner can overwrite it unseen, and its replica is then the last good copy. So before room is made for
 * `bytes`, and outside that transaction, the buckets are asked about the replicas that would go first.
 */
export async function vouchForVictims(ctx: Context, { id, size }: VolumeRow, bytes: number): Promise<Vouched> {
  const vouched = new Set<string>();
  const used = size === null ? 0 : await usedBytes(ctx.db, id);
  if (size === null || used + bytes <= size * MARKS.high) return vouched;
  const first = (await candidatesOn(ctx.db, id))
    .filter(({ isHomeExternal }) => isHomeExternal)
    .sort((a, b) => STANDINGS.indexOf(a.standing) - STANDINGS.indexOf(b.standing) || a.heat - b.heat);
  let toFree = used + bytes - size * MARKS.low;
  await inParallel(first.slice(0, MOST_VOUCHED), STORE_CALLS_AT_ONCE, async ({ blobId, size }) => {
    if (toFree <= 0) return;
    const objects = (await readyCopies(ctx.db, blobId)).filter(({ copy }) => copy.object);
    if ((await lookAtObjects(ctx, objects.slice(0, 1))).length === 0) return;
    vouched.add(blobId);
    toFree -= size;
  });
  return vouched;
}

/**
 * Evicts what `choose` picks, and says whether it found room. What was decided before a lock is decided again after
 * it, until all the blobs that it touches are locked.
 */
export async function evict(
  ctx: Context,
  tx: Transaction,
  choose: () => Promise<Evictable[] | undefined>,
): Promise<boolean> {
  for (const locked = new Set<string>(); ; ) {
    const victims = await choose();
    if (!victims?.length) return victims !== undefined;
    const unlocked = victims.map(({ blobId }) => blobId).filter((id) => !locked.has(id));
    if (unlocked.length === 0) {
      await discardCopies(
        ctx,
        tx,
        sql`id = any(${arrayOf(
          victims.map(({ id }) => id),
          "uuid",
        )})`,
      );
      return true;
    }
    await lockBlobs(tx, unlocked, "change");
    for (const id of unlocked) locked.add(id);
  }
}
