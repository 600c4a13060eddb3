// Byte planes. Plane k of a block holds the bytes whose place, divided by the width, leaves k.
// Bytes move a 32-bit word at a time, which is several times as fast. A DataView lets the words lie at any address.
// The loops spell out their masks and call nothing: in a bundle, a module's constants and functions are looked up at each use.

import { type Packed, putExceptions, unpack, wordsOf } from "./nibbles.ts";

/** A coded plane starts with one byte for its kind, and three for its length. */
export const PLANE_HEADER_BYTES = 4;
/** A plane of bytes is stored if it is as long as its plain bytes, and otherwise deflated. */
export const PLANE_KINDS = { bytes: 0, packed: 1 };

export type Plane = Uint8Array | Packed;

const WORD = 4;
const IS_LITTLE_ENDIAN = new Uint8Array(Uint16Array.of(1).buffer)[0] === 1;

export function planeLength(blockLength: number, width: number, plane: number): number {
  return Math.ceil((blockLength - plane) / width);
}

export function viewOf({ buffer, byteOffset, length }: Uint8Array): DataView {
  return new DataView(buffer, byteOffset, length);
}

/** How many bytes of each plane can be moved as whole words. */
function bytesInWords(blockLength: number, width: number): number {
  return Math.floor(blockLength / (width * WORD)) * WORD;
}

export function planeOf(block: Uint8Array, width: number, plane: number): Buffer {
  if (width === 1) return Buffer.from(block.buffer, block.byteOffset, block.length);
  const bytes = Buffer.allocUnsafe(planeLength(block.length, width, plane));
  const inWords = bytesInWords(block.length, width);
  (width === 2 ? pickFromTwo : pickFromFour)(viewOf(block), 8 * plane, viewOf(bytes), inWords);
  for (let at = inWords; at < bytes.length; at++) bytes[at] = block[at * width + plane] ?? 0;
  return bytes;
}

function pickFromTwo(block: DataView, shift: number, plane: DataView, end: number): void {
  for (let at = 0; at < end; at += 4) {
    const a = (block.getInt32(2 * at, true) >> shift) & 0x00ff00ff;
    const b = (block.getInt32(2 * at + 4, true) >> shift) & 0x00ff00ff;
    plane.setInt32(at, ((a | (a >> 8)) & 0xffff) | ((b | (b >> 8)) << 16), true);
  }
}

function pickFromFour(block: DataView, shift: number, plane: DataView, end: number): void {
  for (let at = 0; at < end; at += 4) {
    const a = (block.getInt32(4 * at, true) >> shift) & 0xff;
    const b = (block.getInt32(4 * at + 4, true) >> shift) & 0xff;
    const c = (block.getInt32(4 * at + 8, true) >> shift) & 0xff;
    const d = (block.getInt32(4 * at + 12, true) >> shift) & 0xff;
    plane.setInt32(at, a | (b << 8) | (c << 16) | (d << 24), true);
  }
}

/** There are 1, 2 or 4 planes, each of the length that it has in this block. */
export function interleave(planes: Plane[], block: Uint8Array): void {
  const bytes = planes.find((plane) => plane instanceof Uint8Array);
  const packed = planes.find(isPacked);
  const isInWords = IS_LITTLE_ENDIAN && block.byteOffset % WORD === 0 && block.length % (4 * WORD) === 0;
  // Nearly every block of BF16 is like this, and unpacking it on the way saves a pass and a buffer.
  if (planes.length === 2 && bytes && packed && isInWords) {
    const shift = 8 * planes.indexOf(packed);
    joinPacked(
      asWords(bytes),
      8 - shift,
      asWords(packed.pairs),
      wordsOf(packed.table, shift, shift + 16),
      asWords(block),
    );
  } else
    join(
      planes.map((plane) => (isPacked(plane) ? unpack(plane) : plane)),
      block,
    );
  for (const [number, plane] of planes.entries())
    if (isPacked(plane)) putExceptions(plane, number, planes.length, block);
}

function isPacked(plane: Plane): plane is Packed {
  return "pairs" in plane;
}

