// What follows when a copy has been read in full and found right. repair.ts has what follows when it is wrong.

import { and, eq, inArray, sql } from "drizzle-orm";
import { digestOf } from "../../../protocol/checksums.ts";
import { blobs, type CopyRow, copies } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { uploadFiles } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { indexChunks, isCompileCache, lockBlobs, markForCollection } from "../blobs/blobs.ts";
import type { BlobSums } from "../blobs/sums.ts";
import type { Context } from "../context.ts";
import { isAnyOf, type Transaction } from "../database.ts";
import { enqueue, FORM_CHECK_PRIORITY, newJob, nudge } from "../jobs/queue.ts";
import { addCopyRecord } from "../records/outbox.ts";
import { makeRoom } from "../volumes/room.ts";
import { jobsForFormBeside } from "./compact-demand.ts";
import { activeCopies, isCopyIn, isDamagedOn, type Placed } from "./copies.ts";
import { isAwaited, wakeFills } from "./form-waits.ts";
import { discardCopies, moveCopies } from "./states.ts";

/** Hands copies whose parts are all in the store to the job that checks them. */
export async function submitForCheck(tx: Transaction, volume: VolumeRow, copyIds: string[]): Promise<void> {
  const submitted = await moveCopies(tx, "submit", inArray(copies.id, copyIds)).returning();
  const checks = submitted.map(({ id, role }) => ({
    ...newJob("verify", { copyId: id }, volume),
    ...((role === "delta" || role === "compact") && { priority: FORM_CHECK_PRIORITY }),
  }));
  await enqueue(tx, checks);
}

/** Puts a new copy in service, once it has been found to have its blob's SHA-256s. */
export async function acceptCopy(ctx: Context, tx: Transaction, placed: Placed, blockSums: Buffer): Promise<void> {
  const { copy, blob } = placed;
  const isShared = !isCompileCache(blob);
  if (isShared && blob.claimant !== "")
    return void (await adoptCopy(ctx, tx, placed, { chunkSums: blob.chunkSums, blockSums }));
  await lockBlobs(tx, [blob.id], "change");
  if ((await moveCopies(tx, "accept", eq(copies.id, copy.id)).returning()).length === 0) return;
  if (copy.blockIndex) return (await isAwaited(tx, copy)) ? wakeFills(tx, blob.id) : undefined;
  if (blob.blockSums.length > 0) {
    await replaceDamaged(ctx, tx, copy);
    return nudge(tx, await jobsForFormBeside(tx, placed));
  }
  await tx.update(blobs).set({ blockSums }).where(eq(blobs.id, blob.id));
  if (isShared) await indexChunks(tx, blob.id);
}

/**
 * Puts a copy in service under the account's one blob for its content, and gives that blob's id. Its own blob was
 * unsummed, or a worker's claim. If the account has the content already, the two blobs are merged.
 */
export async function adoptCopy(
  ctx: Context,
  tx: Transaction,
  { copy, blob, volume }: Placed,
  sums: BlobSums,
): Promise<string | undefined> {
  // Whoever makes a new reference to such a blob holds this lock too.
  await lockVolume(tx, volume.id);
  const digest = digestOf(blob.size, sums.chunkSums);
  const isTwin = and(eq(blobs.accountId, blob.accountId), eq(blobs.digest, digest), eq(blobs.claimant, ""));
  await lockBlobs(tx, sql`select id from blobs where id = ${blob.id} or ${isTwin}`, "change");
  const isThis = eq(copies.id, copy.id);
  if ((await tx.$count(copies, and(isThis, sql`state in ('checking', 'ready')`))) === 0) return undefined;
  const [twin] = await tx.select({ id: blobs.id }).from(blobs).where(isTwin);
  const blobId = twin?.id ?? blob.id;
  const summed = { ...sums, digest, claimant: "", arrivalSums: null };
  await tx.update(blobs).set(summed).where(eq(blobs.id, blobId));
  await indexChunks(tx, blobId);
  if (blobId !== blob.id) await moveReferences(tx, blob.id, blobId);

  const onVolume = await activeCopies(tx, volume.id, [blobId]);
  const others = onVolume.map((each) => each.copy).filter(({ id }) => id !== copy.id);
  if (!copy.object && others.some(({ state, role }) => state === "ready" && role === "home")) {
    await discardCopies(ctx, tx, isThis);
    return blobId;
  }
  // Equal objects in a user's bucket are each a copy, so that no model depends on another's folder.
  const replaced = others.filter(({ object }) => object?.path === copy.object?.path);
  await discardCopies(ctx, tx, isAnyOf(copies.id, replaced));
  await replaceDamaged(ctx, tx, { ...copy, blobId });
  await moveCopies(tx, "adopt", isThis, { blobId });
  await nudge(tx, await jobsForFormBeside(tx, { copy, blob: { ...blob, id: blobId }, volume }));
  return blobId;
}

async function moveReferences(tx: Transaction, fromId: string, blobId: string): Promise<void> {
  for (const table of [volumeFiles, uploadFiles])
    await tx.update(table).set({ blobId }).where(eq(table.blobId, fromId));
  await tx.execute(sql`
    insert into weight_indexes select ${blobId}::uuid, summary, tensors from weight_indexes where blob_id = ${fromId}
    on conflict do nothing`);
  await markForCollection(tx, [fromId, blobId]);
}

/** Notes that a copy has been read again and found right. A damaged one that is whole again returns to service. */
export async function confirmCopy(ctx: Context, tx: Transaction, placed: Placed): Promise<void> {
  const { copy, blob, volume } = placed;
  const home = copy.state === "damaged" ? await lockVolume(tx, volume.id) : undefined;
  await lockBlobs(tx, [blob.id], "change");
  // A reading that began before the copy was found bad says nothing of it now.
  const isAsRead = isCopyIn(copy.state, copy.id);
  if ((await tx.$count(copies, isAsRead)) === 0) return;
  if (blob.digest === null) await nudge(tx, newJob("sum", { blobId: blob.id }, volume));
  if (home) {
    const [replacement] = await activeCopies(tx, volume.id, [blob.id]);
    if (replacement && !copy.object) await discardCopies(ctx, tx, eq(copies.id, replacement.copy.id));
    // A damaged copy does not count as used, so its room may have gone to another.
    await makeRoom(ctx, tx, home, copy.size, new Set());
    // Other copies may have been kept only to restore this one from.
    await markForCollection(tx, [blob.id]);
  }
  await moveCopies(tx, "confirm", isAsRead);
  if (home) await nudge(tx, await jobsForFormBeside(tx, placed));
}

/** Discards the damaged copies that a ready one takes the place of. Needs the blob's lock. */
export async function replaceDamaged(ctx: Context, tx: Transaction, ready: CopyRow): Promise<void> {
  const isDamaged = isDamagedOn(ready.volumeId, ready.blobId);
  if ((await tx.$count(copies, isDamaged)) === 0) return;
  await discardCopies(ctx, tx, isDamaged);
  // Other copies may have been kept only to restore it from.
  await markForCollection(tx, [ready.blobId]);
  await addCopyRecord(ctx, tx, ready);
}
