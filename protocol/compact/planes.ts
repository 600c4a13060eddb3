// Byte planes. Plane k of a block holds the bytes whose place, divided by the width, leaves k.
// Bytes move a 32-bit word at a time, which is several times as fast. A DataView lets the words lie at any address.

/** A coded plane starts with its length. One that is as long as its plain bytes is stored, and any other is deflated. */
export const PLANE_HEADER_BYTES = 4;

const WORD = 4;
/** Bytes 0 and 2 of a little-endian word, and its bytes 0 and 1. */
const [EVEN, LOW] = [0x00ff00ff, 0xffff];

export function planeLength(blockLength: number, width: number, plane: number): number {
  return Math.ceil((blockLength - plane) / width);
}

function viewOf({ buffer, byteOffset, length }: Uint8Array): DataView {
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
  for (let at = 0; at < end; at += WORD) {
    const a = (block.getInt32(2 * at, true) >> shift) & EVEN;
    const b = (block.getInt32(2 * at + WORD, true) >> shift) & EVEN;
    plane.setInt32(at, ((a | (a >> 8)) & LOW) | ((b | (b >> 8)) << 16), true);
  }
}

function pickFromFour(block: DataView, shift: number, plane: DataView, end: number): void {
  const byteOf = (word: number): number => (block.getInt32(word * WORD, true) >> shift) & 0xff;
  for (let at = 0; at < end; at += WORD)
    plane.setInt32(at, byteOf(at) | (byteOf(at + 1) << 8) | (byteOf(at + 2) << 16) | (byteOf(at + 3) << 24), true);
}

/** There are 1, 2 or 4 planes, each of the length that it has in this block. */
export function interleave(planes: Uint8Array[], block: Uint8Array): void {
  const width = planes.length;
  const [a, b, c, d] = planes.map(viewOf);
  const inWords = bytesInWords(block.length, width);
  if (a && b && c && d) joinFour(a, b, c, d, viewOf(block), inWords);
  else if (a && b) joinTwo(a, b, viewOf(block), inWords);
  else block.set(planes[0] ?? []);
  for (let at = inWords * width; at < block.length; at++) block[at] = planes[at % width]?.[Math.floor(at / width)] ?? 0;
}

/** Bytes 0 and 2 of two words, as a0 b0 a2 b2. */
function evens(a: number, b: number): number {
  return (a & EVEN) | ((b & EVEN) << 8);
}

/** Bytes 1 and 3 of two words, as a1 b1 a3 b3. */
function odds(a: number, b: number): number {
  return ((a >> 8) & EVEN) | (b & ~EVEN);
}

function lowHalves(a: number, b: number): number {
  return (a & LOW) | (b << 16);
}

function highHalves(a: number, b: number): number {
  return (a >>> 16) | (b & ~LOW);
}

function joinTwo(first: DataView, second: DataView, block: DataView, end: number): void {
  for (let at = 0; at < end; at += WORD) {
    const a = first.getInt32(at, true);
    const b = second.getInt32(at, true);
    block.setInt32(2 * at, lowHalves(evens(a, b), odds(a, b)), true);
    block.setInt32(2 * at + WORD, highHalves(evens(a, b), odds(a, b)), true);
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
  for (let at = 0; at < end; at += WORD) {
    const a = first.getInt32(at, true);
    const b = second.getInt32(at, true);
    const c = third.getInt32(at, true);
    const d = last.getInt32(at, true);
    block.setInt32(4 * at, lowHalves(evens(a, b), evens(c, d)), true);
    block.setInt32(4 * at + WORD, lowHalves(odds(a, b), odds(c, d)), true);
    block.setInt32(4 * at + 2 * WORD, highHalves(evens(a, b), evens(c, d)), true);
    block.setInt32(4 * at + 3 * WORD, highHalves(odds(a, b), odds(c, d)), true);
  }
}
