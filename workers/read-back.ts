import { createHash } from "node:crypto";
import type { LimitFunction } from "p-limit";
import { objectKey, type Placed } from "../core/blobs/copies.ts";
import type { Context } from "../core/context.ts";
import { storeNamed } from "../core/volumes/stores.ts";
import { range } from "../protocol/batches.ts";
import {
  BLOCK_BYTES,
  blockCount,
  CHUNK_BYTES,
  CRC_BYTES,
  chunkCount,
  pieceOf,
  SHA256_BYTES,
} from "../protocol/checksums.ts";
import { codeOf } from "../protocol/errors.ts";
import { BlockSums } from "./block-sums.ts";
import { type Step, withinBudget } from "./step.ts";

/** The copy itself is wrong, as the store tells it. Any doubt is an ordinary error, and the job tries again. */
export class BadCopy extends Error {}

/** Reads one chunk of a copy, checks it against the blob's SHA-256, and gives the CRC32s of its blocks. */
export async function checkChunk(ctx: Context, { copy, blob, volume }: Placed, chunk: number): Promise<Buffer> {
  const bytes = pieceOf(blob.size, CHUNK_BYTES, chunk);
  const hash = createHash("sha256");
  const blocks = new BlockSums(bytes.length);
  try {
    for await (const piece of storeNamed(ctx, volume.store).read(objectKey(copy.id), bytes, "borrowed")) {
      hash.update(piece);
      blocks.update(piece);
    }
  } catch (error) {
    throw codeOf(error) === "not_found" ? new BadCopy("its object is missing") : error;
  }
  const expected = blob.chunkSums.subarray(chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES);
  if (!hash.digest().equals(expected)) throw new BadCopy(`the chunk at byte ${bytes.offset} has the wrong SHA-256`);
  return blocks.sums;
}

export async function checkSize(ctx: Context, { copy, volume }: Placed): Promise<void> {
  const size = await storeNamed(ctx, volume.store).sizeOf(objectKey(copy.id));
  if (size === undefined) throw new BadCopy("its object is missing");
  if (size !== copy.size) throw new BadCopy(`its object has ${size} bytes, not ${copy.size}`);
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
