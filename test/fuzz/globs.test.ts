import fc from "fast-check";
import picomatch from "picomatch";
import { expect, test } from "vitest";
import { nameMatcher, pathMatcher } from "../../protocol/globs.ts";
import { foldersOf } from "../../protocol/paths.ts";
import { holds } from "../support/properties.ts";
import { plainGlobs, shortPaths, wildGlobs } from "./typed.ts";

test("a glob selects what picomatch finds among a path and its folders", () => {
  // picomatch lets a final ** match nothing only after some kinds of segment.
  const globs = plainGlobs.filter((glob) => !glob.endsWith("**"));
  holds(globs, fc.array(shortPaths, { minLength: 20 }), (glob, paths) => {
    const isMatch = picomatch(glob.includes("/") ? glob : [glob, `**/${glob}`], { dot: true });
    const expected = paths.filter((path) => [path, ...foldersOf(path)].some((each) => isMatch(each)));
    expect(paths.filter(pathMatcher([glob]))).toEqual(expected);
  });
});

test("any text is a glob, and with its marks escaped it matches itself alone", () => {
  holds(wildGlobs, wildGlobs, (glob, text) => {
    pathMatcher([glob])(text);
    const matches = nameMatcher([glob.replace(/[^\w/]/gu, "\\$&")]);
    expect([matches(glob), matches(text)]).toEqual([true, text === glob]);
  });
});

test.each([
  ["model-{00008..00010}-of-*", "model-00009-of-00012", "model-9-of-00012"],
  ["{a,b{c,d}}.bin", "bd.bin", "b.bin"],
  ["w[!0-4]", "w7", "w3"],
  ["w[[:digit:]]", "w7", "wd"],
  ["venv/**", "venv", "venv2"],
  ["(a|b)+", "(a|b)+", "a"],
  ["{a,b}.txt", "{a,b}.txt", "ab.txt"],
  ["?", "😀", "ab"],
])("%j matches %j and not %j", (glob, ...paths) => {
  expect(paths.map(pathMatcher([glob]))).toEqual([true, false]);
});
