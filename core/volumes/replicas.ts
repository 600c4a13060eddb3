import { eq } from "drizzle-orm";
import { blobs, copies } from "../../schema/blobs.ts";
import { lockBlobs, type Placed, standingCopies } from "../blobs/copies.ts";
import type { Transaction } from "../database.ts";
import { usedBytes } from "./capacity.ts";
import { lockVolume } from "./lookup.ts";

/** Takes the space for a replica, and adds its row. Gives nothing if there is no room. */
export async function reserveReplica(tx: Transaction, volumeId: string, blobId: string): Promise<Placed | undefined> {
  const volume = await lockVolume(tx, volumeId);
  await lockBlobs(tx, [blobId], "keep");
  const [blob] = await tx.select({ size: blobs.size }).from(blobs).where(eq(blobs.id, blobId));
  if (!blob || (await usedBytes(tx, volumeId)) + blob.size > (volume.size ?? Number.POSITIVE_INFINITY))
    return undefined;
  await tx
    .insert(copies)
    .values({ blobId, volumeId, role: "replica", state: "writing", size: blob.size })
    .onConflictDoNothing();
  return (await standingCopies(tx, volumeId, [blobId]))[0];
}