/** A copy, if the bytes do not start at a whole word. */
function asWords(bytes: Uint8Array): Int32Array {
  const { buffer, byteOffset, length } = bytes.byteOffset % WORD === 0 ? bytes : new Uint8Array(bytes);
  return new Int32Array(buffer, byteOffset, length / WORD);
}

/** This is most of a pull's own work. Typed arrays, and four words a turn, make it twice as fast as the loops below. */
function joinPacked(bytes: Int32Array, shift: number, pairs: Int32Array, words: Int32Array, block: Int32Array): void {
  for (let at = 0, end = pairs.length | 0; at < end; at++) {
    const a = bytes[at << 1] ?? 0;
    const b = bytes[(at << 1) | 1] ?? 0;
    const four = pairs[at] ?? 0;
    const to = at << 2;
    block[to] = (((a & 0xff) | ((a & 0xff00) << 8)) << shift) | (words[four & 0xff] ?? 0);
    block[to | 1] = ((((a >> 16) & 0xff) | ((a >> 8) & 0xff0000)) << shift) | (words[(four >> 8) & 0xff] ?? 0);
    block[to | 2] = (((b & 0xff) | ((b & 0xff00) << 8)) << shift) | (words[(four >> 16) & 0xff] ?? 0);
    block[to | 3] = ((((b >> 16) & 0xff) | ((b >> 8) & 0xff0000)) << shift) | (words[four >>> 24] ?? 0);
  }
}

function join(planes: Uint8Array[], block: Uint8Array): void {
  const width = planes.length;
  const [a, b, c, d] = planes.map(viewOf);
  const inWords = bytesInWords(block.length, width);
  if (a && b && c && d) joinFour(a, b, c, d, viewOf(block), inWords);
  else if (a && b) joinTwo(a, b, viewOf(block), inWords);
  else block.set(planes[0]?.subarray(0, block.length) ?? []);
  for (let at = inWords * width; at < block.length; at++) block[at] = planes[at % width]?.[Math.floor(at / width)] ?? 0;
}

/** A word's name lists its bytes, the lowest first: `a0b0a2b2` has bytes 0 and 2 of the words `a` and `b`. */
function joinTwo(first: DataView, second: DataView, block: DataView, end: number): void {
  for (let at = 0; at < end; at += 4) {
    const a = first.getInt32(at, true);
    const b = second.getInt32(at, true);
    const a0b0a2b2 = (a & 0x00ff00ff) | ((b & 0x00ff00ff) << 8);
    const a1b1a3b3 = ((a >> 8) & 0x00ff00ff) | (b & ~0x00ff00ff);
    block.setInt32(2 * at, (a0b0a2b2 & 0xffff) | (a1b1a3b3 << 16), true);
    block.setInt32(2 * at + 4, (a0b0a2b2 >>> 16) | (a1b1a3b3 & ~0xffff), true);
  }
}

function joinFour(
  first: DataView,
  second: DataView,
  third: DataView,
  last: DataView,
  block: DataView,
  end: number,
): void {
  for (let at = 0; at < end; at += 4) {
    const a = first.getInt32(at, true);
    const b = second.getInt32(at, true);
    const c = third.getInt32(at, true);
    const d = last.getInt32(at, true);
    const a0b0a2b2 = (a & 0x00ff00ff) | ((b & 0x00ff00ff) << 8);
    const a1b1a3b3 = ((a >> 8) & 0x00ff00ff) | (b & ~0x00ff00ff);
    const c0d0c2d2 = (c & 0x00ff00ff) | ((d & 0x00ff00ff) << 8);
    const c1d1c3d3 = ((c >> 8) & 0x00ff00ff) | (d & ~0x00ff00ff);
    block.setInt32(4 * at, (a0b0a2b2 & 0xffff) | (c0d0c2d2 << 16), true);
    block.setInt32(4 * at + 4, (a1b1a3b3 & 0xffff) | (c1d1c3d3 << 16), true);
    block.setInt32(4 * at + 8, (a0b0a2b2 >>> 16) | (c0d0c2d2 & ~0xffff), true);
    block.setInt32(4 * at + 12, (a1b1a3b3 >>> 16) | (c1d1c3d3 & ~0xffff), true);
  }
}
