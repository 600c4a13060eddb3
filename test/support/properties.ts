import fc from "fast-check";

/** The same cases every time, unless FUZZ_SEED asks for others or FUZZ_SCALE for so many times more. */
export const FUZZ = { seed: Number(process.env.FUZZ_SEED ?? 20_261_225), scale: Number(process.env.FUZZ_SCALE ?? 1) };

const RUNS = { seed: FUZZ.seed, numRuns: 300 * FUZZ.scale };

export function holds(...arbitrariesAndPredicate) {
  fc.assert(fc.property(...arbitrariesAndPredicate), RUNS);
}

export function holdsAsync(...arbitrariesAndPredicate) {
  return fc.assert(fc.asyncProperty(...arbitrariesAndPredicate), RUNS);
}
