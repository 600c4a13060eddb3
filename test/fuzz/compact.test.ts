// The compact form's codec. The Python client's tests hold its decoder to the same vectors.

import { deflateRawSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount } from "../../protocol/checksums.ts";
import {
  BadCoding,
  BlockIndex,
  DELTA_FORMAT,
  indexEntry,
  needsReference,
  SAME,
  SPARSE,
  STORED,
  XORED,
} from "../../protocol/compact/block-index.ts";
import { decodeBlock, decodeBlockSync } from "../../protocol/compact/decode.ts";
import { encodeAgainst, encodeBlock } from "../../protocol/compact/encode.ts";
import { interleave, planeOf } from "../../protocol/compact/planes.ts";
import vectors from "../compact-vectors.json" with { type: "json" };
import deltas from "../delta-vectors.json" with { type: "json" };
import { seeded } from "../support/files.ts";
import { floats, nudged } from "../support/floats.ts";
import { damaged } from "../support/mutations.ts";
import { holds, holdsAsync } from "../support/properties.ts";

const bytesOf = (base64) => Buffer.from(base64, "base64");
const REFUSED = "refused";

/** What both decoders give, at an odd address and at a whole word. It must be the same, and nothing outside the block. */
async function decoded(coded, length, reference = Buffer.alloc(0)) {
  const results = [];
  for (const [decode, start] of [
    [decodeBlock, 1],
    [decodeBlockSync, 4],
  ]) {
    const room = Buffer.alloc(start + length + 1, "!");
    reference.copy(room, start, 0, length);
    try {
      await decode(coded, room.subarray(start, -1));
      results.push(room.toString("base64", start, start + length));
    } catch (error) {
      expect(error).toBeInstanceOf(BadCoding);
      results.push(REFUSED);
    }
    expect(String.fromCharCode(room[start - 1], room.at(-1))).toBe("!!");
  }
  expect(results[0] === results[1]).toBe(true);
  return results[0];
}

const stretch = fc
  .record({ kind: fc.constantFrom("BF16", "F32", "noise", "zeros", "text"), seed: fc.nat(), length: fc.nat(3000) })
  .map(({ kind, seed, length }) => {
    if (kind === "noise") return seeded(String(seed), length);
    if (kind === "zeros" || kind === "text") return Buffer.alloc(length, kind === "text" ? `{"layer":${seed}}` : 0);
    return floats(kind, seed, length);
  });
/** Stretches have any length, so their elements start at any byte. So does the block in its buffer. */
const blocks = fc
  .tuple(fc.array(stretch, { maxLength: 3 }), fc.nat(3))
  .map(([stretches, skipped]) => Buffer.concat([Buffer.alloc(skipped + 1), ...stretches]).subarray(skipped));

test.each(vectors.blocks)("a block is decoded: $name", async ({ method, coded, plain }) => {
  expect(await decoded({ method, bytes: bytesOf(coded) }, bytesOf(plain).length)).toBe(plain);
});

test.each(vectors.badBlocks)("a block is refused: $name", async ({ method, coded, length }) => {
  expect(await decoded({ method, bytes: bytesOf(coded) }, length)).toBe(REFUSED);
});

test.each(vectors.indexes)("an index is read: $name", ({ index, size, methods, offsets }) => {
  const read = new BlockIndex(bytesOf(index), size);
  expect(methods.map((_, block) => read.methodOf(block))).toEqual(methods);
  expect([...methods.map((_, from) => read.rangeOf({ from, to: from + 1 }).offset), read.objectSize]).toEqual(offsets);
});

test.each(vectors.badIndexes)("an index is refused: $name", ({ index, size }) => {
  expect(() => new BlockIndex(bytesOf(index), size)).toThrow(BadCoding);
});

test("a plane has every byte of its place, and the planes make the block again", () => {
  holds(fc.uint8Array({ minLength: 4, maxLength: 70, size: "max" }), fc.constantFrom(1, 2, 4), (block, width) => {
    const planes = range(0, width).map((plane) => planeOf(block, width, plane));
    expect(planes.map((plane) => [...plane])).toEqual(
      planes.map((_, k) => [...block].filter((_, at) => at % width === k)),
    );
    const again = new Uint8Array(block.length);
    interleave(planes, again);
    expect(again).toEqual(block);
  });
});

test("any block comes back as it was, from a coding that an index accepts", () =>
  holdsAsync(blocks, async (block) => {
    const coded = await encodeBlock(block);
    expect(new BlockIndex(indexEntry(coded), block.length).objectSize).toBe(coded.bytes.length);
    expect(await decoded(coded, block.length)).toBe(block.toString("base64"));
  }));

test.each([
  ["BF16", 2, 0.68],
  ["F32", 4, 0.84],
])("%s is coded in %i planes and shrinks, at whichever byte its elements start", async (dtype, width, share) => {
  const weights = floats(dtype, 1, BLOCK_BYTES + width);
  for (const phase of range(0, width)) {
    const block = weights.subarray(phase, phase + BLOCK_BYTES);
    const coded = await encodeBlock(block);
    expect(coded.method).toBe(width);
    // The plane of signs and exponents is packed. It comes first if the block starts at an element's last byte.
    expect(coded.bytes[0]).toBe(Number(phase === width - 1));
    expect(coded.bytes.length / BLOCK_BYTES).toBeLessThan(share);
    expect((await decoded(coded, BLOCK_BYTES)) === block.toString("base64")).toBe(true);
  }
});

