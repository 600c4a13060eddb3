import { onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { onWorkerd } from "../support/deployments.ts";
import { folderWith } from "../support/files.ts";
import { button, panel, shows, useBrowser } from "./browser.ts";

const open = useBrowser();

test("the edge runtime serves the console, which signs in and uploads there", { timeout: 180_000 }, async () => {
  const { url, key, stop } = await onWorkerd();
  onTestFinished(() => stop());
  const cli = cliWith({ WARMSTART_URL: url, WARMSTART_KEY: key });
  await cli.json(["publish", folderWith({ weights: "edge" }), "model"]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1"]);

  const page = await open(url, { key });
  await shows(panel(page, "Endpoints"), "chat model:main Warm 4 B");
  await shows(panel(page, "Cold starts"), "No cold starts");
  await shows(page.getByRole("main"), "Stuck Nothing");

  await page.goto(`${url}/console#/volumes/global`);
  await button(page, "Upload").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Files").setInputFiles(`${folderWith({ notes: "notes" })}/notes`);
  await button(dialog, "Upload").click();
  await shows(panel(page, "Files"), "notes 5 B");
});
