// Reading a stored copy to see whether it is right: the steps that all checks share.

import { createHash } from "node:crypto";
import { range } from "../../protocol/batches.ts";
import {
  BLOCK_BYTES,
  CHUNK_BYTES,
  CRC_BYTES,
  chunkCount,
  partCount,
  pieceOf,
  SHA256_BYTES,
} from "../../protocol/checksums.ts";
import { ignoring } from "../../protocol/errors.ts";
import { type BlobSums, BlockSums, joinSums } from "../../server/core/blobs/sums.ts";
import type { Context } from "../../server/core/context.ts";
import { confirmCopy } from "../../server/core/copies/checks.ts";
import { isCopyIn, objectKey, type Placed } from "../../server/core/copies/copies.ts";
import { lossIn, readCopy, sizeOfCopy } from "../../server/core/copies/objects.ts";
import { wholeParts } from "../../server/core/copies/parts.ts";
import { quarantine, rejectCopy } from "../../server/core/copies/repair.ts";
import { updateCopies } from "../../server/core/copies/states.ts";
import type { Transaction } from "../../server/core/database.ts";
import { storeNamed } from "../../server/core/stores.ts";
import { bucketOf } from "../../server/core/volumes/buckets.ts";
import { type Step, withinBudget } from "../runner/step.ts";
import { WeightsStart } from "./index-weights.ts";

/** The copy itself is wrong, as the store tells it. Any doubt is an ordinary error, and the job tries again. */
export class BadCopy extends Error {}

/** For a `catch`: turns the store's word that an object is gone into a verdict on the copy. */
export function asBadCopy(placed: Placed): (error: unknown) => never {
  return (error) => {
    const loss = lossIn(placed, error);
    throw loss ? new BadCopy(loss) : error;
  };
}

/** What a check found wrong with a copy, if anything. */
export async function flawIn(check: Promise<unknown>): Promise<string | undefined> {
  return check.then(
    () => undefined,
    (error: unknown) => (error instanceof BadCopy ? error.message : Promise.reject(error)),
  );
}

/** A copy in service is bad only if a check says so twice in a row. One failure could be the network's doing. */
export async function withSecondTry(check: () => Promise<unknown>): Promise<void> {
  if (await flawIn(check())) await check();
}

export async function takeOutOfService({ ctx, commit }: Step<unknown>, placed: Placed, problem: string): Promise<void> {
  const { id, state, role } = placed.copy;
  const isNew = state === "checking";
  const fields = { copy: id, role, volume: placed.volume.name, problem };
  ctx.log("warn", isNew ? "a new copy failed its check" : "a copy is bad", fields);
  await commit((tx) => (isNew ? rejectCopy : quarantine)(ctx, tx, placed, problem));
}

export async function checkSize(ctx: Context, placed: Placed): Promise<void> {
  const size = await sizeOfCopy(ctx, placed).catch(asBadCopy(placed));
  if (size !== placed.copy.size) throw new BadCopy(`its object has ${size} bytes, not ${placed.copy.size}`);
}

/** Reads one chunk of a copy and gives its sums. If the blob has a digest, the chunk must have the SHA-256 in that. */
export async function sumChunk(
  ctx: Context,
  placed: Placed,
  chunk: number,
  also?: (piece: Uint8Array) => void,
): Promise<BlobSums> {
  const { blob, copy, volume } = placed;
  const bytes = pieceOf(blob.size, CHUNK_BYTES, chunk);
  const hash = createHash("sha256");
  const blocks = new BlockSums(bytes.length, ctx.crc32);
  // Weights are indexed at a blob's first check.
  const start = chunk === 0 && blob.blockSums.length === 0 ? new WeightsStart() : undefined;
  try {
    for await (const piece of readCopy(ctx, placed, bytes, "borrowed")) {
      hash.update(piece);
      blocks.update(piece);
      also?.(piece);
      start?.take(piece);
    }
    const chunkSums = hash.digest();
    const expected = blob.chunkSums.subarray(chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES);
    if (blob.digest !== null && !chunkSums.equals(expected)) {
      const of = copy.object ? ` of ${bucketOf(ctx, volume).addressOf(copy.object.path)}` : "";
      throw new BadCopy(`the chunk at byte ${bytes.offset}${of} has the wrong SHA-256`);
    }
    await start?.index(ctx, placed);
    return { chunkSums, blockSums: blocks.sums };
  } catch (error) {
    return asBadCopy(placed)(error);
  }
}

/** Reads as many chunks as one step allows, going on after the blocks whose CRC32s are in `before`. */
export async function readChunks(
  step: Step<unknown>,
  placed: Placed,
  before: Buffer,
  mostChunks = Number.POSITIVE_INFINITY,
): Promise<{ read: BlobSums[]; isWhole: boolean }> {
  const [first, count] = [chunkCount((before.length / CRC_BYTES) * BLOCK_BYTES), chunkCount(placed.blob.size)];
  const wanted = range(first, Math.min(count, first + mostChunks));
  const read: BlobSums[] = [];
  await withinBudget(step, step.budget.checking, wanted, CHUNK_BYTES, async (chunk) => {
    read[chunk - first] = await sumChunk(step.ctx, placed, chunk);
  });
  return { read, isWhole: first + read.length === count };
}

/** Goes on with a copy's check for one step, and saves how far it got. True if it ended, and `pass` has committed. */
export async function readBack(
  step: Step<unknown>,
  placed: Placed,
  pass: (tx: Transaction, blockSums: Buffer) => Promise<void>,
  mostChunks?: number,
): Promise<boolean> {
  const { id, state, checkedSums: before } = placed.copy;
  const { read, isWhole } = await readChunks(step, placed, before, mostChunks);
  const checkedSums = Buffer.concat([before, joinSums(read).blockSums]);
  await step.commit((tx) => (isWhole ? pass(tx, checkedSums) : updateCopies(tx, isCopyIn(state, id), { checkedSums })));
  return isWhole;
}

/** Goes on reading a ready or damaged copy again for one step. */
export function rereadCopy(step: Step<unknown>, placed: Placed, mostChunks?: number): Promise<void> {
  return withSecondTry(async () => {
    await checkSize(step.ctx, placed);
    await readBack(step, placed, (tx) => confirmCopy(step.ctx, tx, placed), mostChunks);
  });
}

/** Invariant 3: completion kills the upload id first, so no URL can change the bytes once they have been read. */
export async function completeCopy(ctx: Context, placed: Placed): Promise<void> {
  const { copy, volume } = placed;
  const store = storeNamed(ctx, volume.store);
  const upload = { key: objectKey(copy.id), uploadId: copy.uploadId ?? "" };
  const parts = wholeParts(copy.size, (await store.listParts(upload).catch(ignoring("not_found"))) ?? []);
  if (parts.length === partCount(copy.size)) return store.completeUpload(upload, parts);
  // With no parts to join, either the upload is lost, or an earlier step has joined them and may have got no further.
  await checkSize(ctx, placed);
  await store.abortUploads(upload.key);
}
