// Installs Chromium if it is missing and this user can. conda-forge has no build of it, so it comes from the system.
import { spawnSync } from "node:child_process";
import { findChromium, findProgram, NO_CHROMIUM } from "./find-program.mjs";

const apt = findProgram("apt-get");
if (!findChromium() && !process.env.CHROMIUM && apt && process.getuid?.() === 0) {
  console.error("Installing Chromium with apt-get.");
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  for (const args of [["update"], ["install", "--yes", "--no-install-recommends", "chromium"]])
    spawnSync(apt, ["-qq", ...args], { env, stdio: ["ignore", 2, 2] });
}
if (!findChromium()) console.error(NO_CHROMIUM);
