// Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

import { constants, inflateRaw, inflateRawSync, type ZlibOptions } from "node:zlib";
import { range } from "../batches.ts";
import { tryOrUndefined } from "../errors.ts";
import { BadCoding, type CodedBlock, SAME, SPARSE, STORED, WIDTHS, XORED } from "./block-index.ts";
import { applyChanges, CHANGE_BYTES, COUNT_BYTES, xorInto } from "./changes.ts";
import { type Packed, partsOf } from "./nibbles.ts";
import { interleave, PLANE_HEADER_BYTES, PLANE_KINDS, type Plane, planeLength } from "./planes.ts";

interface CodedPlane {
  bytes: Buffer;
  /** What its bytes inflate to, unless they are stored. */
  inflatedLength?: number;
  /** If its bytes are pairs of nibbles, what goes with them. */
  packed?: Packed;
}

/** A block's planes, and what makes the block from them once they are inflated. */
interface Recipe {
  planes: CodedPlane[];
  finish(planes: Plane[]): void;
}

/**
 * Fills `block`, which has the plain block's length, or throws `BadCoding`. If the method needs a reference, `block` must
 * hold that to begin with. Inflating runs on other threads.
 */
export async function decodeBlock(coded: CodedBlock, block: Uint8Array): Promise<void> {
  const { planes, finish } = recipeOf(coded, block);
  const inflated = planes.map(async (plane) => {
    const { bytes, inflatedLength } = plane;
    return inflatedLength === undefined ? bytes : whole(plane, await inflate(bytes, inflatedLength));
  });
  finish(await Promise.all(inflated));
}

/** The same on this thread alone, for one that has nothing else to do. */
export function decodeBlockSync(coded: CodedBlock, block: Uint8Array): void {
  const { planes, finish } = recipeOf(coded, block);
  finish(
    planes.map((plane) => {
      const { bytes, inflatedLength } = plane;
      if (inflatedLength === undefined) return bytes;
      const inflated = tryOrUndefined(() => inflateRawSync(bytes, limitedTo(inflatedLength)));
      return whole(plane, inflated);
    }),
  );
}

function recipeOf({ method, bytes }: CodedBlock, block: Uint8Array): Recipe {
  if (method === STORED) {
    if (bytes.length !== block.length) throw new BadCoding("a stored block has the wrong length");
    return { planes: [], finish: () => block.set(bytes) };
  }
  if (method === SAME) {
    if (bytes.length > 0) throw new BadCoding("an unchanged block has bytes");
    return { planes: [], finish: () => {} };
  }
  if (method === SPARSE) {
    const count = bytes.length < COUNT_BYTES ? 0 : bytes.readUIntBE(0, COUNT_BYTES);
    if (count === 0 || count > block.length) throw new BadCoding("a block has an impossible number of changes");
    const length = count * CHANGE_BYTES;
    return {
      planes: codedPlanes(bytes.subarray(COUNT_BYTES), CHANGE_BYTES, length),
      finish: (planes) => applyChanges(joined(planes, length), block),
    };
  }
  const xoredWidth = WIDTHS.find((width) => XORED[width] === method);
  return {
    planes: codedPlanes(bytes, xoredWidth ?? method, block.length),
    finish: (planes) => (xoredWidth ? xorInto(block, joined(planes, block.length)) : interleave(planes, block)),
  };
}

function joined(planes: Plane[], length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  interleave(planes, bytes);
  return bytes;
}

function codedPlanes(bytes: Buffer, width: number, length: number): CodedPlane[] {
  let end = 0;
  const planes = range(0, width).map((plane) => {
    const [header, start] = [end, end + PLANE_HEADER_BYTES];
    if (start > bytes.length) throw new BadCoding("a block lacks a plane");
    end = start + bytes.readUIntBE(header + 1, PLANE_HEADER_BYTES - 1);
    return codedPlane(bytes.readUInt8(header), bytes.subarray(start, end), planeLength(length, width, plane));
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
