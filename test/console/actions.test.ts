import { expect, test } from "vitest";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { useService } from "../support/service.ts";
import {
  button,
  comeBack,
  commandIn,
  fallBehind,
  fits,
  link,
  marks,
  PHONE,
  panel,
  pressOn,
  row,
  shows,
  tabTo,
  useBrowser,
} from "./browser.ts";

const service = useService({ direct: true });
const open = useBrowser();
const key = OPERATOR_KEY;
const publish = (ref, weights) => service.client.publish(folderWith({ weights }), ref);
const short = ({ version }) => version.slice(0, 12);

test("by keyboard alone, a model is found, its tag is moved, and it is deployed", async () => {
  const old = await publish("acme/typed:prod", "old");
  const newer = await publish("acme/typed:staging", "fresh");
  const page = await open(service.url, { key });
  const dialog = page.getByRole("dialog");
  await page.keyboard.type("/TYPED\n");
  await pressOn(link(page, "acme/typed"));

  await pressOn(button(page, `Tag ${short(newer)}`));
  await pressOn(dialog.getByLabel("Tag", { exact: true }), "prod");
  await shows(commandIn(dialog), `warmstart model tag acme/typed@${short(newer)} prod --if-version ${short(old)}`);
  await page.keyboard.press("Enter");
  await shows(page.getByRole("status"), `prod names ${short(newer)}.`);

  await pressOn(button(page, "Deploy"));
  await pressOn(dialog.getByLabel("Name", { exact: true }), "typed");
  await pressOn(dialog.getByLabel("eu-1"), " ");
  await shows(commandIn(dialog), /^warmstart deploy typed --model acme\/typed:prod --regions eu-1$/);
  await pressOn(button(dialog, "Deploy"));
  await shows(panel(page, "Regions"), "eu-1 Warm");
  expect((await service.client.status("typed")).live.models).toMatchObject([{ version: newer.version }]);
});

test("a tag that somebody else moves or makes while the dialog is open stays where they put it", async () => {
  const [, wanted, theirs] = [
    await publish("raced:prod", "1"),
    await publish("raced", "2"),
    await publish("raced", "3"),
  ];
  const page = await open(service.url, { key, at: "#/models/raced", mayFail: true });
  const dialog = page.getByRole("dialog");
  await fallBehind(page);
  for (const tag of ["prod", "new"]) {
    await button(page, `Tag ${short(wanted)}`).click();
    await dialog.getByLabel("Tag", { exact: true }).fill(tag);
    await service.client.tag(`raced@${theirs.version}`, tag);
    await page.keyboard.press("Enter");
    await shows(dialog.getByRole("alert"), `${tag} has been moved to ${short(theirs)} meanwhile.`);
    expect((await service.call("GET", `/models/raced:${tag}`)).body.version).toBe(theirs.version);
    await button(dialog, "Close").click();
  }
});

test("a page that has fallen behind changes nothing that it did not show", async () => {
  const { client } = service;
  const { name, release: live } = await service.deployed({ weights: "live" }, { canary: 10, regions: ["eu-1"] });
  const other = await service.deployed({ weights: "other" });
  const ship = async (model) => client.wait((await publish(model, fresh("weights"))).rollouts[0]);
  await ship(name);
  const page = await open(service.url, { key, at: `#/endpoints/${name}`, mayFail: true });
  const dialog = page.getByRole("dialog");
  await fallBehind(page);
  const refuses = async (action, { fill, meanwhile = () => ship(name), reason = "Another rollout has begun" } = {}) => {
    await button(page, action).click();
    await fill?.();
    await meanwhile();
    const { next, models, canary } = await client.status(name);
    await dialog.locator("[type=submit]").click();
    await shows(dialog.getByRole("alert"), reason);
    expect(await client.status(name)).toMatchObject({ live: { id: live }, next: { id: next.id }, models, canary });
    await page.keyboard.press("Escape");
    await page.locator("dialog").waitFor({ state: "detached" });
  };

  for (const action of ["Roll back the canary", "Promote", "Warm"]) await refuses(action);
  const endCanaries = () => dialog.getByLabel("Canary").fill("0");
  await refuses("Change", { fill: endCanaries });
  await refuses("Change", {
    fill: endCanaries,
    meanwhile: () => client.deploy(name, { canary: 20 }),
    reason: "Its settings have been changed meanwhile. Close this",
  });
  await refuses("Change", {
    async fill() {
      await dialog.getByLabel("Its workers get").selectOption("from");
      await dialog.getByLabel("The other endpoint").fill(other.name);
      await shows(dialog, `in one switch: ${other.name}@${short(other)}`);
    },
    meanwhile: () => ship(other.name),
    reason: `has gone live on ${other.name} meanwhile`,
  });
});

