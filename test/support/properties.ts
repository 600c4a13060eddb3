import fc from "fast-check";

/** Checks a property on the same cases every time. */
export function holds(...arbitrariesAndPredicate) {
  fc.assert(fc.property(...arbitrariesAndPredicate), { seed: 20_261_225, numRuns: 300 });
}
