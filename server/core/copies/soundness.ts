import { and, eq, sql } from "drizzle-orm";
import { copies } from "../../../schema/blobs.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import type { Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { makeRoom } from "../volumes/room.ts";
import { activeCopies, lockBlobs, nowReady, type Placed } from "./copies.ts";
import { markForCollection } from "./references.ts";
import { discardCopies } from "./states.ts";

/** Records that a whole copy was read and found right. A damaged one that is whole again returns to service. */
export async function markSound(ctx: Context, tx: Transaction, { copy, blob, volume }: Placed): Promise<void> {
  const home = copy.state === "damaged" ? await lockVolume(tx, volume.id) : undefined;
  await lockBlobs(tx, [copy.blobId], "change");
  // A reading that began before the copy was found bad says nothing of it now.
  const isAsRead = and(eq(copies.id, copy.id), eq(copies.state, copy.state));
  if ((await tx.$count(copies, isAsRead)) === 0) return;
  if (blob.digest === null) await nudge(tx, newJob("sum", { blobId: blob.id }, volume));
  if (home) {
    const [standing] = await activeCopies(tx, copy.volumeId, [copy.blobId]);
    if (standing && !copy.object) await discardCopies(ctx, tx, eq(copies.id, standing.copy.id));
    // It has not counted as used, so its room may have gone to another.
    await makeRoom(ctx, tx, home, copy.size, new Set());
    // Other copies may have been kept only to restore this one from.
    await markForCollection(tx, sql`select ${copy.blobId}::uuid`);
  }
  await tx.update(copies).set(nowReady()).where(isAsRead);
}
