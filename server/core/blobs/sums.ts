// The sums that the service takes of a blob's bytes.
//
// A file that passes through the service gets *arrival sums*, and reads are checked against them until a job has summed
// it. A part of an upload has any size, and its place in the file is known only at the end. So those are sums of *runs*,
// which are blocks counted from the start of each part: for each run its length and its CRC32, four bytes each.

import { range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount, CRC_BYTES, type Crc32, type SummedRange } from "../../../protocol/checksums.ts";
import { combineCrcs } from "../../../protocol/s3-checksums.ts";

export interface BlobSums {
  chunkSums: Buffer;
  blockSums: Buffer;
}

const LENGTH_BYTES = 4;
const RUN_BYTES = LENGTH_BYTES + CRC_BYTES;

export function joinSums(all: BlobSums[]): BlobSums {
  return {
    chunkSums: Buffer.concat(all.map(({ chunkSums }) => chunkSums)),
    blockSums: Buffer.concat(all.map(({ blockSums }) => blockSums)),
  };
}

/** Takes the CRC32 of each block of a stream of a known length, in whatever pieces it comes. */
export class BlockSums {
  /** Laid out as arrival sums. */
  readonly runs: Buffer;
  #seen = 0;

  constructor(
    length: number,
    private readonly crc32: Crc32,
  ) {
    this.runs = Buffer.alloc(blockCount(length) * RUN_BYTES);
  }

  update(piece: Uint8Array): void {
    for (let rest = piece; rest.length > 0; ) {
      const [at, filled] = [Math.floor(this.#seen / BLOCK_BYTES) * RUN_BYTES, this.#seen % BLOCK_BYTES];
      const slice = rest.subarray(0, BLOCK_BYTES - filled);
      this.runs.writeUInt32BE(filled + slice.length, at);
      this.runs.writeUInt32BE(this.crc32(slice, this.runs.readUInt32BE(at + LENGTH_BYTES)), at + LENGTH_BYTES);
      this.#seen += slice.length;
      rest = rest.subarray(slice.length);
    }
  }

  get sums(): Buffer {
    return Buffer.concat(splitRuns(this.runs).map(({ sum }) => sum));
  }
}

function splitRuns(runs: Buffer): { size: number; sum: Buffer }[] {
  return range(0, runs.length / RUN_BYTES).map((run) => ({
    size: runs.readUInt32BE(run * RUN_BYTES),
    sum: runs.subarray(run * RUN_BYTES + LENGTH_BYTES, (run + 1) * RUN_BYTES),
  }));
}

/** The runs from the one that holds a byte to the last. */
export function* runsFrom(runs: Buffer, byte: number): Generator<SummedRange> {
  for (let at = 0, offset = 0; at < runs.length; at += RUN_BYTES) {
    const length = runs.readUInt32BE(at);
    if (offset + length > byte) yield { offset, length, crc: runs.readUInt32BE(at + LENGTH_BYTES) };
    offset += length;
  }
}

/** The CRC32 of all the runs together. */
export function crc32OfRuns(runs: Buffer): Buffer {
  return (runs.length > 0 && combineCrcs("crc32", splitRuns(runs))) || Buffer.alloc(CRC_BYTES);
}

/** The CRC32s that a client checks, if the runs are the file's blocks. */
export function asBlockSums(runs: Buffer): Buffer | undefined {
  const each = splitRuns(runs);
  const areBlocks = each.slice(0, -1).every(({ size }) => size === BLOCK_BYTES);
  return areBlocks ? Buffer.concat(each.map(({ sum }) => sum)) : undefined;
}
