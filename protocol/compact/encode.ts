// Codes one block. A float's sign and exponent are predictable, so the plane that holds them shrinks and the others do not.

import { constants, deflateRaw } from "node:zlib";
import { range } from "../batches.ts";
import { sum } from "../quantities.ts";
import { type CodedBlock, SAME, SPARSE, STORED, WIDTHS, type Width, XORED } from "./block-index.ts";
import { CHANGE_BYTES, COUNT_BYTES, changesBetween, xorInto } from "./changes.ts";
import { headOf, pack } from "./nibbles.ts";
import { PLANE_HEADER_BYTES, PLANE_KINDS, planeOf } from "./planes.ts";

/** A block is judged by this many runs of bytes, spread evenly over it. */
const SAMPLE = { runs: 32, bytes: 512 };
const LANES = Math.max(...WIDTHS);
/** In bits a byte. Above the first, a plane would not repay its decoding. Below the second it is mostly runs of one byte. */
const ENTROPY = { worthCoding: 7.6, mostlyRuns: 1.5 };
/** More planes cost time, so they have to save this many bits a byte. */
const WORTH_WIDENING = 0.1;
/** So does reading a reference. */
const WORTH_A_REFERENCE = 0.2;
/** With more of its bytes changed than this share, a block's XOR in planes is as small as a list, and faster to decode. */
const MOST_SPARSE = 1 / 16;

interface Choice {
  width: Width;
  entropies: number[];
  bitsPerByte: number;
}

/**
 * Finds the width of the block's dtype from its bytes: the one at which the planes are most predictable. So it needs
 * no header, and serves every file format. Each plane is judged by itself, so elements may start at any byte.
 */
function choose(block: Uint8Array): Choice {
  const lanes = range(0, LANES).map(() => new Uint32Array(256));
  const stride = Math.max(SAMPLE.bytes, Math.ceil(block.length / SAMPLE.runs));
  for (let start = 0; start < block.length; start += stride) {
    for (let at = start; at < Math.min(start + SAMPLE.bytes, block.length); at++) {
      const counts = lanes[at % LANES];
      const byte = block[at] ?? 0;
      if (counts) counts[byte] = (counts[byte] ?? 0) + 1;
    }
  }
  const choices = WIDTHS.map((width): Choice => {
    const entropies = range(0, width).map((plane) => entropyOf(lanes.filter((_, lane) => lane % width === plane)));
    return { width, entropies, bitsPerByte: sum(entropies, (bits) => (bits < ENTROPY.worthCoding ? bits : 8)) / width };
  });
  return choices.reduce((best, wider) => (wider.bitsPerByte < best.bitsPerByte - WORTH_WIDENING ? wider : best));
}

function entropyOf(histograms: Uint32Array[]): number {
  const counts = range(0, 256).map((byte) => sum(histograms, (histogram) => histogram[byte] ?? 0));
  const total = sum(counts, Number);
  return sum(counts.filter(Boolean), (count) => (count / total) * Math.log2(total / count));
}

/** The result may share memory with the block. Deflating runs on other threads. */
export async function encodeBlock(block: Buffer): Promise<CodedBlock> {
  const choice = choose(block);
  const bytes = await inPlanes(block, choice);
  return bytes ? { method: choice.width, bytes } : { method: STORED, bytes: block };
}

/** The same for a delta. It uses the reference only where that helps, and may overwrite it. */
export async function encodeAgainst(reference: Buffer, block: Buffer): Promise<CodedBlock> {
  if (block.equals(reference)) return { method: SAME, bytes: Buffer.alloc(0) };
  const changes = changesBetween(reference, block, Math.floor(block.length * MOST_SPARSE));
  const sparse = changes && (await encodeChanges(changes));
  if (sparse && sparse.length < block.length) return { method: SPARSE, bytes: sparse };
  xorInto(reference, block);
  const choice = choose(reference);
  const helps = choice.bitsPerByte < choose(block).bitsPerByte - WORTH_A_REFERENCE;
  const bytes = helps && (await inPlanes(reference, choice));
  return bytes ? { method: XORED[choice.width], bytes } : encodeBlock(block);
}

async function encodeChanges(changes: Buffer): Promise<Buffer> {
  const count = Buffer.alloc(COUNT_BYTES);
  count.writeUIntBE(changes.length / CHANGE_BYTES, 0, COUNT_BYTES);
  const planes = range(0, CHANGE_BYTES).map((plane) =>
    deflatedPlane(planeOf(changes, CHANGE_BYTES, plane), constants.Z_RLE),
  );
  return Buffer.concat([count, ...(await Promise.all(planes)).flat()]);
}

/** Nothing unless that is shorter than the block. */
async function inPlanes(block: Buffer, { width, entropies, bitsPerByte }: Choice): Promise<Buffer | undefined> {
  if (bitsPerByte === 8 || block.length <= width * PLANE_HEADER_BYTES) return undefined;
  const planes = await Promise.all(entropies.map((bits, plane) => encodePlane(planeOf(block, width, plane), bits)));
  const bytes = Buffer.concat(planes.flat());
  return bytes.length < block.length ? bytes : undefined;
}

function deflate(bytes: Buffer, strategy: number): Promise<Buffer> {
  const options = { strategy, memLevel: constants.Z_MAX_MEMLEVEL, chunkSize: bytes.length + constants.Z_MIN_CHUNK };
  return new Promise((resolve, reject) =>
    deflateRaw(bytes, options, (error, deflated) => (error ? reject(error) : resolve(deflated))),
  );
}

async function encodePlane(plane: Buffer, entropy: number): Promise<Buffer[]> {
  if (entropy >= ENTROPY.worthCoding) return withHeader(PLANE_KINDS.bytes, plane);
  // Weights have no repeats to look for, so Huffman coding alone is both the smallest and the fastest.
  const strategy = entropy < ENTROPY.mostlyRuns ? constants.Z_RLE : constants.Z_HUFFMAN_ONLY;
  const packed = strategy === constants.Z_HUFFMAN_ONLY && pack(plane);
  if (packed) return withHeader(PLANE_KINDS.packed, headOf(packed), await deflate(packed.pairs, strategy));
  return deflatedPlane(plane, strategy);
}

async function deflatedPlane(plane: Buffer, strategy: number): Promise<Buffer[]> {
  const deflated = await deflate(plane, strategy);
  return withHeader(PLANE_KINDS.bytes, deflated.length < plane.length ? deflated : plane);
}

function withHeader(kind: number, ...body: Buffer[]): Buffer[] {
  const length = sum(body, (part) => part.length);
  const header = Buffer.alloc(PLANE_HEADER_BYTES);
  header.writeUInt8(kind);
  header.writeUIntBE(length, 1, PLANE_HEADER_BYTES - 1);
  return [header, ...body];
}
