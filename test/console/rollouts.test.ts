import { expect, test } from "vitest";
import { folderWith, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";
import { button, comeBack, isFocused, link, panel, pressOn, row, shows, useBrowser } from "./browser.ts";

const service = useService();
const open = useBrowser();
const key = OPERATOR_KEY;
const regions = ["eu-1", "us-1"];

/** No fill reaches the store until the function that this gives is called. */
function holdFills(store) {
  let release;
  const held = new Promise((resolve) => {
    release = resolve;
  });
  service.proxies[store].rule = ({ path }) => (path.includes("/blobs/") ? { before: () => held } : undefined);
  return release;
}

async function nextRelease(name, files) {
  const [rollout] = (await service.client.publish(folderWith(files), name)).rollouts;
  return rollout;
}

test("the grid follows a rollout, region by region, until it is warm", async () => {
  const kept = seeded("kept", MIB);
  const { name } = await service.deployed({ kept, tuned: seeded("first", MIB) }, { regions });
  const page = await open(service.url, { key });
  const cells = row(panel(page, "Endpoints"), name);
  await shows(cells, /:main Warm 2\.1 MB Warm 2\.1 MB$/);

  const release = holdFills("us-1");
  const rollout = await nextRelease(name, { kept, tuned: seeded("second", MIB) });
  await shows(cells, /rolling out .* Warm live: warm Warming 50% live: warm$/);
  await shows(page.getByRole("main"), "1 rollout under way");

  release();
  await shows(cells, /:main Warm 2\.1 MB Warm 2\.1 MB$/);
  await shows(page.getByRole("main"), "no rollout under way");
  expect((await service.client.status(name)).live.id).toBe(rollout.release);
});

test("a rollback takes only the keyboard, asks first, gives the focus back, and its notice goes with the next release", async () => {
  const { name, release: first } = await service.deployed({ weights: "first" }, { regions });
  const second = await nextRelease(name, { weights: "second" });
  await service.client.wait(second);
  const page = await open(service.url);
  const dialog = page.getByRole("dialog", { name: `Roll back ${name}?` });
  const rollBack = button(page.getByRole("main"), "Roll back").first();

  await page.getByLabel("Key").waitFor();
  await page.keyboard.type(`${key}\n`);
  await pressOn(button(page, "Skip to content"));
  expect(await isFocused(page.getByRole("main"))).toBe(true);
  await pressOn(link(panel(page, "Endpoints"), name));
  await pressOn(rollBack);
  await shows(dialog, new RegExp(`Live now ${second.release} .* Will be live ${first}`));
  expect(await isFocused(button(dialog, "Cancel"))).toBe(true);

  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  await until("the dialog is gone", async () => (await page.locator("dialog").count()) === 0);
  expect(await isFocused(rollBack)).toBe(true);
  expect((await service.client.status(name)).live.id).toBe(second.release);

  await pressOn(rollBack);
  await pressOn(button(dialog, "Roll back"));
  await shows(page.getByRole("status"), `Rolled back. ${first} is live.`);
  await shows(row(panel(page, "Releases"), first), `${first} live`);
  expect(await service.client.status(name)).toMatchObject({ live: { id: first }, rolledBack: true });

  const third = await nextRelease(name, { weights: "third" });
  await service.client.wait(third);
  await comeBack(page);
  await shows(row(panel(page, "Releases"), third.release), `${third.release} live`);
  await page.getByText("Rolled back.").waitFor({ state: "detached" });
});

test("a rollout that does not fit is listed as stuck, with the reason, and can be cancelled", async () => {
  await service.client.createAccount("cramped");
  const { key } = await service.client.createKey({ name: "own", role: "write", account: "cramped" });
  const client = service.clientWith(key);
  await client.publish(folderWith({ weights: seeded("small", MIB) }), "model");
  const { release } = await client.deploy("chat", { models: ["model"], regions: ["eu-1"], volumeSize: 3 * MIB });
  await client.wait({ endpoint: "chat", release });
  await client.publish(folderWith({ weights: seeded("large", 4 * MIB) }), "model");
  const { problem } = (await client.status("chat")).regions[0].next;

  const page = await open(service.url, { key });
  await shows(panel(page, "Endpoints"), "Held 0% live: warm");
  await link(panel(page, "Stuck"), "chat").click();
  await shows(page.getByRole("alert"), `eu-1 is held. ${problem.replaceAll("`", "")}`);
  await button(page, "Cancel rollout").click();
  await button(page, "Cancel the rollout").click();
  await shows(page.getByRole("status"), `${release} stays live.`);
  expect((await client.status("chat")).next).toBeUndefined();
});

test("Warm fills a lazy endpoint, and a refusal stays in the dialog", async () => {
  const files = { "a.bin": seeded("a", MIB), "b.bin": seeded("b", 3 * MIB) };
  const { name } = await service.deployed(files, { regions: ["eu-1"], lazy: true });
  const page = await open(service.url, { key, at: `#/endpoints/${name}`, mayFail: true });
  await shows(panel(page, "Regions"), "On demand 0%");

  await button(page, "Warm").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Only these files").fill("c.*");
  await button(dialog, "Warm").click();
  await shows(dialog.getByRole("alert"), "has no file that matches");
  await dialog.getByLabel("Only these files").fill("a.*");
  await button(dialog, "Warm").click();
  await shows(panel(page, "Regions"), "On demand 25%");
});

test("a real pull appears in the charts, under its region and its source", async () => {
  const { name } = await service.deployed({ weights: seeded("pulled", 2 * MIB) }, { regions: ["eu-1"] });
  await service.cli.json(["pull", scratch(), "--endpoint", name, "--region", "eu-1"]);
  await until(
    "the report is in",
    async () => (await service.call("GET", `/cold-starts?endpoint=${name}`)).body.total.count,
  );

  const page = await open(service.url, { key, at: `#/endpoints/${name}` });
  const starts = panel(page, "Cold starts");
  await button(starts, "1h").click();
  await page.reload();
  await starts.getByRole("button", { name: "1h", pressed: true }).waitFor();
  await shows(
    starts,
    /1 succeeded, 0 failed; 2\.1 MB fetched, with 2\.1 MB on the wire.*Median [\d.]+ m?s.*Disk 0 B Network 2\.1 MB Global 0 B/,
  );
  await shows(row(starts, "eu-1"), "100% 100% disk or network");

  await starts.getByRole("slider", { name: "Bytes by source" }).press("Home");
  await shows(starts.getByRole("figure").last(), /: 0 cold starts.*Network 0 B/);
});

test("an endpoint's page has its compact forms and the bytes on the wire, or says that the form is off", async () => {
  const fourBits = seeded("compact", 2 * MIB).map((byte) => byte % 16);
  const { name, release } = await service.deployed({ weights: fourBits }, { regions: ["eu-1"] });
  const report = { release, region: "eu-1", seconds: 1, sources: { network: 2e6 }, bytesOnWire: 1.1e6 };
  const headers = { authorization: `Bearer ${key}` };
  await fetch(`${service.url}/v1/endpoints/${name}/reports`, { method: "POST", headers, body: JSON.stringify(report) });

  const page = await open(service.url, { key, at: `#/endpoints/${name}` });
  await shows(row(panel(page, "Compact form"), "global"), /2\.1 MB 1\.0\d MB 5\d%/);
  await shows(row(panel(page, "Cold starts"), "eu-1"), "55% 100% disk or network");
  await link(panel(page, "Compact form"), "global").click();
  await shows(page.getByRole("main"), /Compact copies [\d.]+ MB/);

  await service.client.deploy(name, { compact: false });
  await page.goBack();
  await shows(page.getByRole("main"), "has the compact form off");
  expect(await panel(page, "Compact form").count()).toBe(0);
});

test("a warm region whose store is gone is not shown as warm", async () => {
  const { name } = await service.deployed({ weights: "stranded" }, { regions });
  service.proxies["us-1"].rule = () => ({ reset: true });
  const page = await open(service.url, { key, at: `#/endpoints/${name}` });
  await shows(page.getByRole("alert"), "The store of us-1 is down");
  await shows(panel(page, "Regions"), /eu-1 Warm .* us-1 Store down/);
  await link(page, "Overview").click();
  await shows(row(panel(page, "Endpoints"), name), /Warm .* Store down/);
});
