// The Python client's parsers, on the inputs that test/fuzz gives the TypeScript ones. Any error but its own fails.

import { join, resolve } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { headersOf } from "../../client/library/packs.ts";
import { pathMatcher } from "../../protocol/globs.ts";
import { parseMount } from "../../protocol/names.ts";
import { checkPath, isKey } from "../../protocol/paths.ts";
import { formatPlace, parseHubAddress, parsePlace } from "../../protocol/places.ts";
import { parseDuration, parseSize } from "../../protocol/quantities.ts";
import { durations, paths, places, plainGlobs, shortPaths, sizes, tars, wildGlobs } from "../fuzz/typed.ts";
import { folderWith } from "../support/files.ts";
import { damaged, mistyped, unlessRefused } from "../support/mutations.ts";
import { FUZZ } from "../support/properties.ts";
import { python } from "../support/s3.ts";

async function throughPython(parser, inputs) {
  const cases = fc.sample(inputs, { seed: FUZZ.seed, numRuns: 500 * FUZZ.scale });
  const file = join(folderWith({ cases: JSON.stringify(cases) }), "cases");
  const results = await python("clients", "with_parsers.py", [parser, file], { PYTHONPATH: resolve("python") });
  return cases.map((input, at) => ({ input, result: results[at] }));
}

/** The two languages differ on whether these are white space. */
const typed = (valid) =>
  fc
    .oneof(valid, mistyped(valid))
    .filter((text) => ![..."\x1c\x1d\x1e\x1f\x85\ufeff"].some((mark) => text.includes(mark)));
const textOf = ({ text }) => text;
const globCases = fc.record({
  glob: fc.oneof(plainGlobs, wildGlobs),
  paths: fc.array(fc.oneof(shortPaths, wildGlobs), { minLength: 20 }),
});

const mounts = fc.constantFrom("llama", "acme/llama:prod=./base/", "r/x", "a@0123ABC=.", `a:${"f".repeat(40)}`);
const repos = fc.constantFrom("gpt2", "Qwen/Qwen2.5-0.5B/", "a/b@refs/pr/1");
/** Names of every length around what the fields of a tar header hold. */
const longPaths = fc
  .array(
    fc
      .tuple(fc.oneof(fc.nat(60), fc.integer({ min: 85, max: 160 })), fc.constantFrom("a", "a", "a", "é", "😀😀"))
      .map(([length, last]) => "n".repeat(length) + last),
    { minLength: 1, maxLength: 3 },
  )
  .map((names) => names.join("/"));
const mode = fc.nat(0o777);
const packEntries = fc.oneof(
  ...[
    { type: fc.constant("File"), mode, size: fc.constantFrom(0, 1, 8 ** 10 - 1, 8 ** 10, 8 ** 11 - 1, 8 ** 11) },
    { type: fc.constant("Directory"), mode, size: fc.constant(0) },
    { type: fc.constant("SymbolicLink"), mode: fc.constant(0o777), size: fc.constant(0), target: longPaths },
  ].map((entry) => fc.record({ ...entry, path: longPaths })),
);
const asPython = ({ model, tag = null, version = null, subdir }) => [[model, tag, version], subdir];

test.each([
  ["size", typed(sizes.map(textOf)), parseSize],
  ["duration", typed(durations.map(textOf)), parseDuration],
  ["place", typed(places.map(formatPlace)), (text) => Object.values(parsePlace(text))],
  ["path", typed(paths), (path) => checkPath(path) ?? true],
  ["glob", globCases, ({ glob, paths }) => paths.filter(pathMatcher([glob]))],
  ["mount", typed(mounts), (text) => asPython(parseMount(text))],
  ["repo", typed(repos).map((repo) => `hf://${repo}`), (text) => Object.values(parseHubAddress(text))],
  ["header", packEntries, (entry) => headersOf(entry, entry.path).toString("hex")],
])("both clients read a %s alike", async (parser, inputs, parse) => {
  for (const { input, result } of await throughPython(parser, inputs)) {
    const expected = unlessRefused(() => parse(input)) ?? null;
    // Python keeps seconds, which round otherwise than milliseconds.
    const isRounded = parser === "duration" && expected > 0 && Math.abs(result - expected) <= 0.001 + expected * 1e-12;
    if (!isRounded) expect(result, JSON.stringify(input)).toEqual(expected);
  }
});

test("an odd or damaged pack is refused, or gives paths inside its place", async () => {
  const all = await throughPython(
    "pack",
    fc.oneof(tars, damaged(tars)).map((tar) => tar.toString("base64")),
  );
  const unpacked = all.flatMap(({ result }) => result ?? []);
  expect(unpacked).not.toEqual([]);
  expect(unpacked.filter((path) => !isKey(path) || !path.startsWith("venv/"))).toEqual([]);
});
