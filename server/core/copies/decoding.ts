// Reads a blob's bytes out of its compact form.

import { intoBuffers } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, type ByteRange, blockCount, pieceOf, type Run } from "../../../protocol/checksums.ts";
import { BlockIndex } from "../../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../../protocol/compact/decode.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Placed } from "./copies.ts";

/** Each has room for a block in both forms. With new ones, V8 would spend longer collecting them than decoding takes. */
const spareBuffers: Buffer[] = [];
/** As many as the parts that a runner copies at once. */
const MOST_SPARE = 32;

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

/**
 * A range of the blob, from `read`, which gives ranges of the object. Each piece is valid only until the next is asked
 * for. Throws `BadCoding`. The caller checks the sums.
 */
export async function* decodeRange(
  entries: Buffer,
  size: number,
  range: ByteRange,
  read: (stored: ByteRange) => ByteStream,
): ByteStream {
  const index = indexOf(entries, size);
  const run = runOf(range);
  const buffer = spareBuffers.pop() ?? Buffer.allocUnsafeSlow(2 * BLOCK_BYTES);
  const codedPlace = (nth: number): Buffer =>
    buffer.subarray(BLOCK_BYTES, BLOCK_BYTES + index.rangeOf({ from: run.from + nth, to: run.from + nth + 1 }).length);
  let block = run.from;
  for await (const bytes of intoBuffers(read(index.rangeOf(run)), codedPlace)) {
    const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
    const plain = buffer.subarray(0, length);
    await decodeBlock({ method: index.methodOf(block++), bytes }, plain);
    yield plain.subarray(Math.max(0, range.offset - offset), range.offset + range.length - offset);
  }
  // Not after a failure, when a dying socket may still hold it.
  if (spareBuffers.length < MOST_SPARE) spareBuffers.push(buffer);
}
