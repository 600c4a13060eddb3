// `npm run screenshots` shoots every page of the console, light and dark, into .tools/screenshots.

import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import type { Browser, Page } from "playwright-core";
import { shortVersion } from "../../protocol/names.ts";
import { launchChromium } from "../../test/support/chromium.ts";
import { KEY, Rig } from "../bench/rig.ts";
import { makeUpColdStarts, makeUpUsage } from "./history.ts";
import { install, type Scene, setScene } from "./scene.ts";

const FOLDER = ".tools/screenshots";

const LOOKS = {
  light: { colorScheme: "light", viewport: { width: 1280, height: 640 } },
  dark: { colorScheme: "dark", viewport: { width: 1280, height: 640 } },
  narrow: { colorScheme: "light", viewport: { width: 390, height: 760 } },
} as const;

/** A name, an address, and a button to press there. */
type Shot = [string, string, string?];

function shotsOf({ versions: [from, to], networkVolume }: Scene): Shot[] {
  return [
    ["overview", "#/"],
    ["endpoint", "#/endpoints/chat"],
    ["roll-back", "#/endpoints/chat", "Roll back"],
    ["endpoint-held", "#/endpoints/speech"],
    ["warm", "#/endpoints/images", "Warm"],
    ["deploy", "#/", "Deploy"],
    ["change", "#/endpoints/speech", "Change"],
    ["canary", "#/endpoints/embeddings"],
    ["promote", "#/endpoints/embeddings", "Promote"],
    ["volumes", "#/volumes"],
    ["register", "#/volumes", "Register a bucket"],
    ["volume", `#/volumes/${networkVolume}`],
    ["volume-external", "#/volumes/research"],
    ["upload", "#/volumes/research", "Upload"],
    ["models", "#/models"],
    ["model", "#/models/acme%2Fllama"],
    ["differences", `#/models/acme%2Fllama?version=${to}&against=${from}`],
    ["tag", "#/models/acme%2Fllama", `Tag ${shortVersion(from)}`],
    ["usage", "#/usage"],
    ["keys", "#/keys"],
    ["make-key", "#/keys", "Make a key"],
    ["audit", "#/audit"],
    ["find", "#/find?search=ch"],
    ["not-found", "#/endpoints/chta"],
  ];
}

async function settled(page: Page): Promise<void> {
  await page.getByRole("heading", { level: 1 }).waitFor();
  await page.locator(".loading").first().waitFor({ state: "detached" });
}

async function shoot(browser: Browser, url: string, shots: Shot[]): Promise<void> {
  for (const [look, options] of Object.entries(LOOKS)) {
    const page = await browser.newPage({ ...options, reducedMotion: "reduce" });
    const save = (name: string, fullPage = true): Promise<Buffer> =>
      page.screenshot({ path: `${FOLDER}/${name}-${look}.png`, fullPage });
    await page.goto(`${url}/console`);
    await settled(page);
    await save("sign-in");
    await page.getByLabel("Key").fill(KEY);
    await page.keyboard.press("Enter");
    await page.getByRole("navigation", { name: "Sections" }).waitFor();
    for (const [name, address, button] of shots) {
      await page.goto("about:blank");
      await page.goto(`${url}/console${address}`);
      await settled(page);
      if (button) await page.getByRole("button", { name: button, exact: true }).click();
      await save(name, !button);
    }
    await page.close();
  }
}

await rm(FOLDER, { recursive: true, force: true });
const browser = await launchChromium();
await Rig.run(tmpdir(), async (rig) => {
  const installation = await install(rig);
  const { url, client, ctx } = installation;
  await shoot(browser, url, [["empty", "#/"]]);
  const scene = await setScene(rig, installation);
  // Asking for it takes today's sample, which the made-up days are scaled from.
  await client.usage();
  await makeUpUsage(ctx.db);
  await makeUpColdStarts(ctx.db);
  await shoot(browser, url, shotsOf(scene));
}).finally(() => browser.close());
console.log(`The screenshots are in ${FOLDER}.`);
