// Writes docs/reference/ from the code. With --check it writes nothing, and fails if a page there is stale.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { createProgram } from "../../client/cli/program.ts";
import { apiReference } from "./api.ts";
import { commandReference } from "./commands.ts";
import { describeApi } from "./description.ts";
import type { Block } from "./markdown.ts";

const { check, folder } = parseArgs({
  options: { check: { type: "boolean" }, folder: { type: "string", default: "docs/reference" } },
}).values;

/** As `npm run format` would leave it. */
function formatted(blocks: Block[]): string {
  const input = `${blocks.join("\n\n")}\n`;
  return execFileSync("node_modules/.bin/biome", ["format", "--stdin-file-path=page.md"], { input, encoding: "utf8" });
}

const pages = { "commands.md": commandReference(createProgram()), "api.md": apiReference(await describeApi()) };
for (const [name, blocks] of Object.entries(pages)) {
  const [file, text] = [join(folder, name), formatted(blocks)];
  if (existsSync(file) && readFileSync(file, "utf8") === text) {
    console.log(`${file} matches the code.`);
  } else if (check) {
    console.error(`${file} is stale. Run: npm run docs`);
    process.exitCode = 1;
  } else {
    mkdirSync(folder, { recursive: true });
    writeFileSync(file, text);
    console.log(`Wrote ${file}.`);
  }
}
