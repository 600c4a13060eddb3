import { type Browser, chromium } from "playwright-core";
import { findChromium, NO_CHROMIUM } from "../../tools/find-program.mjs";

/** It can look up no name, so neither a page nor Chromium's own services reach anything but this machine. */
export function launchChromium(): Promise<Browser> {
  const executablePath = findChromium();
  if (!executablePath) throw new Error(NO_CHROMIUM);
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath, args });
}
