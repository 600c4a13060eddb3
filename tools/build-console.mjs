// Bundles console/ into one page, and writes that as a module which either runtime's bundle can hold.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const MODULE = "functions/console/built.js";

const { outputFiles } = await build({
  entryPoints: ["console/main.tsx", "console/styles/index.css"],
  outdir: "unwritten",
  write: false,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  logLevel: "warning",
});
const [script = "", style = ""] = [".js", ".css"].map(
  (end) => outputFiles.find(({ path }) => path.endsWith(end))?.text,
);

/** @type {(text: string) => string} */
const hashOf = (text) => `sha256-${createHash("sha256").update(text).digest("base64")}`;

const html = readFileSync("console/page.html", "utf8")
  .replace("<!-- style -->", () => `<style>${style}</style>`)
  .replace("<!-- script -->", () => `<script type="module">${script}</script>`);
const built = { html, hash: hashOf(html), scriptHash: hashOf(script), styleHash: hashOf(style) };
const text = `// Made by tools/build-console.mjs.\nexport const built = ${JSON.stringify(built)};\n`;

// `wrangler dev` watches the module, and other builds may be reading it.
if (!existsSync(MODULE) || readFileSync(MODULE, "utf8") !== text) {
  writeFileSync(`${MODULE}.${process.pid}`, text);
  renameSync(`${MODULE}.${process.pid}`, MODULE);
}
