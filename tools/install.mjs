// Installs the packages if they are missing or older than the lockfile. It runs before any exist, so it imports none.
import { spawnSync } from "node:child_process";
import { existsSync, rmSync, statSync } from "node:fs";

/** @type {(path: string) => number} */
const modifiedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

// npm runs `prepare` whenever it packs a clone, or installs one by path or git URL.
const isPreparing = process.env.npm_lifecycle_event === "prepare";
const { npm_config_global, npm_config_location, npm_config_install_links, _PACOTE_NO_PREPARE_ } = process.env;
const isGlobal = npm_config_global === "true" || npm_config_location === "global";

// npm would link the command to its temporary clone, delete that, and report success.
if (isPreparing && _PACOTE_NO_PREPARE_ && isGlobal && npm_config_install_links !== "true") {
  console.error("npm cannot install a git URL globally without --install-links. Add that flag.");
  process.exit(1);
}

const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Warmstart needs Node 20.19 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}
// `npm install` runs `prepare` when it has only just put the packages in place, whatever their times say.
const isStale = !isPreparing && modifiedAt("node_modules/.package-lock.json") < modifiedAt("package-lock.json");

if (isStale || !existsSync("node_modules/esbuild")) {
  console.error("Installing packages.");
  // With scripts, `prepare` would run this file again. The three flags after that undo what an outer npm hands down.
  const flags = "--ignore-scripts --no-global --location=project --no-dry-run --include=dev --loglevel=error";
  const { status } = spawnSync(`npm ci ${flags}`, { shell: true, stdio: ["ignore", 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}
// So that nothing from an earlier build is packed.
if (isPreparing) rmSync("dist", { recursive: true, force: true });
