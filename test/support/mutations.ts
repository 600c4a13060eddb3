// Ways to damage and to cut up an input, and what every parser owes to the result.

import fc from "fast-check";
import { WarmstartError } from "../../protocol/errors.ts";
import { uint32, uint64 } from "./weights.ts";

/** Where lengths and counts go wrong, in binary and as text. */
const EDGES = [
  ...[0, 1, 2 ** 31, 2 ** 32 - 1].map(uint32),
  ...[0, 99_999_999, 2 ** 32, 2 ** 53, 2n ** 60n, 2n ** 64n - 1n].map(uint64),
  ...["\r\n", "\n", "\0", " ", "-1", "1e999", "f".repeat(12), "9".repeat(400), " ".repeat(600)].map((text) =>
    Buffer.from(text),
  ),
];

const edit = fc.record({
  at: fc.noBias(fc.nat()),
  removed: fc.oneof(fc.constant("as many"), fc.constant("as many"), fc.nat(12), fc.constant(Number.POSITIVE_INFINITY)),
  added: fc.oneof(fc.constantFrom(...EDGES), fc.uint8Array({ maxLength: 4 })),
});

/** Valid inputs with a few bytes overwritten, added, removed or cut off; now and then, noise. */
export function damaged(valid) {
  const edited = fc.tuple(valid, fc.array(edit, { minLength: 1, maxLength: 3 })).map(([input, edits]) =>
    edits.reduce((bytes, { at, removed, added }) => {
      const from = at % (bytes.length + 1);
      const to = from + (removed === "as many" ? added.length : removed);
      return Buffer.concat([bytes.subarray(0, from), added, bytes.subarray(to)]);
    }, Buffer.from(input)),
  );
  return fc.oneof(
    { arbitrary: edited, weight: 9 },
    { arbitrary: fc.uint8Array().map((bytes) => Buffer.from(bytes)), weight: 1 },
  );
}

/** The same for text, with the marks of our own syntaxes and what is not Unicode. */
export function mistyped(valid) {
  const added = fc.oneof(
    fc.constantFrom(..."/:@=.,-% \n\0\\éİ\ud800", "", "..", "//", "9".repeat(400), "a".repeat(2000)),
    fc.string({ unit: "binary", maxLength: 3 }),
  );
  const typos = fc.array(fc.tuple(fc.noBias(fc.nat()), fc.nat(2), added), { minLength: 1, maxLength: 3 });
  const typed = fc.tuple(valid, typos).map(([input, all]) =>
    all.reduce((text, [at, removed, more]) => {
      const from = at % (text.length + 1);
      return text.slice(0, from) + more + text.slice(from + removed);
    }, input),
  );
  return fc.oneof({ arbitrary: typed, weight: 9 }, { arbitrary: fc.string({ unit: "binary" }), weight: 1 });
}

/** A function that cuts bytes into pieces, as a network might. */
export const cuts = fc
  .array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 700 })), { minLength: 1 })
  .map((sizes) =>
    Object.assign(
      (bytes) => {
        const pieces = [];
        for (let at = 0; at < bytes.length; at += pieces.at(-1).length)
          pieces.push(bytes.subarray(at, at + sizes[pieces.length % sizes.length]));
        return pieces;
      },
      { [fc.toStringMethod]: () => `pieces of ${sizes}` },
    ),
  );

/** Nothing if the parser refuses with an error of ours. Any other error fails the test. */
export function unlessRefused(parse) {
  try {
    return parse();
  } catch (error) {
    if (error instanceof WarmstartError) return undefined;
    throw error;
  }
}
