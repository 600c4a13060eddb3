// Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

import { constants, inflateRaw, inflateRawSync, type ZlibOptions } from "node:zlib";
import { range } from "../batches.ts";
import { tryOrUndefined } from "../errors.ts";
import { BadCoding, type CodedBlock, STORED } from "./block-index.ts";
import { type Packed, partsOf } from "./nibbles.ts";
import { interleave, PLANE_HEADER_BYTES, PLANE_KINDS, type Plane, planeLength } from "./planes.ts";

interface CodedPlane {
  bytes: Buffer;
  /** What its bytes inflate to, unless they are stored. */
  inflatedLength?: number;
  /** If its bytes are pairs of nibbles, what goes with them. */
  packed?: Packed;
}

/** Fills `block`, which has the plain block's length, or throws `BadCoding`. Inflating runs on other threads. */
export async function decodeBlock(coded: CodedBlock, block: Uint8Array): Promise<void> {
  const planes = codedPlanes(coded, block.length).map(async (plane) => {
    const { bytes, inflatedLength } = plane;
    return inflatedLength === undefined ? bytes : whole(plane, await inflate(bytes, inflatedLength));
  });
  interleave(await Promise.all(planes), block);
}

/** The same on this thread alone, for one that has nothing else to do. */
export function decodeBlockSync(coded: CodedBlock, block: Uint8Array): void {
  const planes = codedPlanes(coded, block.length).map((plane) => {
    const { bytes, inflatedLength } = plane;
    if (inflatedLength === undefined) return bytes;
    const inflated = tryOrUndefined(() => inflateRawSync(bytes, limitedTo(inflatedLength)));
    return whole(plane, inflated);
  });
  interleave(planes, block);
}

function codedPlanes({ method, bytes }: CodedBlock, blockLength: number): CodedPlane[] {
  if (method === STORED) {
    if (bytes.length !== blockLength) throw new BadCoding("a stored block has the wrong length");
    return [{ bytes }];
  }
  let end = 0;
  const planes = range(0, method).map((plane) => {
    const [header, start] = [end, end + PLANE_HEADER_BYTES];
    if (start > bytes.length) throw new BadCoding("a block lacks a plane");
    end = start + bytes.readUIntBE(header + 1, PLANE_HEADER_BYTES - 1);
    return codedPlane(bytes.readUInt8(header), bytes.subarray(start, end), planeLength(blockLength, method, plane));
  });
  if (end !== bytes.length) throw new BadCoding("a block is not as long as its planes");
  return planes;
}

function codedPlane(kind: number, bytes: Buffer, length: number): CodedPlane {
  if (kind === PLANE_KINDS.bytes) return bytes.length === length ? { bytes } : { bytes, inflatedLength: length };
  if (kind !== PLANE_KINDS.packed) throw new BadCoding("a plane is of an unknown kind");
  const packed = partsOf(bytes);
  return { bytes: packed.pairs, inflatedLength: Math.ceil(length / 2), packed };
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

function whole({ inflatedLength, packed }: CodedPlane, inflated: Buffer | undefined): Plane {
  if (!inflated || inflated.length !== inflatedLength) throw new BadCoding("a plane cannot be inflated");
  return packed ? { ...packed, pairs: inflated } : inflated;
}
