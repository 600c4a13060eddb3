// Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

import { promisify } from "node:util";
import { constants, inflateRaw } from "node:zlib";
import { range } from "../batches.ts";
import { BadCoding, type CodedBlock, STORED } from "./block-index.ts";
import { interleave, PLANE_HEADER_BYTES, planeLength } from "./planes.ts";

const inflate = promisify(inflateRaw);

/** Fills `block`, which has the plain block's length, or throws `BadCoding`. Inflating runs on other threads. */
export async function decodeBlock({ method, bytes }: CodedBlock, block: Uint8Array): Promise<void> {
  if (method === STORED) return block.set(bytes);
  const planes = codedPlanes(bytes, method).map((coded, at) => decodePlane(coded, planeLength(block.length, method, at)));
  interleave(await Promise.all(planes), block);
}

function codedPlanes(bytes: Buffer, width: number): Buffer[] {
  let end = 0;
  const planes = range(0, width).map(() => {
    const start = end + PLANE_HEADER_BYTES;
    if (start > bytes.length) throw new BadCoding("a block lacks a plane");
    end = start + bytes.readUInt32BE(end);
    return bytes.subarray(start, end);
  });
  if (end !== bytes.length) throw new BadCoding("a block is not as long as its planes");
  return planes;
}

async function decodePlane(coded: Buffer, length: number): Promise<Buffer> {
  if (coded.length === length) return coded;
  const options = { maxOutputLength: Math.max(1, length), chunkSize: length + constants.Z_MIN_CHUNK };
  const plane = await inflate(coded, options).catch(() => undefined);
  if (plane?.length !== length) throw new BadCoding("a plane cannot be inflated");
  return plane;
}
