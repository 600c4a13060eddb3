// Each command is taken from the page, and run by a real shell.

import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { BIN } from "../support/cli.ts";
import { folderWith, scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { launch } from "../support/processes.ts";
import { useService } from "../support/service.ts";
import { button, commandIn, panel, shows, useBrowser } from "./browser.ts";

const service = useService({ direct: true });
const open = useBrowser();
const key = OPERATOR_KEY;

async function run(locator, cwd) {
  const script = `warmstart() { "${process.execPath}" "${BIN}" "$@" --json; }\n${await locator.innerText()}`;
  const { code, stdout, stderr } = await launch("/bin/sh", ["-c", script], { env: service.cli.env, cwd }).finished;
  expect(code, `${script}\n${stderr}`).toBe(0);
  return JSON.parse(stdout);
}

/** Runs the open dialog's command in place of its button. */
async function runDialog(page, cwd) {
  const result = await run(commandIn(page.getByRole("dialog")), cwd);
  await page.reload();
  return result;
}

test("the commands for files work with odd names", async () => {
  const [folder, name] = [" two  spaces ", "-it's  `a` $HOME *?#%é\\.bin"];
  const [source, target] = [folderWith({ [name]: "odd" }), scratch()];
  const page = await open(service.url, { key, at: `#/volumes/global?${new URLSearchParams({ folder })}` });
  await button(page, "Upload").click();
  await page.getByRole("dialog").getByLabel("Files").setInputFiles(`${source}/${name}`);
  await runDialog(page, source);

  await page.getByRole("button", { name: "Download" }).click();
  await run(page.getByRole("status").locator("code"), target);
  expect(readFileSync(`${target}/${name}`, "utf8")).toBe("odd");

  await page.getByRole("button", { name: "Delete" }).click();
  expect(await runDialog(page)).toEqual({ files: 1, bytes: 3 });
});

test("the commands for a release take it through a canary and back", async () => {
  const { name, release: first } = await service.deployed({ weights: "first" }, { regions: ["eu-1"] });
  const { version } = await service.client.publish(folderWith({ weights: "second" }), `${name}:next`);
  const page = await open(service.url, { key, at: `#/models/${name}` });
  const dialog = page.getByRole("dialog");
  await button(page, `Tag ${version.slice(0, 12)}`).click();
  await dialog.getByLabel("Tag", { exact: true }).fill("new");
  expect(await runDialog(page)).toMatchObject({ tag: "new", version });

  await page.goto(`${service.url}/console#/endpoints/${name}`);
  await button(page, "Change").click();
  // What was typed in a field that has gone is not in the command.
  await dialog.getByLabel("Its workers get").selectOption("from");
  await dialog.getByLabel("The other endpoint").fill("other");
  await dialog.getByLabel("Its workers get").selectOption("models");
  await shows(commandIn(dialog), new RegExp(`^warmstart deploy ${name}$`));
  await dialog.getByRole("textbox", { name: "Models" }).fill(`${name}:new=it's here`);
  await dialog.getByLabel("Canary").fill("12.5%");
  await dialog.getByLabel("eu-1").uncheck();
  const { release: second, endpoint } = await runDialog(page);
  expect(endpoint).toMatchObject({ models: [`${name}:new=it's here`], canary: 12.5, regions: [] });

  await button(page, "Promote").click();
  await shows(commandIn(dialog), `--release ${second}`);
  expect(await runDialog(page)).toMatchObject({ release: second, changed: true });
  await button(page, "Roll back").click();
  expect(await runDialog(page)).toMatchObject({ release: first, from: second });
});

test("a key's command makes the key that its button does", async () => {
  const page = await open(service.url, { key, at: "#/keys" });
  const dialog = page.getByRole("dialog");
  await button(page, "Make a key").click();
  await dialog.getByLabel("Name").fill("twin");
  await dialog.getByLabel("Role").selectOption("write");
  await dialog.getByLabel("Only these models").fill("a/* b/{c,d}, e");
  await dialog.getByLabel("May write files in").fill("vol://global/it's mine\nvol://global/more");
  const { scope, write } = await run(commandIn(dialog));
  await button(dialog, "Make the key").click();
  await button(dialog, "I have saved it").click();
  await shows(panel(page, "Keys"), "2 keys");
  expect(await service.client.listKeys()).toMatchObject([
    { scope, write },
    { scope, write },
  ]);

  await button(page, "Revoke twin").first().click();
  expect(await runDialog(page)).toMatchObject({ state: "revoked" });
});
