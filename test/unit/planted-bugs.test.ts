import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { PLANTED_BUGS, planted } from "../../tools/planted-bugs.mjs";

test("every invariant has a planted bug", () => {
  expect([...new Set(PLANTED_BUGS.map(({ invariant }) => invariant))]).toEqual(range(1, 11));
});

test.each(PLANTED_BUGS)(
  "the bug $bug can still be planted, and its test is still there",
  ({ edits, test: [file, name] }) => {
    for (const edit of edits) expect(() => planted(readFileSync(edit[0], "utf8"), edit)).not.toThrow();
    expect(readFileSync(file, "utf8")).toContain(name);
  },
);
