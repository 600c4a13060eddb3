import { readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { unpack } from "../../client/library/packs.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { isKey } from "../../protocol/paths.ts";
import { scratch } from "../support/files.ts";
import { damaged } from "../support/mutations.ts";
import { holdsAsync } from "../support/properties.ts";
import { tars } from "./typed.ts";

test("an odd or damaged pack is refused, or gives paths inside its place and no more bytes than it has", async () => {
  const folder = scratch();
  const [location, out] = [join(folder, "pack"), join(folder, "out")];
  await holdsAsync(fc.oneof(tars, damaged(tars)), async (tar) => {
    rmSync(out, { recursive: true, force: true });
    writeFileSync(location, tar);
    const members = await unpack({ file: { path: "venv" }, location }, out).catch((error) => {
      if (error instanceof WarmstartError) return [];
      throw error;
    });
    expect(members.filter(({ path }) => !isKey(path) || !path.startsWith("venv/"))).toEqual([]);
    const files = readdirSync(out, { withFileTypes: true }).filter((entry) => entry.isFile());
    expect(files.reduce((bytes, { name }) => bytes + statSync(join(out, name)).size, 0)).toBeLessThanOrEqual(
      tar.length,
    );
  });
});
