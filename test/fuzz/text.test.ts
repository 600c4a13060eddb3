import fc from "fast-check";
import { expect, test } from "vitest";
import { parseRange } from "../../functions/byte-ranges.ts";
import { hasMoreValuesThan } from "../../protocol/bounds.ts";
import { formatMount, formatRef, parseMount, parseRef } from "../../protocol/names.ts";
import { formatPlace, HUB_REPO, parseHubAddress, parsePlace } from "../../protocol/places.ts";
import { parseDuration, parseSize, sum } from "../../protocol/quantities.ts";
import { readCursor, writeCursor } from "../../server/core/plans/files.ts";
import { rangeHeader } from "../../server/stores/store.ts";
import { mistyped, unlessRefused } from "../support/mutations.ts";
import { holds } from "../support/properties.ts";
import { durations, paths, places, sizes } from "./typed.ts";

const name = fc.stringMatching(/^[b-q0-9][A-Za-z0-9._-]{0,9}$/);
const model = fc.array(name, { minLength: 1, maxLength: 2 }).map((segments) => segments.join("/"));
const refs = fc.oneof(
  fc.record({ model, tag: name }),
  fc.record({ model, version: fc.stringMatching(/^[0-9a-f]{7,40}$/) }),
);
const mounts = fc.tuple(refs, fc.constantFrom("", "sub", "a b/c=d@é")).map(([ref, subdir]) => ({ ...ref, subdir }));
const repos = fc.record({ repo: model, revision: fc.constantFrom("main", "refs/pr/1", "a@b") });

test.each([
  ["reference", refs, formatRef, parseRef],
  ["mount", mounts, formatMount, parseMount],
  ["place", places, formatPlace, parsePlace],
  ["Hub address", repos, ({ repo, revision }) => `hf://${repo}@${revision}`, parseHubAddress],
])("a %s reads back as written, and a mistyped one is refused or means one thing", (_, values, format, parse) => {
  holds(values, (value) => void expect(parse(format(value))).toEqual(value));
  holds(mistyped(values.map(format)), (text) => {
    const value = unlessRefused(() => parse(text));
    if (!value) return;
    expect(parse(format(value))).toEqual(value);
    const path = value.path ?? value.subdir ?? "";
    expect(path).not.toMatch(/^\/|\0|(^|\/)\.\.(\/|$)/);
    if (value.repo) expect(value.repo).toMatch(HUB_REPO);
  });
});

test.each([
  ["size", sizes, parseSize],
  ["duration", durations, parseDuration],
])("a %s has its value, and a mistyped one is refused or a number that can be counted with", (_, written, parse) => {
  holds(written, ({ text, value }) => parse(text) === value);
  holds(mistyped(written.map(({ text }) => text)), (text) => {
    const value = unlessRefused(() => parse(text)) ?? 0;
    return value >= 0 && value <= Number.MAX_SAFE_INTEGER;
  });
});

const ranges = fc.record({ offset: fc.nat(2 ** 20), length: fc.integer({ min: 1, max: 2 ** 42 }) });

test("a range reads back as written, up to the object's end", () => {
  holds(ranges, fc.integer({ min: 1, max: 2 ** 42 }), ({ offset, length }, rest) => {
    const size = offset + rest;
    expect(parseRange(rangeHeader({ offset, length }), size)).toEqual({ offset, length: Math.min(length, rest) });
    expect(parseRange(`bytes=${offset}-`, size)).toEqual({ offset, length: rest });
    expect(parseRange(`bytes=-${rest}`, size)).toEqual({ offset, length: rest });
  });
});

test("a mistyped range is refused, ignored, or inside the object", () => {
  holds(mistyped(ranges.map(rangeHeader)), fc.nat(), (header, size) => {
    const range = unlessRefused(() => parseRange(header, size));
    if (!range) return true;
    const { offset, length } = range;
    return [offset, length].every(Number.isSafeInteger) && offset >= 0 && length > 0 && offset + length <= size;
  });
});

test("a cursor reads back as written, and a damaged one is refused or fit for the database", () => {
  const written = fc.tuple(fc.stringMatching(/^[\w-]{1,40}$/), paths);
  holds(written, ([release, after]) => {
    expect(readCursor({ cursor: writeCursor(release, after) })).toEqual({ release, after });
    expect(() => readCursor({ cursor: writeCursor(release, after), release: `${release}0` })).toThrow("not one");
  });
  holds(mistyped(written.map((pair) => writeCursor(...pair))), (cursor) => {
    const { release = "", after = "" } = unlessRefused(() => readCursor({ cursor })) ?? {};
    return !(release + after).includes("\0") && after.isWellFormed();
  });
});

test("the values of JSON are counted from its text, whatever its strings hold", () => {
  const count = (value) => (value instanceof Object ? 1 + Math.max(1, sum(Object.values(value), count)) : 1);
  holds(fc.json({ stringUnit: fc.constantFrom(...'"\\,[{a') }), (json) => {
    const values = count(JSON.parse(json));
    return !hasMoreValuesThan(values, json) && hasMoreValuesThan(values - 1, json);
  });
});
