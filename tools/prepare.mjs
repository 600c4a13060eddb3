// Readies a clone for the build, whenever npm packs it or installs it by path or git URL.
import { rmSync } from "node:fs";

const { npm_config_global, npm_config_location, npm_config_install_links, _PACOTE_NO_PREPARE_ } = process.env;
const isGlobal = npm_config_global === "true" || npm_config_location === "global";

// npm would link the command to its temporary clone, delete that, and report success.
if (_PACOTE_NO_PREPARE_ && isGlobal && npm_config_install_links !== "true") {
  console.error("npm cannot install a git URL globally without --install-links. Add that flag.");
  process.exit(1);
}
await import("./install.mjs");
// So that nothing from an earlier build is packed.
rmSync("dist", { recursive: true, force: true });
