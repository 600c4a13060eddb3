import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { MAX_PARTS } from "../../protocol/checksums.ts";
import * as limits from "../../protocol/limits.ts";
import { parseDuration, parseSize } from "../../protocol/quantities.ts";

const LIMITS = { ...limits, MAX_PARTS };

test("docs/reference/limits.md states every limit, with the value that is enforced", () => {
  const rows = [...readFileSync("docs/reference/limits.md", "utf8").matchAll(/\| *([^|]+?) *\| *`(\w+)` *\|$/gm)];
  const read = (text) =>
    text.endsWith(" days") ? parseDuration(text.replace("days", "d")) : parseSize(text.replace(/,| bytes$/g, ""));
  expect(Object.fromEntries(rows.map(([, text, name]) => [name, read(text)]))).toEqual(LIMITS);
});

test("the limits that the Python client repeats have the same values", () => {
  const repeated = readdirSync("python/warmstart", { recursive: true })
    .filter((path) => path.endsWith(".py"))
    .flatMap((path) => [
      ...readFileSync(`python/warmstart/${path}`, "utf8").matchAll(
        /^_?(\w+) = (?:(\d+) \* )?([\d_]+)(?:\*\*(\d+))?$/gm,
      ),
    ])
    .filter(([, name]) => name in LIMITS)
    .map(([, name, times = 1, base, power = 1]) => [name, times * base.replaceAll("_", "") ** power]);
  const names = repeated.map(([name]) => name);
  expect(names).toEqual(expect.arrayContaining(["MAX_FILE_BYTES", "MAX_PACK_ENTRIES", "MAX_PATH_BYTES"]));
  expect(repeated).toEqual(names.map((name) => [name, LIMITS[name]]));
});