test("on a phone, an endpoint is given a canary, whose sides are compared, and which is promoted or rolled back", async () => {
  const { name, release: first } = await service.deployed({ weights: "first" }, { regions: ["eu-1"] });
  const page = await open(service.url, { key, at: `#/endpoints/${name}`, ...PHONE });
  const dialog = page.getByRole("dialog");
  await button(page, "Change").tap();
  await dialog.getByLabel("Canary").fill("110");
  await button(dialog, "Deploy").tap();
  await marks(dialog, "Canary", "from 0 to 100");
  await dialog.getByLabel("Canary").fill("10");
  await dialog.getByText("More settings").tap();
  await dialog.getByLabel("Other allowed").fill("it's-*");
  await shows(commandIn(dialog), `warmstart deploy ${name} --canary 10 --allow 'it'\\''s-*'`);
  await button(dialog, "Deploy").tap();
  await shows(page.getByRole("status"), `Deployed. ${first} is live.`);

  const canaryOf = async (weights) => {
    const [rollout] = (await publish(name, weights)).rollouts;
    await service.client.wait(rollout);
    return rollout.release;
  };
  const second = await canaryOf("second");
  for (const report of [{ release: first }, { release: second }, { release: second, failed: true }])
    await fetch(`${service.url}/v1/endpoints/${name}/reports`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}` },
      body: JSON.stringify({ seconds: 2, sources: {}, worker: "gpu-7", ...report }),
    });
  await comeBack(page);
  await shows(panel(page, "Canary"), /Live, 90% Canary, 10% .* Cold starts 1 1 .* Updates 0 0 Failed 0 1 \(50%\)/);
  await fits(page);
  await button(page, "Promote").tap();
  await shows(commandIn(dialog), `warmstart promote ${name}`);
  await button(dialog, "Promote").tap();
  await shows(page.getByRole("status"), `Promoted. ${second} is live.`);
  await panel(page, "Workers").getByRole("searchbox").fill("GPU");
  await shows(panel(page, "Workers"), /\d runs? .* gpu-7/);
  await shows(row(panel(page, "Releases"), "live"), `${name}@`);
  await fits(page);

  await canaryOf("third");
  await comeBack(page);
  await button(page, "Roll back the canary").tap();
  await button(dialog, "Roll back the canary").tap();
  await shows(page.getByRole("status"), `${second} stays live.`);
  expect((await service.client.status(name)).next).toBeUndefined();
});

test("an endpoint takes what another has live, after a model that does not exist was marked", async () => {
  const [staging, prod] = [await service.deployed({ weights: "next" }), await service.deployed({ weights: "now" })];
  const page = await open(service.url, { key, at: `#/endpoints/${prod.name}`, mayFail: true });
  const dialog = page.getByRole("dialog");
  await button(page, "Change").click();
  await dialog.getByRole("textbox", { name: "Models" }).fill("absent:v1");
  await button(dialog, "Deploy").click();
  await marks(dialog, "Models", '"absent"');
  await dialog.getByLabel("Its workers get").selectOption("from");
  await dialog.getByLabel("The other endpoint").fill(staging.name);
  await shows(commandIn(dialog), `warmstart deploy ${prod.name} --from ${staging.name}`);
  await button(dialog, "Deploy").click();
  await shows(
    row(panel(page, "Releases"), "live"),
    `${staging.name}@${short(staging)} operator deployed from ${staging.name}`,
  );
  await panel(page, "Releases")
    .getByRole("searchbox")
    .fill(`${prod.name}@${short(prod)}`);
  await shows(panel(page, "Releases"), new RegExp(`1 release .* ${prod.release} previous`));
});

test("a held rollout warms once its advice is followed, and a dialog to cancel it then says that it has ended", async () => {
  const { name } = await service.deployed(
    { weights: seeded("small", MIB) },
    { regions: ["us-1"], volumeSize: 2 * MIB },
  );
  const [{ release }] = (await publish(name, seeded("large", 2 * MIB))).rollouts;
  const [waiting, page] = [
    await open(service.url, { key, at: `#/endpoints/${name}` }),
    await open(service.url, { key, at: `#/endpoints/${name}` }),
  ];
  await button(waiting, "Cancel rollout").click();

  await shows(page.getByRole("alert"), "us-1 is held.");
  await button(page, "Change").click();
  await page.getByLabel("Volume size").fill("10MB");
  await button(page.getByRole("dialog"), "Deploy").click();
  await shows(page.getByRole("status"), `Deployed. ${release} is live.`);

  const dialog = waiting.getByRole("dialog", { name: `Cancel the rollout of ${name}?` });
  await comeBack(waiting);
  await shows(dialog.getByRole("alert"), `The rollout has ended: ${release} is live.`);
  await button(dialog, "Cancel the rollout").press("Enter");
  await button(dialog, "Close").click();
  expect((await service.client.status(name)).live.id).toBe(release);
});

test("a key is made by keyboard, shown once, used, revoked, and found in the audit log, on a phone", async () => {
  const page = await open(service.url, { key, at: "#/keys", ...PHONE });
  const dialog = page.getByRole("dialog");
  await pressOn(button(page, "Make a key"));
  await pressOn(dialog.getByLabel("Name"), "ci");
  await tabTo(dialog.getByLabel("Role"));
  await page.keyboard.press("End");
  await pressOn(dialog.getByLabel("Only these tags"), "staging, pr-{1,2}");
  await pressOn(dialog.getByLabel("Expires in"), "soon\n");
  await marks(dialog, "Expires in", "is not a duration");
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type("30d");
  await shows(commandIn(dialog), "warmstart key create ci --role write --tags 'staging, pr-{1,2}' --expires 30d");
  await page.keyboard.press("Enter");
  const secret = await dialog.getByRole("figure", { name: "Key" }).locator("pre").innerText();
  await fits(page);
  await pressOn(button(dialog, "I have saved it"));
  await shows(row(page, "ci"), "ci write never");
  expect(await page.content()).not.toContain(secret);
  const { body: made } = await service.call("GET", "/whoami", undefined, secret);
  expect(made.scope.tags).toEqual(["staging", "pr-{1,2}"]);
  await comeBack(page);
  await shows(row(page, "ci"), /ci write (just now|1 min ago)/);

  await pressOn(button(page, "Revoke ci"));
  await shows(commandIn(dialog), `warmstart key revoke ${made.id}`);
  await pressOn(button(dialog, "Revoke"));
  await shows(page.getByRole("status"), "ci is revoked.");
  await pressOn(button(page, "all"));
  await page.reload();
  await shows(row(page, "ci"), "revoked");
  await fits(page);
  await pressOn(link(page, "ci"));
  await shows(panel(page, "Changes"), /2 changes.* operator key\.revoke ci .* operator key\.create ci/);
  await fits(page);
});
