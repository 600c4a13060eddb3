// The CRC32s of a file as it passed through the service. Reads are checked against them until a job has summed it.
//
// A part of an upload has any size, and its place in the file is known only at the end. So these sums are of runs, which
// are blocks counted from the start of each part: for each run its length and its CRC32, four bytes each.

import { and, eq, isNull } from "drizzle-orm";
import { range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, type ByteRange, CRC_BYTES, type Crc32 } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { combineCrcs } from "../../../protocol/s3-checksums.ts";
import { blobs } from "../../../schema/blobs.ts";
import type { Context } from "../context.ts";
import type { Placed } from "../copies/copies.ts";
import { readCopy } from "../copies/objects.ts";

export interface Run extends ByteRange {
  crc: number;
}

const LENGTH_BYTES = 4;
const RUN_BYTES = LENGTH_BYTES + CRC_BYTES;

/** Takes the sums of a stream of a known length, in whatever pieces it comes. */
export class ArrivalSums {
  readonly sums: Buffer;
  #seen = 0;

  constructor(
    length: number,
    private readonly crc32: Crc32,
  ) {
    this.sums = Buffer.alloc(Math.ceil(length / BLOCK_BYTES) * RUN_BYTES);
  }

  update(piece: Uint8Array): void {
    for (let rest = piece; rest.length > 0; ) {
      const [at, filled] = [Math.floor(this.#seen / BLOCK_BYTES) * RUN_BYTES, this.#seen % BLOCK_BYTES];
      const slice = rest.subarray(0, BLOCK_BYTES - filled);
      this.sums.writeUInt32BE(filled + slice.length, at);
      this.sums.writeUInt32BE(this.crc32(slice, this.sums.readUInt32BE(at + LENGTH_BYTES)), at + LENGTH_BYTES);
      this.#seen += slice.length;
      rest = rest.subarray(slice.length);
    }
  }
}

/** The runs from the one that holds a byte to the last. */
export function* runsFrom(sums: Buffer, byte: number): Generator<Run> {
  for (let at = 0, offset = 0; at < sums.length; at += RUN_BYTES) {
    const length = sums.readUInt32BE(at);
    if (offset + length > byte) yield { offset, length, crc: sums.readUInt32BE(at + LENGTH_BYTES) };
    offset += length;
  }
}

/** The CRC32 of all the runs together. */
export function crc32OfRuns(sums: Buffer): Buffer {
  const runs = range(0, sums.length / RUN_BYTES).map((run) => ({
    size: sums.readUInt32BE(run * RUN_BYTES),
    sum: sums.subarray(run * RUN_BYTES + LENGTH_BYTES, (run + 1) * RUN_BYTES),
  }));
  return (runs.length > 0 && combineCrcs("crc32", runs)) || Buffer.alloc(CRC_BYTES);
}

/** The CRC32s that a client checks, if the runs are the file's blocks. */
export function asBlockSums(sums: Buffer): Buffer | undefined {
  const blockSums = Buffer.alloc((sums.length / RUN_BYTES) * CRC_BYTES);
  let block = 0;
  for (const { offset, crc } of runsFrom(sums, 0)) {
    if (offset !== block * BLOCK_BYTES) return undefined;
    blockSums.writeUInt32BE(crc, block++ * CRC_BYTES);
  }
  return blockSums;
}

/** An unsummed blob's sums. One that has only the CRC32 of the whole, as those of release 0.1 do, is read through once. */
export async function arrivalSumsOf(ctx: Context, placed: Placed): Promise<Buffer> {
  const { id, size, arrivalSums, arrivalCrc } = placed.blob;
  if (arrivalSums) return arrivalSums;
  const read = new ArrivalSums(size, ctx.crc32);
  for await (const piece of readCopy(ctx, placed, { offset: 0, length: size }, "borrowed")) read.update(piece);
  if (arrivalCrc && !crc32OfRuns(read.sums).equals(arrivalCrc))
    throw new WarmstartError(
      "no_good_copy",
      "The store does not give the bytes that were sent.",
      "Write the file again.",
    );
  await ctx.db
    .update(blobs)
    .set({ arrivalSums: read.sums })
    .where(and(eq(blobs.id, id), isNull(blobs.digest)));
  return read.sums;
}
