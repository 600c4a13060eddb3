// Gives recorded blobs their rows again, with the home copies that the stores still hold.

import { eq, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { CHUNK_BYTES } from "../../../protocol/checksums.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { RecordedCopy, RecordedFile } from "../../../protocol/records.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import { weightIndexes } from "../../../schema/models.ts";
import { strays } from "../../../schema/records.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { indexChunks } from "../blobs/blobs.ts";
import type { BlobSums } from "../blobs/sums.ts";
import type { Context } from "../context.ts";
import { adoptCopy } from "../copies/checks.ts";
import { activeCopies, findCopies, objectKey } from "../copies/copies.ts";
import { discardCopies, moveCopies, putRecoveredCopies } from "../copies/states.ts";
import { arrayOf, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import type { Replay } from "./replay.ts";

/** A replay, and the volume that it is putting content on. */
export type Home = Replay & { volume: VolumeRow };

/** What a record says of a blob that has been summed. */
type Content = Omit<RecordedFile, "path" | "kind">;

function sumsOf({ chunkSums, blockSums }: Pick<Content, "chunkSums" | "blockSums">): BlobSums {
  return { chunkSums: Buffer.from(chunkSums, "base64"), blockSums: Buffer.from(blockSums, "base64") };
}

/** A backup may hold a file as it was before it had been summed or checked, with the copy that the version then took. */
async function adoptEarlyCopies(ctx: Context, tx: Transaction, files: Content[]): Promise<void> {
  const byCopy = new Map(files.flatMap((file) => file.copies.map(({ id }) => [id, file] as const)));
  const isEarly = sql`${copies.id} = any(${arrayOf(byCopy.keys(), "uuid")}) and (digest is null or claimant <> '')`;
  for (const placed of await findCopies(tx, isEarly)) {
    const file = byCopy.get(placed.copy.id);
    if (!file) continue;
    // A file that comes in parts has no size until it is whole.
    const { size } = file;
    await tx.update(blobs).set({ size }).where(eq(blobs.id, placed.blob.id));
    await moveCopies(tx, "submit", eq(copies.id, placed.copy.id), { size });
    await adoptCopy(ctx, tx, { ...placed, blob: { ...placed.blob, size } }, sumsOf(file));
  }
}

/** Gives each digest's blob, for a page of files. */
export async function recoverBlobs(home: Home, tx: Transaction, page: Content[]): Promise<Map<string, string>> {
  const { accountId } = home;
  const files = [...new Map(page.map((file) => [file.digest, file])).values()];
  await adoptEarlyCopies(home.ctx, tx, files);
  const made = await tx
    .insert(blobs)
    .values(files.map(({ size, digest, sha256, ...file }) => ({ accountId, size, digest, sha256, ...sumsOf(file) })))
    .onConflictDoUpdate({
      target: [blobs.accountId, blobs.digest, blobs.claimant],
      set: { blockSums: sql`excluded.block_sums`, mayBeLoose: true },
    })
    .returning({ id: blobs.id, digest: blobs.digest });
  const blobIds = new Map(made.map(({ digest, id }) => [String(digest), id]));
  const placed = files.map((file) => ({ ...file, blobId: blobIds.get(file.digest) ?? "" }));
  for (const { blobId, size, weights } of placed) {
    if (size > CHUNK_BYTES) await indexChunks(tx, blobId);
    const index = weights && { blobId, ...weights };
    if (index) await tx.insert(weightIndexes).values(index).onConflictDoNothing();
  }
  await recoverCopies(home, tx, placed);
  return blobIds;
}

/**
 * Puts recorded copies in service, in place of any other on the volume. The service checked them before they were
 * recorded (invariant 2), and no object is ever written again (invariant 3). Needs the blobs' locks.
 */
export async function recoverCopies(
  { ctx, volume, listings }: Home,
  tx: Transaction,
  wanted: { blobId: string; size: number; copies: RecordedCopy[] }[],
): Promise<void> {
  const exists = ({ id }: RecordedCopy): boolean => listings.get(volume.store ?? "")?.has(objectKey(id)) ?? true;
  const atHome = { volumeId: volume.id, role: "home", checkedAt: new Date(ctx.now()) } as const;
  const byBlob = wanted.map(({ copies: all, blobId, size }) =>
    all.map((copy) => ({ ...copy, ...atHome, blobId, size })),
  );

  // Only a user's bucket can hold one content in several objects.
  const found = byBlob.flatMap((all) => all.filter(exists).slice(0, volume.bucket ? undefined : 1));
  const ids = found.map(({ id }) => id);
  const blobIds = found.map(({ blobId }) => blobId);
  const isRival = sql`volume_id = ${volume.id} and blob_id = any(${arrayOf(blobIds, "uuid")})
    and id <> all(${arrayOf(ids, "uuid")}) and (object is null or state = 'damaged')`;
  await discardCopies(ctx, tx, isRival);
  for (const some of inPages(found, PAGE_FILES)) await putRecoveredCopies(tx, some);
  await tx.delete(strays).where(sql`store = ${volume.store} and key = any(${arrayOf(ids.map(objectKey), "text")})`);

  // A missing one gets a row too, so that it is made again from a replica, or returns to service if it is put back.
  for (const missing of byBlob.flatMap((all) => (all.some(exists) ? [] : all.slice(0, 1)))) {
    const others = await activeCopies(tx, volume.id, [missing.blobId]);
    if (others.some(({ copy }) => copy.state === "ready" && copy.role === "home")) continue;
    await putRecoveredCopies(tx, [missing], "its object is missing");
    await nudge(tx, newJob("restore", { blobId: missing.blobId, volumeId: volume.id }, volume));
  }
}