test("noise is stored as it is", async () => {
  expect((await encodeBlock(seeded("noise", BLOCK_BYTES))).method).toBe(STORED);
});

test("a damaged block is refused, or fills the block and no more", () => {
  const cases = fc.constantFrom(...vectors.blocks).chain(({ method, coded, plain }) =>
    fc.record({
      method: fc.constantFrom(method, method, method, 0, 1, 2, 4),
      bytes: damaged(fc.constant(bytesOf(coded))),
      length: fc.oneof(fc.constant(bytesOf(plain).length), fc.integer({ min: 1, max: 300 })),
    }),
  );
  return holdsAsync(cases, async ({ length, ...coded }) => void (await decoded(coded, length)));
});

test("a bomb of a gigabyte is refused before it has taken any memory", async () => {
  const piece = deflateRawSync(Buffer.alloc(BLOCK_BYTES), { finishFlush: 2 });
  const bytes = Buffer.concat([Buffer.alloc(4), ...range(0, 990).map(() => piece)]);
  bytes.writeUInt32BE(bytes.length - 4);
  const before = process.memoryUsage().arrayBuffers;
  expect(await decoded({ method: 1, bytes }, BLOCK_BYTES)).toBe(REFUSED);
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(32 * BLOCK_BYTES);
});

test("a damaged index is refused, or gives each block a place that is no longer than a block", () => {
  const cases = fc
    .constantFrom(...vectors.indexes)
    .chain(({ index, size }) => fc.tuple(damaged(fc.constant(bytesOf(index))), fc.constant(size)));
  holds(cases, ([entries, size]) => {
    try {
      const index = new BlockIndex(entries, size);
      const lengths = range(0, blockCount(size)).map((from) => index.rangeOf({ from, to: from + 1 }).length);
      return lengths.every((length) => length > 0 && length <= BLOCK_BYTES);
    } catch (error) {
      return error instanceof BadCoding;
    }
  });
});

test.each(deltas.blocks)("a delta's block is decoded: $name", async ({ method, coded, reference, plain }) => {
  expect(await decoded({ method, bytes: bytesOf(coded) }, bytesOf(plain).length, bytesOf(reference))).toBe(plain);
});

test.each(deltas.badBlocks)("a delta's block is refused: $name", async ({ method, coded, length }) => {
  expect(await decoded({ method, bytes: bytesOf(coded) }, length)).toBe(REFUSED);
});

test.each(deltas.indexes)(
  "a delta's index is read, and not as format 1: $name",
  ({ index, size, methods, offsets }) => {
    const read = new BlockIndex(bytesOf(index), size, DELTA_FORMAT);
    expect(methods.map((_, block) => read.methodOf(block))).toEqual(methods);
    expect([...methods.map((_, from) => read.rangeOf({ from, to: from + 1 }).offset), read.objectSize]).toEqual(
      offsets,
    );
    expect(() => new BlockIndex(bytesOf(index), size)).toThrow(BadCoding);
  },
);

test.each(deltas.badIndexes)("a delta's index is refused: $name", ({ index, size }) => {
  expect(() => new BlockIndex(bytesOf(index), size, DELTA_FORMAT)).toThrow(BadCoding);
});

test("any block comes back from its coding against any reference", () => {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 400, size: "max" });
  return holdsAsync(blocks, edits, fc.nat(8), async (block, changes, shift) => {
    const reference = Buffer.from(block);
    for (const [at, xor] of changes.slice(0, changes.length >> shift)) reference[at % block.length] ^= xor;
    const coded = await encodeAgainst(Buffer.from(reference), block);
    expect(new BlockIndex(indexEntry(coded), block.length, DELTA_FORMAT).objectSize).toBe(coded.bytes.length);
    expect(await decoded(coded, block.length, reference)).toBe(block.toString("base64"));
  });
});

test.each([
  [0, SAME, 0],
  [2, SPARSE, 0.015],
  [24, XORED[2], 0.16],
])(
  "with %i percent of its weights nudged a block takes about that share, at an odd byte too",
  async (percent, method, share) => {
    const before = floats("BF16", 1, BLOCK_BYTES + 2);
    const after = nudged(before, percent);
    for (const phase of [0, 1]) {
      const [reference, block] = [before, after].map((bytes) => bytes.subarray(phase, phase + BLOCK_BYTES));
      const coded = await encodeAgainst(Buffer.from(reference), block);
      expect(coded.method).toBe(method);
      expect(coded.bytes.length / BLOCK_BYTES).toBeLessThanOrEqual(share);
      expect((await decoded(coded, BLOCK_BYTES, reference)) === block.toString("base64")).toBe(true);
    }
  },
);

test("a block that has nothing to do with its reference is coded without it", async () => {
  const { method } = await encodeAgainst(floats("BF16", 1, BLOCK_BYTES), floats("BF16", 2, BLOCK_BYTES));
  expect(needsReference(method)).toBe(false);
});

test("a damaged block of a delta is refused, or fills the block and no more", () => {
  const cases = fc.constantFrom(...deltas.blocks).chain(({ method, coded, plain }) =>
    fc.record({
      method: fc.constantFrom(method, method, method, SAME, SPARSE, ...Object.values(XORED)),
      bytes: damaged(fc.constant(bytesOf(coded))),
      length: fc.oneof(fc.constant(bytesOf(plain).length), fc.integer({ min: 1, max: 300 })),
    }),
  );
  return holdsAsync(cases, async ({ length, ...coded }) => void (await decoded(coded, length)));
});
