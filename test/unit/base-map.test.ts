import fc from "fast-check";
import { expect, test } from "vitest";
import { checkFiles } from "../../client/library/pull/plans.ts";
import { range } from "../../protocol/batches.ts";
import { isSoundMap, segmentsIn } from "../../protocol/compact/base-map.ts";
import { SEGMENTS, TensorMatching } from "../../server/core/copies/tensor-matching.ts";
import vectors from "../delta-vectors.json" with { type: "json" };
import { holds } from "../support/properties.ts";

const LARGE = SEGMENTS.leastBytes;

/** Tensors end to end, behind a header. */
function laidOut(tensors, headerBytes) {
  let offset = headerBytes;
  return tensors.map((tensor) => {
    offset += tensor.length;
    return { ...tensor, offset: offset - tensor.length };
  });
}

const tensor = (name, length = LARGE) => ({ name: `t${name}`, dtype: "U8", shape: [length], length });

function mapOf(tensors, files) {
  const matching = new TensorMatching(tensors);
  for (const file of files) matching.show(file, file);
  return matching.result();
}

const models = fc.array(fc.constantFrom(0, 3, LARGE, LARGE + 1), { maxLength: 12 }).chain((lengths) => {
  const all = lengths.map((length, name) => tensor(name, length));
  const file = fc
    .tuple(fc.oneof(fc.subarray(all), fc.shuffledSubarray(all)), fc.nat(99))
    .map((args) => laidOut(...args));
  return fc.tuple(file, fc.array(file, { maxLength: 3 }));
});

test("a map is in order, covers each large tensor that has a match, and takes every byte to its place in that", () => {
  holds(models, ([tensors, files]) => {
    const { bases, map } = mapOf(tensors, files);
    expect(isSoundMap(map, Number.MAX_SAFE_INTEGER, bases.length)).toBe(true);
    for (const [at, { offset }] of map.entries())
      expect(offset).toBeGreaterThanOrEqual(at > 0 ? map[at - 1].offset + map[at - 1].length : tensors[0].offset);
    expect([...new Set(map.map(({ base }) => base))]).toEqual(range(0, bases.length));
    for (const { name, offset, length } of tensors) {
      const file = files.find((each) => each.some((other) => other.name === name));
      const found = segmentsIn(map, { offset, length });
      if (found.length === 0 && (!file || length < LARGE)) continue;
      const baseOffset = file.find((other) => other.name === name).offset;
      expect(found).toEqual([{ offset, length, base: bases.indexOf(file), baseOffset }]);
    }
  });
});

test("the same tensors behind a longer header are one segment", () => {
  const all = [tensor(0), tensor(1, 5), tensor(2)];
  expect(mapOf(laidOut(all, 11), [laidOut(all, 8)]).map).toEqual([
    { offset: 11, length: 2 * LARGE + 5, base: 0, baseOffset: 8 },
  ]);
});

test.each([{ name: "other" }, { dtype: "I8" }, { shape: [2, LARGE / 2] }])("a tensor with %o is no match", (change) => {
  expect(mapOf(laidOut([tensor(0)], 8), [laidOut([{ ...tensor(0), ...change }], 8)])).toEqual({ bases: [], map: [] });
});

test.each(vectors.plannedDeltas)("a plan keeps only a sound delta: $name", ({ change, isKept }) => {
  const file = { ...vectors.planFile, delta: { ...vectors.planFile.delta, ...change } };
  checkFiles([file], false);
  expect(file.delta !== undefined).toBe(isKept);
});
