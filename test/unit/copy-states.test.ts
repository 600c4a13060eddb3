import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { pathsIn } from "../support/files.ts";

const OWNER = "server/core/copies/states.ts";

/** Drizzle's three ways to write the table, and plain SQL that adds a row, deletes one or sets a state. */
const WRITES = [
  /\.(insert|update|delete)\(\s*copies\s*\)/,
  /\b(insert\s+into|delete\s+from)\s+("?copies\b|\$\{copies\})/i,
  /\bupdate\s+("?copies\b|\$\{copies\})((?!\bwhere\b)[^`])*(\bset|,)\s*state\s*=/i,
];

const writesCopies = (source) => WRITES.some((pattern) => pattern.test(source));

test("one module adds and deletes copies, and sets their state", () => {
  const sources = ["server", "workers", "functions"].flatMap((top) => pathsIn(top).map((path) => join(top, path)));
  expect(sources.filter((file) => writesCopies(readFileSync(file, "utf8")))).toEqual([OWNER]);
});

test.each([
  "await tx\n.update(copies)\n.set({ state })",
  "db.insert(copies).values(rows)",
  "sql`with gone as (delete from copies returning size) select 1`",
  "sql`update copies c set size = 0, state = 'ready'`",
])("a writer elsewhere would be noticed: %j", (source) => {
  expect(writesCopies(source)).toBe(true);
});
