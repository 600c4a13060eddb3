// Installs Chromium if it is missing and this user can. conda-forge has no build of it, so it comes from the system.
import { installFromDebian } from "./debian.mjs";
import { findChromium, NO_CHROMIUM } from "./find-program.mjs";

if (!findChromium() && !process.env.CHROMIUM) installFromDebian("chromium");
if (!findChromium()) console.error(NO_CHROMIUM);
