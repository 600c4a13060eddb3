// Installs the packages if they are missing or older than the lockfile. It runs before any exist, so it imports none.
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";

/** @type {(path: string) => number} */
const modifiedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Warmstart needs Node 20.19 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}
if (modifiedAt("node_modules/.package-lock.json") < modifiedAt("package-lock.json")) {
  console.error("Installing packages.");
  const { status } = spawnSync("npm ci --include=dev --loglevel=error", { shell: true, stdio: ["ignore", 2, 2] });
  process.exit(status ?? 1);
}
