// Reads ranges of a blob and codes them, for a sample or for good.

import { inParallel, intoBuffers, range } from "../protocol/batches.ts";
import { BLOCK_BYTES, type ByteRange } from "../protocol/checksums.ts";
import type { Segment } from "../protocol/compact/base-map.ts";
import type { CodedBlock } from "../protocol/compact/block-index.ts";
import { encodeAgainst, encodeBlock } from "../protocol/compact/encode.ts";
import { codeOf } from "../protocol/errors.ts";
import type { Placed } from "../server/core/copies/copies.ts";
import { lossIn, readCopy, readReference } from "../server/core/copies/objects.ts";
import { requestRecheck } from "../server/core/copies/repair.ts";
import type { ByteStream } from "../server/stores/store.ts";
import { checkedRead, suspectBases } from "./part-sender.ts";
import { retrying, type Step } from "./runner/step.ts";

/** Half a MiB in all, whatever the file's size. */
const SAMPLE = { ranges: 8, bytes: 64 * 1024 };
/** The same in more places, since a new version may change some tensors and not others. */
const DELTA_SAMPLE = { ranges: 32, bytes: 16 * 1024 };

/** Gives `code` the middles of equal stretches of a blob. The result scales a size from the sample to the whole. */
async function sample(
  { ctx, budget }: Step<unknown>,
  plain: Placed,
  { ranges, bytes }: typeof SAMPLE,
  code: (sampled: Buffer, where: ByteRange) => Promise<void>,
): Promise<(codedBytes: number) => number> {
  const { size } = plain.blob;
  const offsets = range(0, ranges).map((nth) => Math.floor(((nth + 0.5) * size) / ranges - bytes / 2));
  await inParallel(offsets, budget.codingLanes, async (offset) => {
    const where = { offset, length: bytes };
    const read = (): Promise<Buffer> => readInto(Buffer.allocUnsafe(bytes), readCopy(ctx, plain, where, "borrowed"));
    const sampled = await retrying(read).catch(async (error: unknown) => {
      if (lossIn(plain, error)) await requestRecheck(ctx, plain, 0);
      throw error;
    });
    await code(sampled, where);
  });
  ctx.memory.tally.use(plain.volume.id, { reads: ranges });
  return (codedBytes) => Math.ceil((size * codedBytes) / (ranges * bytes));
}

export async function sampleCompact(step: Step<unknown>, plain: Placed): Promise<number> {
  let coded = 0;
  const inAll = await sample(step, plain, SAMPLE, async (sampled) => {
    await step.ctx.pacer?.turn({ bytes: sampled.length });
    const { bytes } = await encodeBlock(sampled);
    coded += bytes.length;
  });
  return inAll(coded);
}

/** Codes the same bytes in both ways, so that the two estimates compare fairly. */
export async function sampleDelta(
  step: Step<unknown>,
  plain: Placed,
  map: Segment[],
  bases: Placed[],
): Promise<{ delta: number; compact: number }> {
  const coded = { delta: 0, compact: 0 };
  const inAll = await sample(step, plain, DELTA_SAMPLE, async (sampled, where) => {
    const reference = await loadReference(step, map, bases, where, Buffer.allocUnsafe(where.length));
    const [delta, compact] = await Promise.all([encodeAgainst(reference, sampled), encodeBlock(sampled)]);
    coded.delta += delta.bytes.length;
    coded.compact += compact.bytes.length;
  });
  return { delta: inAll(coded.delta), compact: inAll(coded.compact) };
}

async function readInto(buffer: Buffer, pieces: ByteStream): Promise<Buffer> {
  for await (const _ of intoBuffers(pieces, () => buffer));
  return buffer;
}

function loadReference(
  { ctx }: Step<unknown>,
  map: Segment[],
  bases: Placed[],
  of: ByteRange,
  into: Buffer,
): Promise<Buffer> {
  return retrying(() => readInto(into, readReference(ctx, map, bases, of))).catch(async (error: unknown) => {
    if (codeOf(error) === "not_found") await suspectBases(ctx, map, bases, of);
    throw error;
  });
}

/**
 * Codes whole blocks for `target`, and puts each one's coding in its place in `buffer`. One after the other, so that the event
 * loop and the threads that also serve files get their turns.
 */
export function encodeRange(
  step: Step<unknown>,
  plain: Placed,
  { copy: { baseMap }, bases = [] }: Placed,
  bytes: ByteRange,
  buffer: Buffer,
): Promise<CodedBlock[]> {
  const { ctx } = step;
  ctx.memory.tally.use(plain.volume.id, { reads: 1 });
  const placeOf = (nth: number): Buffer =>
    buffer.subarray(nth * BLOCK_BYTES, Math.min(bytes.length, (nth + 1) * BLOCK_BYTES));
  return retrying(async () => {
    // A delta's references take the places, and its blocks pass through one more.
    if (baseMap) await loadReference(step, baseMap.map, bases, bytes, buffer);
    const passing = baseMap && Buffer.allocUnsafeSlow(BLOCK_BYTES);
    const coded: CodedBlock[] = [];
    for await (const block of intoBuffers(checkedRead(ctx, plain, bytes), (nth) => passing ?? placeOf(nth))) {
      if (!step.isUrgent) await ctx.pacer?.turn({ bytes: block.length });
      const place = placeOf(coded.length);
      const made = await (passing ? encodeAgainst(place, block) : encodeBlock(block));
      coded.push({ method: made.method, bytes: place.subarray(0, made.bytes.copy(place)) });
    }
    return coded;
  });
}
