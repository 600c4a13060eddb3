// A packed plane. Signs and exponents have few common values, so a table gives each of those a nibble, and the other bytes
// are listed as exceptions. Inflating takes its time by the symbol, and so is twice as fast on pairs of nibbles.

import { range } from "../batches.ts";
import { sum } from "../quantities.ts";
import { BadCoding } from "./block-index.ts";

const TABLE_BYTES = 16;
/** The table, and then the number of exceptions. */
const HEAD_BYTES = TABLE_BYTES + 2;
/** Three bytes for its place in the plane, and one for its value. */
const EXCEPTION_BYTES = 4;
/** More exceptions than this share would cost more than coding in pairs saves. */
const MOST_EXCEPTIONS = 1 / 400;
/** A shorter plane would not repay its table. */
const LEAST_BYTES = 1024;

export interface Packed {
  table: Buffer;
  exceptions: Buffer;
  /** Two nibbles in each byte, the first in its high half. */
  pairs: Buffer;
}

/** Gives nothing if the plane has too many values. */
export function pack(plane: Buffer): Packed | undefined {
  if (plane.length < LEAST_BYTES) return undefined;
  const counts = histogramOf(plane);
  const countOf = (byte: number): number => counts[byte] ?? 0;
  const byCount = range(0, 256).sort((a, b) => countOf(b) - countOf(a));
  const rare = byCount.slice(TABLE_BYTES).filter(countOf);
  const count = sum(rare, countOf);
  if (count > plane.length * MOST_EXCEPTIONS) return undefined;

  const exceptions = Buffer.alloc(count * EXCEPTION_BYTES);
  let end = 0;
  for (const byte of rare) {
    for (let at = plane.indexOf(byte); at >= 0; at = plane.indexOf(byte, at + 1))
      end = exceptions.writeUInt32BE(at * 256 + byte, end);
  }
  // In order of value, so that most blocks have the same table, and a decoder can keep what it makes of that.
  const table = Buffer.from(byCount.slice(0, TABLE_BYTES)).sort();
  // An exception gets the nibble that is cheapest to code.
  const nibbles = new Uint8Array(256).fill(table.indexOf(byCount[0] ?? 0));
  for (const [nibble, byte] of table.entries()) nibbles[byte] = nibble;
  return { table, exceptions, pairs: pairsOf(plane, nibbles) };
}

function histogramOf(plane: Uint8Array): Uint32Array {
  const counts = new Uint32Array(256);
  for (let at = 0, end = plane.length; at < end; at++) {
    const byte = plane[at] ?? 0;
    counts[byte] = (counts[byte] ?? 0) + 1;
  }
  return counts;
}

function pairsOf(plane: Uint8Array, nibbles: Uint8Array): Buffer {
  const pairs = Buffer.allocUnsafe(Math.ceil(plane.length / 2));
  for (let at = 0, end = pairs.length; at < end; at++)
    pairs[at] = ((nibbles[plane[2 * at] ?? 0] ?? 0) << 4) | (nibbles[plane[2 * at + 1] ?? 0] ?? 0);
  return pairs;
}

/** What comes before the deflated pairs. */
export function headOf({ table, exceptions }: Packed): Buffer {
  const head = Buffer.concat([table, Buffer.alloc(HEAD_BYTES - TABLE_BYTES), exceptions]);
  head.writeUInt16BE(exceptions.length / EXCEPTION_BYTES, TABLE_BYTES);
  return head;
}

/** The parts of a coded plane. Its pairs are still deflated. */
export function partsOf(bytes: Buffer): Packed {
  if (bytes.length < HEAD_BYTES) throw new BadCoding("a plane lacks its table");
  const end = HEAD_BYTES + bytes.readUInt16BE(TABLE_BYTES) * EXCEPTION_BYTES;
  if (end > bytes.length) throw new BadCoding("a plane lacks its exceptions");
  return {
    table: bytes.subarray(0, TABLE_BYTES),
    exceptions: bytes.subarray(HEAD_BYTES, end),
    pairs: bytes.subarray(end),
  };
}

/** For each pair, a word that has its two bytes at these shifts. */
export function wordsOf(table: Buffer, firstShift: number, secondShift: number): Int32Array {
  const words = new Int32Array(256);
  for (let pair = 0; pair < 256; pair++)
    words[pair] = ((table[pair >> 4] ?? 0) << firstShift) | ((table[pair & 15] ?? 0) << secondShift);
  return words;
}

/** The plane without its exceptions, and with a byte too many if its length is odd. */
export function unpack({ table, pairs }: Packed): Uint8Array {
  const words = wordsOf(table, 0, 8);
  const plane = Buffer.allocUnsafe(2 * pairs.length);
  const view = new DataView(plane.buffer, plane.byteOffset, plane.length);
  for (let at = 0, end = pairs.length; at < end; at++) view.setUint16(2 * at, words[pairs[at] ?? 0] ?? 0, true);
  return plane;
}

/** Writes the exceptions of one of a block's planes to their places in the block. */
export function putExceptions({ exceptions }: Packed, plane: number, width: number, block: Uint8Array): void {
  for (let at = 0; at < exceptions.length; at += EXCEPTION_BYTES) {
    const exception = exceptions.readUInt32BE(at);
    const place = (exception >>> 8) * width + plane;
    if (place >= block.length) throw new BadCoding("an exception is outside its plane");
    block[place] = exception & 0xff;
  }
}
