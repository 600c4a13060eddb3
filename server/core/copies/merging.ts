import { and, eq, inArray, sql } from "drizzle-orm";
import { digestOf } from "../../../protocol/checksums.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { uploadFiles } from "../../../schema/uploads.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { markForCollection } from "../copies/references.ts";
import { arrayOf, type Transaction } from "../database.ts";
import { activeCopies, indexChunks, lockBlobs, nowReady, type Placed, replaceDamaged } from "./copies.ts";
import { discardCopies } from "./states.ts";

export interface BlobSums {
  chunkSums: Buffer;
  blockSums: Buffer;
}

export function joinSums(all: BlobSums[]): BlobSums {
  return {
    chunkSums: Buffer.concat(all.map(({ chunkSums }) => chunkSums)),
    blockSums: Buffer.concat(all.map(({ blockSums }) => blockSums)),
  };
}

/**
 * Makes a copy that the service has read in full ready, under the account's one blob for that content. Its own blob
 * was unsummed, or a worker's claim. If the account has that content already, the two are merged. Gives the blob's id.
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
  const [current] = await tx
    .select()
    .from(copies)
    .where(and(eq(copies.id, copy.id), sql`state in ('checking', 'ready')`));
  if (!current) return undefined;
  const [twin] = await tx.select({ id: blobs.id }).from(blobs).where(isTwin);
  const blobId = twin?.id ?? blob.id;
  await tx
    .update(blobs)
    .set({ ...sums, digest, claimant: "", arrivalSums: null })
    .where(eq(blobs.id, blobId));
  await indexChunks(tx, blobId);
  if (blobId !== blob.id) {
    for (const table of [volumeFiles, uploadFiles])
      await tx.update(table).set({ blobId }).where(eq(table.blobId, blob.id));
    await tx.execute(sql`
      insert into weight_indexes select ${blobId}::uuid, summary, tensors from weight_indexes where blob_id = ${blob.id}
      on conflict do nothing`);
    await markForCollection(tx, sql`select unnest(${arrayOf([blob.id, blobId], "uuid")})`);
  }

  const rivals = (await activeCopies(tx, volume.id, [blobId]))
    .map((each) => each.copy)
    .filter(({ id }) => id !== copy.id);
  if (!copy.object && rivals.some(({ state, role }) => state === "ready" && role === "home")) {
    await discardCopies(ctx, tx, eq(copies.id, copy.id));
    return blobId;
  }
  // Equal objects in a user's bucket are each a copy, so that no model depends on another's folder.
  const going = rivals.filter(({ object }) => object?.path === copy.object?.path).map(({ id }) => id);
  await discardCopies(ctx, tx, inArray(copies.id, going));
  await replaceDamaged(ctx, tx, { ...copy, blobId });
  await tx
    .update(copies)
    .set({ blobId, ...nowReady() })
    .where(eq(copies.id, copy.id));
  return blobId;
}
