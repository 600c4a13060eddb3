// Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

import { constants, inflateRaw, inflateRawSync, type ZlibOptions } from "node:zlib";
import { range } from "../batches.ts";
import { tryOrUndefined } from "../errors.ts";
import { BadCoding, type CodedBlock, STORED } from "./block-index.ts";
import { interleave, PLANE_HEADER_BYTES, planeLength } from "./planes.ts";

/** It is deflated unless its bytes have the plain plane's length. */
interface CodedPlane {
  bytes: Buffer;
  length: number;
}

/** Fills `block`, which has the plain block's length, or throws `BadCoding`. Inflating runs on other threads. */
export async function decodeBlock(coded: CodedBlock, block: Uint8Array): Promise<void> {
  const planes = codedPlanes(coded, block.length).map(async ({ bytes, length }) =>
    bytes.length === length ? bytes : whole(await inflate(bytes, length), length),
  );
  interleave(await Promise.all(planes), block);
}

/** The same on this thread alone, for one that has nothing else to do. */
export function decodeBlockSync(coded: CodedBlock, block: Uint8Array): void {
  const planes = codedPlanes(coded, block.length).map(({ bytes, length }) => {
    if (bytes.length === length) return bytes;
    const plane = tryOrUndefined(() => inflateRawSync(bytes, limitedTo(length)));
    return whole(plane, length);
  });
  interleave(planes, block);
}

function codedPlanes({ method, bytes }: CodedBlock, blockLength: number): CodedPlane[] {
  if (method === STORED) {
    if (bytes.length !== blockLength) throw new BadCoding("a stored block has the wrong length");
    return [{ bytes, length: blockLength }];
  }
  let end = 0;
  const planes = range(0, method).map((plane) => {
    const start = end + PLANE_HEADER_BYTES;
    if (start > bytes.length) throw new BadCoding("a block lacks a plane");
    end = start + bytes.readUInt32BE(end);
    return { bytes: bytes.subarray(start, end), length: planeLength(blockLength, method, plane) };
  });
  if (end !== bytes.length) throw new BadCoding("a block is not as long as its planes");
  return planes;
}

function inflate(bytes: Buffer, length: number): Promise<Buffer | undefined> {
  return new Promise((resolve) =>
    inflateRaw(bytes, limitedTo(length), (error, plane) => resolve(error ? undefined : plane)),
  );
}

/** The output fits one chunk, so it takes one allocation and no copy. */
function limitedTo(length: number): ZlibOptions {
  return { maxOutputLength: Math.max(1, length), chunkSize: length + constants.Z_MIN_CHUNK };
}

function whole(plane: Buffer | undefined, length: number): Buffer {
  if (plane?.length !== length) throw new BadCoding("a plane cannot be inflated");
  return plane;
}
