// Reads a blob's bytes out of its compact form.

import { inLengths, mapInOrder } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, type ByteRange, blockCount, pieceOf, type Run } from "../../../protocol/checksums.ts";
import { BlockIndex } from "../../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../../protocol/compact/decode.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Placed } from "./copies.ts";

/** One block is inflated while the next arrives. A job reads many ranges at once, and those fill the cores. */
const BLOCKS_AT_ONCE = 2;

/** A step reads thousands of ranges of one copy, and its index is parsed for the first. */
const parsed = new WeakMap<Buffer, BlockIndex>();

function indexOf(entries: Buffer, size: number): BlockIndex {
  const index = parsed.get(entries) ?? new BlockIndex(entries, size);
  parsed.set(entries, index);
  return index;
}

function runOf({ offset, length }: ByteRange): Run {
  return { from: Math.floor(offset / BLOCK_BYTES), to: blockCount(offset + length) };
}

/** The range of a copy's object that holds this range of its blob. */
export function storedRange({ copy: { blockIndex }, blob }: Placed, range: ByteRange): ByteRange {
  return blockIndex ? indexOf(blockIndex, blob.size).rangeOf(runOf(range)) : range;
}

/** A range of the blob, from `read`, which gives ranges of the object. Throws `BadCoding`. The caller checks the sums. */
export async function* decodeRange(
  entries: Buffer,
  size: number,
  range: ByteRange,
  read: (stored: ByteRange) => ByteStream,
): ByteStream {
  const index = indexOf(entries, size);
  const run = runOf(range);
  const lengthOf = (nth: number): number => index.rangeOf({ from: run.from + nth, to: run.from + nth + 1 }).length;
  yield* mapInOrder(inLengths(read(index.rangeOf(run)), lengthOf), BLOCKS_AT_ONCE, async (bytes, nth) => {
    const { offset, length } = pieceOf(size, BLOCK_BYTES, run.from + nth);
    const block = Buffer.allocUnsafe(length);
    await decodeBlock({ method: index.methodOf(run.from + nth), bytes }, block);
    return block.subarray(Math.max(0, range.offset - offset), range.offset + range.length - offset);
  });
}
