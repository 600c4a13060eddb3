import { and, eq } from "drizzle-orm";
import { reads } from "../../../schema/activity.ts";
import { copies } from "../../../schema/blobs.ts";
import { versionFiles } from "../../../schema/models.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import type { Placed } from "../copies/copies.ts";
import { activeCopies, isDamagedOn, lockBlobs, readyCopies } from "../copies/copies.ts";
import type { Transaction } from "../database.ts";
import { only } from "../database.ts";
import type { VerifiedBlobs } from "./evictable.ts";
import { evict, victimsOn } from "./evictable.ts";
import { heatOf } from "./heat.ts";
import { isPinned } from "./pins.ts";

/** Takes the space for a replica, by eviction if need be, and adds its row. Otherwise it says why not. */
export async function reserveReplica(
  ctx: Context,
  tx: Transaction,
  volumeId: string,
  blobId: string,
  verified: VerifiedBlobs,
): Promise<Placed | "no source" | "no room"> {
  const volume = await lockVolume(tx, volumeId);
  await lockBlobs(tx, [blobId], "change");
  const [standing] = await activeCopies(tx, volumeId, [blobId]);
  if (standing) return standing;
  const [source] = await readyCopies(tx, blobId);
  // A fill can outlast the version that was missed, and collection would then never look at its replica.
  const [listed] = await tx.select().from(versionFiles).where(eq(versionFiles.blobId, blobId)).limit(1);
  if (!source || !listed) return "no source";
  const { blob } = source;
  const [read] = await tx
    .select()
    .from(reads)
    .where(and(eq(reads.volumeId, volumeId), eq(reads.blobId, blobId)));
  // The read that caused this fill may not have been flushed yet.
  const heat = Math.max(read?.heat ?? 0, heatOf(1, ctx.now()));
  const incoming = { size: blob.size, heat, isPinned: await isPinned(tx, volumeId, blobId) };
  if (!(await evict(ctx, tx, () => victimsOn(tx, volume, incoming, verified)))) return "no room";
  // Once ready it takes the place of a damaged home copy here, if there is one.
  const role = (await tx.$count(copies, isDamagedOn(volumeId, blobId))) > 0 ? "home" : "replica";
  const values = { blobId, volumeId, role, state: "writing", size: blob.size, knownHeat: heat } as const;
  return { copy: only(await tx.insert(copies).values(values).returning()), blob, volume };
}
