import { spawnSync } from "node:child_process";
import { findProgram } from "./find-program.mjs";

/**
 * Installs a package of the system, if that has apt-get and this user is root.
 * @param {string} name
 * @returns {void}
 */
export function installFromDebian(name) {
  const apt = findProgram("apt-get");
  if (!apt || process.getuid?.() !== 0) return;
  console.error(`Installing ${name} with apt-get.`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  for (const args of [["update"], ["install", "--yes", "--no-install-recommends", name]])
    spawnSync(apt, ["-qq", ...args], { env, stdio: ["ignore", 2, 2] });
}
