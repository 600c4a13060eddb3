import { range } from "./batches.ts";
import type { ByteRange } from "./checksums.ts";
import { BLOCK_BYTES, blockCount } from "./checksums.ts";

/** The blocks from `from` up to, and without, `to`. */
export interface Run {
  from: number;
  to: number;
}

/** Joins blocks, in ascending order, into as few runs as can be. */
export function runsOf(blocks: Iterable<number>): Run[] {
  const runs: Run[] = [];
  for (const block of blocks) {
    const last = runs.at(-1);
    if (last && last.to >= block) last.to = block + 1;
    else runs.push({ from: block, to: block + 1 });
  }
  return runs;
}

export function blocksOf({ offset, length }: ByteRange): number[] {
  return length === 0 ? [] : range(Math.floor(offset / BLOCK_BYTES), blockCount(offset + length));
}

/** The whole blocks that hold these ranges, which are in order and do not overlap. */
export function runsCovering(ranges: ByteRange[]): Run[] {
  return runsOf(ranges.flatMap(blocksOf));
}

export function bytesOfRun(size: number, { from, to }: Run): ByteRange {
  return { offset: from * BLOCK_BYTES, length: Math.min(to * BLOCK_BYTES, size) - from * BLOCK_BYTES };
}
