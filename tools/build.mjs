// Bundles the command line and the library into dist/ or, given the name of one of the tools, that into .tools/.
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";
// The service holds the console's page, so that is made first.
import "./build-console.mjs";

/** What every pull loads is bundled, since finding and reading many small modules is most of a start's time. */
const BUNDLED = ["commander", "fastest-levenshtein", "p-limit", "tar"];

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const PACKAGE = {
  warmstart: "client/cli/main.ts",
  client: "client/library/index.ts",
  "reading-thread": "client/library/download/reading-thread.ts",
  "decoding-thread": "client/library/download/decoding-thread.ts",
};
/** @type {Record<string, string[]>} */
const TOOLS = {
  bench: ["tools/bench/main.ts", "tools/bench/far-link.ts", "tools/bench/strangers.ts"],
  docs: ["tools/docs/main.ts"],
  shots: ["tools/screenshots/main.ts"],
  soak: ["test/soak/main.ts"],
  fixture: ["test/stored/make.ts"],
};
const tool = process.argv[2];
const outdir = tool ? `.tools/${tool}` : "dist";

// The type declarations in dist/types are tsc's.
const stale = existsSync(outdir) ? readdirSync(outdir).filter((name) => name !== "types") : [];
for (const name of stale) rmSync(`${outdir}/${name}`, { recursive: true });

await build({
  entryPoints: tool ? TOOLS[tool] : PACKAGE,
  outdir,
  bundle: true,
  // The service, which only some commands import, stays out of the files that a pull loads.
  splitting: true,
  // Less for a pull to parse. Names and lines stay, so a stack trace is still readable.
  minifySyntax: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  external: [...Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)), "playwright-core"],
  // The bundled CommonJS packages call `require` for Node's own modules.
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  logLevel: "warning",
});
if (!tool) chmodSync("dist/warmstart.js", 0o755);
