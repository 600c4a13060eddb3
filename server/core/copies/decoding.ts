// Reads a blob's bytes out of its compact form, or a delta.

import { range as between, intoBuffers } from "../../../protocol/batches.ts";
import {
  BLOCK_BYTES,
  type ByteRange,
  blockCount,
  bytesOfRun,
  pieceOf,
  type Run,
  runsOf,
} from "../../../protocol/checksums.ts";
import { BlockIndex, DELTA_FORMAT, needsReference } from "../../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../../protocol/compact/decode.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Placed } from "./copies.ts";

/** Each has room for a block in both forms. With new ones, V8 would spend longer collecting them than decoding takes. */
const spareBuffers: Buffer[] = [];
/** As many as the parts that a runner copies at once. */
const MOST_SPARE = 32;

/** A step reads thousands of ranges of one copy, and its index is parsed for the first. */
const parsed = new WeakMap<Buffer, BlockIndex>();

function indexOf(entries: Buffer, size: number, isDelta: boolean): BlockIndex {
  const index = parsed.get(entries) ?? new BlockIndex(entries, size, isDelta ? DELTA_FORMAT : undefined);
  parsed.set(entries, index);
  return index;
}

function runOf({ offset, length }: ByteRange): Run {
  return { from: Math.floor(offset / BLOCK_BYTES), to: blockCount(offset + length) };
}

/** The range of a copy's object that holds this range of its blob. */
export function storedRange({ copy: { blockIndex, baseMap }, blob }: Placed, range: ByteRange): ByteRange {
  return blockIndex ? indexOf(blockIndex, blob.size, baseMap !== null).rangeOf(runOf(range)) : range;
}

type Read = (range: ByteRange) => ByteStream;

/**
 * A range of the blob, from `read`, which gives ranges of the object, and for a delta from `readReference` too. Each piece is
 * valid only until the next is asked for. Throws `BadCoding`. The caller checks the sums.
 */
export async function* decodeRange(
  entries: Buffer,
  size: number,
  range: ByteRange,
  read: Read,
  readReference?: Read,
): ByteStream {
  const index = indexOf(entries, size, readReference !== undefined);
  const run = runOf(range);
  const blocks = between(run.from, run.to);
  const lengthOf = (block: number): number => index.rangeOf({ from: block, to: block + 1 }).length;
  const buffer = spareBuffers.pop() ?? Buffer.allocUnsafeSlow(2 * BLOCK_BYTES);
  const lengths = blocks.map(lengthOf).filter((length) => length > 0);

  async function* stored(): ByteStream {
    if (lengths.length > 0) yield* read(index.rangeOf(run));
  }
  async function* references(): ByteStream {
    const needed = runsOf(blocks.filter((block) => needsReference(index.methodOf(block))));
    if (readReference) for (const each of needed) yield* readReference(bytesOfRun(size, each));
  }
  // Each puts its next block in its half of the buffer, when it is asked and no sooner.
  const coded = intoBuffers(stored(), (nth) => buffer.subarray(BLOCK_BYTES, BLOCK_BYTES + (lengths[nth] ?? 0)));
  const referenced = intoBuffers(references(), () => buffer.subarray(0, BLOCK_BYTES));
  try {
    for (const block of blocks) {
      const method = index.methodOf(block);
      const bytes = (lengthOf(block) > 0 && (await coded.next()).value) || buffer.subarray(0, 0);
      if (needsReference(method)) await referenced.next();
      const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
      const plain = buffer.subarray(0, length);
      await decodeBlock({ method, bytes }, plain);
      yield plain.subarray(Math.max(0, range.offset - offset), range.offset + range.length - offset);
    }
    // A stream that is read to its end leaves its connection open for the next.
    await coded.next();
    await referenced.next();
  } finally {
    await Promise.all([coded.return(undefined), referenced.return(undefined)]);
  }
  // Not after a failure, when a dying socket may still hold it.
  if (spareBuffers.length < MOST_SPARE) spareBuffers.push(buffer);
}
