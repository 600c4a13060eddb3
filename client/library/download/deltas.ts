// Reading a file by its delta: which blocks this disk has the bases for, and how their references are read.

import { range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, bytesOfRun, isRightBlock, pieceOf, type Run, runsOf } from "../../../protocol/checksums.ts";
import { type Segment, segmentsIn } from "../../../protocol/compact/base-map.ts";
import { BlockIndex, DELTA_FORMAT, needsReference, SAME } from "../../../protocol/compact/block-index.ts";
import { tryOrUndefined } from "../../../protocol/errors.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { DeltaForm, PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { readFrom } from "../local/disk.ts";
import { BLOCKS_PER_REQUEST } from "./tuning.ts";

/** Below this share of the plain bytes, a delta costs the link next to nothing, and the disk sets its pace. */
const LIGHT_SHARE = 1 / 8;

/** A file's delta, with where this disk has its bases. */
export class Delta {
  readonly index: BlockIndex;
  /** The blocks whose bases proved to be changed or gone. */
  readonly unmatched = new Set<number>();

  /** `locations` are those of the form's bases, in its order. */
  private constructor(
    private readonly form: DeltaForm,
    private readonly size: number,
    private readonly locations: (string | undefined)[],
  ) {
    this.index = new BlockIndex(Buffer.from(form.index, "base64"), size, DELTA_FORMAT);
  }

  /** Nothing unless the file has a sound delta that is worth reading, and `locate` finds one of its bases. */
  static of({ delta, size, fill }: PlanFile, locate: (digest: string) => string | undefined): Delta | undefined {
    if (!delta) return undefined;
    const locations = delta.bases.map(locate);
    const found = locations.some(Boolean) ? tryOrUndefined(() => new Delta(delta, size, locations)) : undefined;
    // Each worker of a cold region would fetch a heavy delta across the link, which the fill crosses once for all.
    return fill && !found?.isLight({ from: 0, to: Math.ceil(size / BLOCK_BYTES) }) ? undefined : found;
  }

  /** A renewed plan may have another delta, or none. */
  sourceIn({ delta }: PlanFile): Source | undefined {
    return delta?.index === this.form.index ? delta.source : undefined;
  }

  isLight(run: Run): boolean {
    return this.index.rangeOf(run).length <= LIGHT_SHARE * bytesOfRun(this.size, run).length;
  }

  /** Where a request ends that is to bring about as many bytes as `blocks` plain ones would. */
  endOfRequest({ from, to }: Run, blocks: number): number {
    const last = Math.min(to, from + BLOCKS_PER_REQUEST.most);
    let end = from + 1;
    while (end < last && this.index.rangeOf({ from, to: end + 1 }).length <= blocks * BLOCK_BYTES) end++;
    return end;
  }

  #segmentsOf(block: number): Segment[] {
    if (!needsReference(this.index.methodOf(block))) return [];
    return segmentsIn(this.form.map, pieceOf(this.size, BLOCK_BYTES, block));
  }

  /** Fills `bytes`, which has the block's length, with its reference, if it needs one. Says whether the bases had it all. */
  async readReference(block: number, bytes: Buffer): Promise<boolean> {
    if (!needsReference(this.index.methodOf(block))) return true;
    let end = 0;
    for (const { offset, length, base, baseOffset } of this.#segmentsOf(block)) {
      const start = offset - block * BLOCK_BYTES;
      bytes.fill(0, end, start);
      end = start + length;
      const reading = readFrom(this.locations[base] ?? "", bytes.subarray(start, end), baseOffset);
      if ((await reading.catch(() => undefined))?.length !== length) return false;
    }
    bytes.fill(0, end);
    return true;
  }

  /** Writes the blocks that are the same as their references. Gives the others, apart by whether the delta can bring them. */
  async copyUnchanged(
    runs: Run[],
    blockSums: Buffer,
    write: (bytes: Buffer, position: number) => Promise<void>,
  ): Promise<{ coded: Run[]; rest: Run[] }> {
    const buffer = Buffer.allocUnsafeSlow(BLOCK_BYTES);
    const [coded, rest]: [number[], number[]] = [[], []];
    for (const block of runs.flatMap(({ from, to }) => range(from, to))) {
      const { offset, length } = pieceOf(this.size, BLOCK_BYTES, block);
      const bytes = buffer.subarray(0, length);
      if (!this.#segmentsOf(block).every(({ base }) => this.locations[base])) rest.push(block);
      else if (this.index.methodOf(block) !== SAME) coded.push(block);
      else if ((await this.readReference(block, bytes)) && isRightBlock(blockSums, block, bytes, fastCrc32))
        await write(bytes, offset);
      else rest.push(block);
    }
    return { coded: runsOf(coded), rest: runsOf(rest) };
  }
}
