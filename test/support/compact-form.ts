// The compact form as docs/reference/formats.md describes it, with none of the product's code.

import { inflateRawSync } from "node:zlib";

const BLOCK_BYTES = 2 ** 20;

/** Turns random bytes into numbers with few exponents, which shrink to 69% as BF16 weights do. */
export function likeWeights(random: Buffer): Buffer {
  for (let at = 1; at < random.length; at += 2) random[at] = ((random[at] ?? 0) & 0x83) | 0x3c;
  return random;
}

function unpack(coded: Buffer, length: number): Buffer {
  const end = 18 + 4 * coded.readUInt16BE(16);
  const pairs = inflateRawSync(coded.subarray(end));
  const plane = Buffer.alloc(length);
  for (let at = 0; at < length; at++) plane[at] = coded[((pairs[at >> 1] ?? 0) >> (at % 2 ? 0 : 4)) & 15] ?? 0;
  for (let at = 18; at < end; at += 4) plane[coded.readUIntBE(at, 3)] = coded.readUInt8(at + 3);
  return plane;
}

function decodePlane(kind: number, coded: Buffer, length: number): Buffer {
  if (kind === 1) return unpack(coded, length);
  return coded.length === length ? coded : inflateRawSync(coded);
}

function decodeBlock(width: number, coded: Buffer, length: number): Buffer {
  if (width === 0) return coded;
  const block = Buffer.alloc(length);
  for (let plane = 0, end = 0; plane < width; plane++) {
    const [kind, start] = [coded.readUInt8(end), end + 4];
    end = start + coded.readUIntBE(end + 1, 3);
    const bytes = decodePlane(kind, coded.subarray(start, end), Math.ceil((length - plane) / width));
    for (let at = 0; at < bytes.length; at++) block[at * width + plane] = bytes[at] ?? 0;
  }
  return block;
}

/** Whether an object and its index are a compact form of these bytes, with nothing left over. */
export function isFormOf(plain: Buffer, index: Buffer, object: Buffer): boolean {
  const blocks: Buffer[] = [];
  let end = 0;
  try {
    for (let entry = 0; entry < index.length; entry += 4) {
      const start = end;
      end += index.readUIntBE(entry + 1, 3);
      const length = Math.min(BLOCK_BYTES, plain.length - blocks.length * BLOCK_BYTES);
      blocks.push(decodeBlock(index.readUInt8(entry), object.subarray(start, end), length));
    }
  } catch {
    return false;
  }
  return end === object.length && plain.equals(Buffer.concat(blocks));
}
