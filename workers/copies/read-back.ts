import { createHash } from "node:crypto";
import { and, eq } from "drizzle-orm";
import type { LimitFunction } from "p-limit";
import { range } from "../../protocol/batches.ts";
import {
  BLOCK_BYTES,
  blockCount,
  CHUNK_BYTES,
  CRC_BYTES,
  chunkCount,
  partCount,
  pieceOf,
  SHA256_BYTES,
} from "../../protocol/checksums.ts";
import { ignoring } from "../../protocol/errors.ts";
import { copies } from "../../schema/blobs.ts";
import type { Context } from "../../server/core/context.ts";
import type { Placed } from "../../server/core/copies/copies.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import type { BlobSums } from "../../server/core/copies/merging.ts";
import { lossIn, readCopy, sizeOfCopy } from "../../server/core/copies/objects.ts";
import { wholeParts } from "../../server/core/copies/parts.ts";
import { quarantine } from "../../server/core/copies/repair.ts";
import { markSound } from "../../server/core/copies/soundness.ts";
import { storeNamed } from "../../server/core/stores.ts";
import { bucketOf } from "../../server/core/volumes/buckets.ts";
import { type Step, withinBudget } from "../runner/step.ts";
import { BlockSums } from "./block-sums.ts";
import { WeightsStart } from "./index-weights.ts";

/** The copy itself is wrong, as the store tells it. Any doubt is an ordinary error, and the job tries again. */
export class BadCopy extends Error {}

/** Turns the store's word that an object is gone into a verdict on the copy. */
export function asBadCopy<T>(placed: Placed, work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => {
    const loss = lossIn(placed, error);
    throw loss ? new BadCopy(loss) : error;
  });
}

/** Reads one chunk of a copy, and gives its SHA-256 and the CRC32s of its blocks. */
export function sumChunk(
  ctx: Context,
  placed: Placed,
  chunk: number,
  also?: (piece: Uint8Array) => void,
): Promise<BlobSums> {
  const bytes = pieceOf(placed.blob.size, CHUNK_BYTES, chunk);
  const hash = createHash("sha256");
  const blocks = new BlockSums(bytes.length, ctx.crc32);
  // Only at a blob's first check.
  const start = chunk === 0 && placed.blob.blockSums.length === 0 ? new WeightsStart() : undefined;
  const read = async (): Promise<BlobSums> => {
    for await (const piece of readCopy(ctx, placed, bytes, "borrowed")) {
      hash.update(piece);
      blocks.update(piece);
      also?.(piece);
      start?.take(piece);
    }
    const chunkSums = hash.digest();
    const { digest, chunkSums: expected } = placed.blob;
    if (digest === null || chunkSums.equals(expected.subarray(0, SHA256_BYTES))) await start?.index(ctx, placed);
    return { chunkSums, blockSums: blocks.sums };
  };
  return asBadCopy(placed, read());
}

/** Checks one chunk against the blob's SHA-256, if that has been taken, and gives the CRC32s of its blocks. */
export async function checkChunk(ctx: Context, placed: Placed, chunk: number): Promise<Buffer> {
  const { blob, copy, volume } = placed;
  const { chunkSums, blockSums } = await sumChunk(ctx, placed, chunk);
  if (
    blob.digest === null ||
    chunkSums.equals(blob.chunkSums.subarray(chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES))
  )
    return blockSums;
  const of = copy.object ? ` of ${bucketOf(ctx, volume).addressOf(copy.object.path)}` : "";
  throw new BadCopy(`the chunk at byte ${chunk * CHUNK_BYTES}${of} has the wrong SHA-256`);
}

export async function checkSize(ctx: Context, placed: Placed): Promise<void> {
  const size = await asBadCopy(placed, sizeOfCopy(ctx, placed));
  if (size !== placed.copy.size) throw new BadCopy(`its object has ${size} bytes, not ${placed.copy.size}`);
}

/** Goes on with the check of a copy for one step. Gives the CRC32s of all the blocks that have passed so far. */
export async function readBack(
  step: Step<unknown>,
  placed: Placed,
  streams: LimitFunction,
  mostChunks = Number.POSITIVE_INFINITY,
): Promise<{ sums: Buffer; isWhole: boolean }> {
  const { size, checkedSums } = placed.copy;
  const first = chunkCount((checkedSums.length / CRC_BYTES) * BLOCK_BYTES);
  const passed: Buffer[] = [];
  await withinBudget(
    step,
    streams,
    range(first, Math.min(chunkCount(size), first + mostChunks)),
    CHUNK_BYTES,
    async (chunk) => {
      passed[chunk - first] = await checkChunk(step.ctx, placed, chunk);
    },
  );
  const sums = Buffer.concat([checkedSums, ...passed]);
  return { sums, isWhole: sums.length === blockCount(size) * CRC_BYTES };
}

/** What is wrong with a copy, if a check fails twice in a row. One failure could be the network's doing. */
export async function flawFoundBy(check: () => Promise<unknown>): Promise<string | undefined> {
  const attempt = (): Promise<string | undefined> =>
    check().then(
      () => undefined,
      (error: unknown) => (error instanceof BadCopy ? error.message : Promise.reject(error)),
    );
  return (await attempt()) && attempt();
}

export async function takeOutOfService(step: Step<unknown>, placed: Placed, problem: string): Promise<void> {
  step.ctx.log("warn", "a copy is bad", {
    copy: placed.copy.id,
    role: placed.copy.role,
    volume: placed.volume.name,
    problem,
  });
  await step.commit((tx) => quarantine(step.ctx, tx, placed, problem));
}

/** Goes on reading a copy again for one step, and gives its flaw if it finds one. A whole pass marks it sound. */
export function reread(step: Step<unknown>, placed: Placed, mostChunks?: number): Promise<string | undefined> {
  const { ctx, budget } = step;
  const isUnchanged = and(eq(copies.id, placed.copy.id), eq(copies.state, placed.copy.state));
  return flawFoundBy(async () => {
    await checkSize(ctx, placed);
    const { sums, isWhole } = await readBack(step, placed, budget.checking, mostChunks);
    await step.commit(async (tx) => {
      if (isWhole) await markSound(ctx, tx, placed);
      else await tx.update(copies).set({ checkedSums: sums }).where(isUnchanged);
    });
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
