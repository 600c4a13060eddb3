import { mkdirSync, readdirSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DiskCache } from "../../client/library/disk-cache/cache.ts";
import { scratch } from "../support/files.ts";

const DIGEST = "a".repeat(64);

/** A download in progress, as docs/reference/formats.md has it. */
async function downloading({ hasRecord, silentForS }) {
  const cache = await DiskCache.open(scratch());
  writeFileSync(cache.at("partial", DIGEST), "some");
  if (hasRecord) writeFileSync(cache.at("records", DIGEST), JSON.stringify({ size: 10, path: "w.bin" }));
  const [holder, beat] = [join(cache.at("locks", DIGEST), "token"), Date.now() / 1000 - silentForS];
  mkdirSync(holder, { recursive: true });
  utimesSync(holder, beat, beat);
  return cache;
}

test.each([
  ["a record", true],
  ["no record yet, as the Python client leaves it", false],
])("a download whose worker was killed is evicted, with %s", async (_, hasRecord) => {
  const cache = await downloading({ hasRecord, silentForS: 120 });
  expect(await cache.trim(0, 0)).toMatchObject([{ digest: DIGEST }]);
  for (const folder of ["partial", "records", "locks"]) expect(readdirSync(cache.at(folder, ""))).toEqual([]);
});

test("a download whose lock has a heartbeat stays", async () => {
  const cache = await downloading({ hasRecord: true, silentForS: 0 });
  expect(await cache.trim(0, 0)).toEqual([]);
  expect(readdirSync(cache.at("partial", ""))).toEqual([DIGEST]);
});
