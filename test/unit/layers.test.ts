// Plants forbidden imports in a folder that has only the project's biome.json, and sees the linter refuse each.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { expect, test } from "vitest";
import { folderWith } from "../support/files.ts";

/** The subjects of server/core, lowest layer first. */
const CORE = [
  ["configuration", "memory"],
  ["accounts", "keys", "blobs", "jobs", "audit", "events", "records", "standby"],
  ["copies", "volumes"],
  ["models", "files", "uploads", "imports"],
  ["endpoints"],
  ["plans", "reporting", "recovery", "collection"],
].map((layer) => layer.map((subject) => `server/core/${subject}`));

const STACKS = [
  CORE,
  [["protocol"], ["schema", "server/stores"], ["server/core"], ["functions", "workers"], ["server/runtimes"]],
  [["protocol"], ["client/library"], ["client/cli"]],
];

/** Every pair of a folder and one in a higher layer. */
const PAIRS = STACKS.flatMap((layers) =>
  layers.flatMap((layer, at) =>
    layer.flatMap((low) =>
      layers
        .slice(at + 1)
        .flat()
        .map((high) => [low, high]),
    ),
  ),
);

/** Gives the files in which the linter finds the rule broken. */
function refused(rule, files) {
  const cwd = folderWith({ ...files, "biome.json": readFileSync("biome.json"), "package.json": "{}" });
  const flags = ["--vcs-enabled=false", "--reporter=github", "--max-diagnostics=none"];
  const { stdout } = spawnSync(resolve("node_modules/.bin/biome"), ["lint", ...flags], { cwd, encoding: "utf8" });
  return [...stdout.matchAll(new RegExp(`^::error title=lint/\\w+/${rule},file=([^,]+)`, "gm"))]
    .map(([, file]) => relative(cwd, resolve(cwd, file)))
    .sort();
}

function importing(pairs) {
  return Object.fromEntries(
    pairs.map(([from, to], at) => {
      const file = `${from}/planted-${at}.ts`;
      return [
        file,
        `export type { Thing } from "./${relative(dirname(file), to)}/thing.ts";\n`.replace("./../", "../"),
      ];
    }),
  );
}

test("every subject of the core has its layer", () => {
  const folders = readdirSync("server/core", { withFileTypes: true }).filter((entry) => entry.isDirectory());
  expect(folders.map(({ name }) => `server/core/${name}`).sort()).toEqual(CORE.flat().sort());
});

test("the linter refuses an import from any higher layer, and none from a lower one of the core", () => {
  const upward = importing(PAIRS);
  expect(refused("noRestrictedImports", upward)).toEqual(Object.keys(upward).sort());
  const inCore = PAIRS.filter((pair) => pair.every((folder) => CORE.flat().includes(folder)));
  expect(refused("noRestrictedImports", importing(inCore.map((pair) => pair.toReversed())))).toEqual([]);
});

test("the linter refuses a cycle, even one of types", () => {
  const cycle = {
    "protocol/a.ts": 'import type { B } from "./b.ts";\nexport type A = B[];\n',
    "protocol/b.ts": 'import type { A } from "./a.ts";\nexport type B = { a: A };\n',
  };
  expect(refused("noImportCycles", cycle)).toEqual(Object.keys(cycle));
});
