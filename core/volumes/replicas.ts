import { and, eq } from "drizzle-orm";
import { reads } from "../../schema/activity.ts";
import type { BlobRow } from "../../schema/blobs.ts";
import { copies } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import type { Placed } from "../blobs/copies.ts";
import { lockBlobs, readyCopies, standingCopies } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import type { Transaction } from "../database.ts";
import { only } from "../database.ts";
import { isPinned, usedBytes } from "./capacity.ts";
import type { Evictable, Vouched } from "./evictable.ts";
import { evict, evictableOn } from "./evictable.ts";
import { chooseVictims, MARKS } from "./eviction.ts";
import { heatOf } from "./heat.ts";
import { lockVolume } from "./lookup.ts";

/** Takes the space for a replica, by eviction if need be, and adds its row. Otherwise it says why not. */
export async function reserveReplica(
  ctx: Context,
  tx: Transaction,
  volumeId: string,
  blobId: string,
  vouched: Vouched,
): Promise<Placed | "no source" | "no room"> {
  const volume = await lockVolume(tx, volumeId);
  await lockBlobs(tx, [blobId], "change");
  const [standing] = await standingCopies(tx, volumeId, [blobId]);
  if (standing) return standing;
  const [source] = await readyCopies(tx, blobId);
  if (!source) return "no source";
  const { blob } = source;
  if (!(await evict(ctx, tx, () => victimsFor(ctx, tx, volume, blob, vouched)))) return "no room";
  const values = { blobId, volumeId, role: "replica", state: "writing", size: blob.size } as const;
  return { copy: only(await tx.insert(copies).values(values).returning()), blob, volume };
}

async function victimsFor(
  ctx: Context,
  tx: Transaction,
  { id, size: limit }: VolumeRow,
  { id: blobId, size }: BlobRow,
  vouched: Vouched,
): Promise<Evictable[] | undefined> {
  const used = await usedBytes(tx, id);
  if (limit === null || used + size <= limit * MARKS.high) return [];
  const [read] = await tx
    .select()
    .from(reads)
    .where(and(eq(reads.volumeId, id), eq(reads.blobId, blobId)));
  // The read that caused this fill may not have been flushed yet.
  const heat = Math.max(read?.heat ?? 0, heatOf(1, ctx.now()));
  const incoming = { size, heat, isPinned: await isPinned(tx, id, blobId) };
  return chooseVictims({ size: limit, used }, await evictableOn(tx, id, vouched), incoming);
}
