import { and, eq, sql } from "drizzle-orm";
import { reads } from "../../schema/activity.ts";
import { copies, STANDING } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { discardCopies, lockBlobs, type Placed, readyCopies, standingCopies } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import { arrayOf, rows, type Transaction } from "../database.ts";
import { isPinned, pinnedBy, pinnedOn, usedBytes } from "./capacity.ts";
import { chooseVictims, MARKS, type Resident } from "./eviction.ts";
import { HALF_LIFE_MS, heatOf } from "./heat.ts";
import { lockVolume } from "./lookup.ts";

type Evictable = Resident & { id: string; blobId: string };

/** Takes the space for a replica, by eviction if need be, and adds its row. Otherwise it says why not. */
export async function reserveReplica(
  ctx: Context,
  tx: Transaction,
  volumeId: string,
  blobId: string,
): Promise<Placed | "no source" | "no room"> {
  const volume = await lockVolume(tx, volumeId);
  const locked = new Set<string>();
  // What was decided before a lock is decided again after it, until all the blobs that it touches are locked.
  for (let wanted = [blobId]; ; ) {
    await lockBlobs(tx, wanted, "change");
    for (const id of wanted) locked.add(id);
    const [standing] = await standingCopies(tx, volumeId, [blobId]);
    if (standing) return standing;
    const [source] = await readyCopies(tx, blobId);
    if (!source) return "no source";
    const { size } = source.blob;
    const victims = await makeRoom(ctx, tx, volume, blobId, size);
    if (!victims) return "no room";
    wanted = victims.map((victim) => victim.blobId).filter((id) => !locked.has(id));
    if (wanted.length > 0) continue;

    if (victims.length > 0)
      await discardCopies(
        ctx,
        tx,
        sql`id = any(${arrayOf(
          victims.map(({ id }) => id),
          "uuid",
        )})`,
      );
    const [copy] = await tx
      .insert(copies)
      .values({ blobId, volumeId, role: "replica", state: "writing", size })
      .returning();
    if (copy) return { copy, blob: source.blob, volume };
  }
}

async function makeRoom(
  ctx: Context,
  tx: Transaction,
  { id, size: limit }: VolumeRow,
  blobId: string,
  size: number,
): Promise<Evictable[] | undefined> {
  const used = await usedBytes(tx, id);
  if (limit === null || used + size <= limit * MARKS.high) return [];
  const [read] = await tx
    .select()
    .from(reads)
    .where(and(eq(reads.volumeId, id), eq(reads.blobId, blobId)));
  // The read that caused this fill may not have been flushed yet.
  const heat = Math.max(read?.heat ?? 0, heatOf(1, ctx.now()));
  return chooseVictims({ size: limit, used }, await evictableOn(tx, id), {
    size,
    heat,
    isPinned: await isPinned(tx, id, blobId),
  });
}

/** Invariant 6: only replicas, none that is pinned, and none whose blob has no good home copy. */
function evictableOn(tx: Transaction, volumeId: string): Promise<Evictable[]> {
  return rows<Evictable>(
    tx,
    sql`
      select c.id, c.blob_id as "blobId", c.size::float8,
        greatest(reads.heat, extract(epoch from c.created_at)::float8 * 1000 / ${HALF_LIFE_MS}) as heat,
        case when c.state <> 'ready' then 'filling'
          when c.blob_id in (${pinnedBy(volumeId, sql`r.state = 'previous'`)}) then 'rollback'
          else 'idle' end as standing
      from copies c left join reads using (volume_id, blob_id)
      where c.volume_id = ${volumeId} and c.role = 'replica' and c.state in ${STANDING}
        and not exists (${pinnedOn(volumeId)} and f.blob_id = c.blob_id)
        and exists (select from copies home where home.blob_id = c.blob_id and home.role = 'home' and home.state = 'ready')`,
  );
}
