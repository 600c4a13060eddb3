import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readGgufHeader } from "../../protocol/formats/gguf.ts";
import { inspect, REMOTE_STARTS } from "../../protocol/formats/inspect.ts";
import { readSafetensorsHeader } from "../../protocol/formats/safetensors.ts";
import { MAX_HEADER_BYTES } from "../../protocol/limits.ts";
import { sum } from "../../protocol/quantities.ts";
import { TensorPlace, Weights } from "../../protocol/wire/plans.ts";
import { damaged } from "../support/mutations.ts";
import { holds, holdsAsync } from "../support/properties.ts";
import { ggufStart, safetensors, uint32, uint64, withLength } from "../support/weights.ts";

const product = (shape) => shape.reduce((all, size) => all * size, 1);
const hasShapes = (dimension) =>
  fc.dictionary(fc.string({ unit: "binary", maxLength: 8 }), fc.array(dimension, { maxLength: 4 }), { maxKeys: 4 });
const shapes = hasShapes(fc.nat(3));
const wildShapes = hasShapes(fc.constantFrom(0, 1, 2 ** 31, 2 ** 52));

const toSafetensors = (tensors, bytesOf = (shape) => 4 * product(shape)) =>
  safetensors(
    Object.fromEntries(
      Object.entries(tensors).map(([name, shape]) => [name, ["F32", shape, Buffer.alloc(bytesOf(shape))]]),
    ),
  );

/** Each is a type's number and a value: numbers, a string, and arrays of numbers, of strings and of arrays. */
const ggufValue = fc.constantFrom(
  [uint32(0), Buffer.alloc(1)],
  [uint32(10), uint64(7)],
  [uint32(8), withLength("text")],
  [uint32(9), uint32(4), uint64(2), uint32(1), uint32(2)],
  [uint32(9), uint32(8), uint64(2), withLength("a"), withLength("")],
  [uint32(9), uint32(9), uint64(1), uint32(7), uint64(3), Buffer.alloc(3)],
);
const ggufValues = fc.array(ggufValue, { maxLength: 4 });

function toGguf(tensors, values, bytesOf = (shape) => 4 * product(shape)) {
  const entries = Object.entries(tensors);
  let end = 0;
  const table = entries.flatMap(([name, shape]) => {
    const offset = Math.ceil(end / 32) * 32;
    end = offset + bytesOf(shape);
    return [withLength(name), uint32(shape.length), ...shape.map(uint64), uint32(0), uint64(offset)];
  });
  const metadata = values.flatMap((value, number) => [withLength(`key.${number}`), ...value]);
  const header = Buffer.concat([ggufStart(entries.length, values.length), ...metadata, ...table]);
  return entries.length === 0 ? header : Buffer.concat([header], Math.ceil(header.length / 32) * 32 + end);
}

const jsonEntry = fc.record(
  {
    dtype: fc.oneof(fc.constantFrom("F32", "__proto__"), fc.jsonValue()),
    shape: fc.oneof(fc.array(fc.maxSafeInteger()), fc.jsonValue()),
    data_offsets: fc.oneof(fc.tuple(fc.constant(0), fc.maxSafeInteger()), fc.jsonValue()),
  },
  { requiredKeys: [] },
);

describe.each([
  {
    format: "safetensors",
    read: readSafetensorsHeader,
    valid: shapes.map((tensors) => ({ tensors, file: toSafetensors(tensors) })),
    wild: fc.oneof(
      wildShapes.map((tensors) => toSafetensors(tensors, () => 0)),
      fc
        .oneof(fc.jsonValue(), fc.dictionary(fc.string(), jsonEntry, { maxKeys: 2 }))
        .map((value) => withLength(JSON.stringify(value))),
    ),
  },
  {
    format: "gguf",
    read: readGgufHeader,
    valid: fc.tuple(shapes, ggufValues).map(([tensors, values]) => ({ tensors, file: toGguf(tensors, values) })),
    wild: fc.tuple(wildShapes, ggufValues).map(([tensors, values]) => toGguf(tensors, values, () => 0)),
  },
])("a $format header", ({ format, read, valid, wild }) => {
  const anything = fc.oneof(damaged(valid.map(({ file }) => file)), wild);

  test("gives the tensors and the size of the file that was written", () => {
    holds(valid, ({ tensors, file }) => {
      const { fileBytes, weights } = read(file);
      expect([fileBytes, weights.tensors, weights.dtypes.F32 ?? 0]).toEqual([
        file.length,
        Object.keys(tensors).length,
        sum(Object.values(tensors), product),
      ]);
    });
  });

  test("gives a flaw, a bounded wish for more, or values that the API can serve", () => {
    holds(anything, (file) => {
      const header = read(file);
      if ("flaw" in header) return /^(it|one of)/.test(header.flaw);
      if ("needsBytes" in header) return header.needsBytes > file.length && header.needsBytes <= MAX_HEADER_BYTES + 8;
      Weights.optional().parse(JSON.parse(JSON.stringify(header)).weights);
      TensorPlace.array().optional().parse(header.tensors);
      return [header.fileBytes, ...Object.values(header.weights?.dtypes ?? {})].every(Number.isSafeInteger);
    });
  });

  test("reads the same from any start of the file that is long enough", () => {
    holds(anything, fc.noBias(fc.nat()), (file, cut) => {
      const early = read(file.subarray(0, cut % (file.length + 1)));
      if (!("needsBytes" in early)) expect(early).toEqual(read(file));
    });
  });

  test("lets a whole file be published, and none that is cut short", async () => {
    const look = (file) =>
      inspect(
        { files: [{ path: `m.${format}`, location: "m", size: file.length }], selection: {} },
        { ...REMOTE_STARTS, read: async (_, length) => file.subarray(0, length) },
      );
    await holdsAsync(valid, fc.noBias(fc.nat()), async ({ file }, cut) => {
      await look(file);
      await expect(look(file.subarray(0, cut % file.length))).rejects.toThrow("is damaged: it is cut short");
    });
  });
});

test.each(["5", '"text"', "[]", "null"])("the JSON %s is no safetensors header", (json) => {
  expect(readSafetensorsHeader(withLength(json))).toEqual({ flaw: "its header is not a JSON object" });
});
