// Bundles the command line and the library into dist/ or, given the name of one of the tools, that into .tools/.
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";
// The service holds the console's page, so that is made first.
import "./build-console.mjs";

/** What every pull loads is bundled, since finding and reading many small modules is most of a start's time. */
const BUNDLED = ["commander", "fastest-levenshtein", "p-limit", "tar"];

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
/** @type {Record<string, string[]>} */
const TOOLS = {
  bench: ["tools/bench/main.ts", "tools/bench/far-link.ts"],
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

/** @type {import("esbuild").BuildOptions} */
const options = {
  outdir,
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  external: [...Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)), "playwright-core"],
  // The bundled CommonJS packages call `require` for Node's own modules.
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  logLevel: "warning",
};

/**
 * Splitting makes a file of each set of modules that the same entries share, so as one more entry cli/late.ts would cut
 * what a pull loads into a dozen more files. It is bundled by itself instead.
 * @type {import("esbuild").Plugin}
 */
const lateApart = {
  name: "late-apart",
  setup: ({ onResolve }) => onResolve({ filter: /\/late\.ts$/ }, () => ({ path: "./late.js", external: true })),
};

await build({
  ...options,
  entryPoints: tool
    ? TOOLS[tool]
    : {
        warmstart: "client/cli/main.ts",
        client: "client/library/index.ts",
        "reading-thread": "client/library/download/thread-main.ts",
      },
  splitting: true,
  plugins: [lateApart],
});
if (!tool) await build({ ...options, entryPoints: ["client/cli/late.ts"] });
if (!tool) chmodSync("dist/warmstart.js", 0o755);
