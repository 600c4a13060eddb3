import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { useService } from "../support/service.ts";
import { button, fits, link, PHONE, panel, row, shows, useBrowser } from "./browser.ts";

const service = useService({ direct: true, rates: { currency: "EUR", global: { thousand_writes: 1000 } } });
const open = useBrowser();
const key = OPERATOR_KEY;

const HTML = '<img src=x onerror="alert(1)"> & <script>alert(2)';

test("a model shows its versions, its files page by page, and what differs between two", async () => {
  const same = Object.fromEntries(range(10, 70).map((index) => [`same-${index}`, "same"]));
  const publish = (files, ref) => service.client.publish(folderWith({ ...same, ...files }), ref);
  const old = await publish({ tuned: "1", dropped: "22" }, "acme/paged:old");
  await publish({ tuned: "333", novel: "4444" }, "acme/paged");
  const page = await open(service.url, { key, at: "#/models" });
  await link(page, "acme/paged").click();

  const files = panel(page, "Files");
  await shows(files, /novel .* same-58 .* Page 1/);
  await button(files, "Next").click();
  await shows(files, /Digest same-59 .* tuned 3 B .* Page 2/);

  await link(page, `Compare with ${old.version.slice(0, 12)}`).click();
  await page.reload();
  const differences = panel(page, "Differences");
  await shows(differences, "1 added, 1 changed, 1 removed, 60 unchanged.");
  await shows(differences.getByRole("row"), /removed dropped 2 B – added novel – 4 B changed tuned 1 B 3 B$/);
});

test("a network volume says how full it is and with what, and usage what that cost, on a narrow screen too", async () => {
  const request = { regions: ["us-1"], volumeSize: 10e6 };
  const { name } = await service.deployed({ weights: seeded("full", 4e6) }, request);
  const [{ volume }] = (await service.client.status(name)).regions;
  await service.client.copy(`${folderWith({ log: seeded("log", 1e6) })}/log`, `vol://${volume}/logs/today`);
  const page = await open(service.url, { key, ...PHONE, colorScheme: "dark" });

  await shows(row(panel(page, "Network volumes"), volume), "50% 5 MB of 10 MB");
  await fits(page);
  await link(page, volume).click();
  await shows(panel(page, "What it holds"), "Own files 1 MB Pinned 4 MB");
  await shows(panel(page, "By model"), `${name} 4 MB`);
  await shows(panel(page, "By endpoint"), `${name} 4 MB`);
  await link(page, "logs/").click();
  await shows(panel(page, "Files"), "today 1 MB");
  await fits(page);
  await link(page, "Usage").click();
  await shows(row(panel(page, "By volume"), "global"), /[1-9][\d,]*\.00 EUR/);
  await fits(page);
});

test("an address names the version that is shown, and paging, searching, Back and a reload do not change it", async () => {
  const versions = [];
  for (const index of range(0, 13)) {
    const ref = index === 5 ? "long:prod" : "long";
    versions.push((await service.client.publish(folderWith({ [`file-${index}`]: "x" }), ref)).version.slice(0, 12));
  }
  const page = await open(service.url, { key, at: "#/models/long:prod", viewport: { width: 1100, height: 400 } });
  const list = panel(page, "Versions");
  await shows(panel(page, "Files"), `${versions[5]} Path Holds Size Digest file-5 `);

  await page.goto(`${service.url}/console#/models/long`);
  await shows(panel(page, "Files"), "file-12");
  await button(list, "Next").click();
  await shows(list, /13 versions.* Page 2/);
  await expect.poll(async () => (await list.boundingBox()).y).toBeGreaterThan(-1);
  await link(list, `Compare with ${versions[0]}`).click();
  await page.reload();
  await shows(panel(page, "Differences"), `from ${versions[0]} to ${versions[12]}`);
  await link(page, "Usage").click();
  await page.goBack();
  await shows(list, /compared.* Page 2/);

  await list.getByRole("searchbox").fill("prod");
  await shows(list, new RegExp(`1 version .* ${versions[5]} prod`));
  await page.reload();
  await expect.poll(() => list.getByRole("searchbox").inputValue()).toBe("prod");
  await page.goBack();
  await shows(list, /13 versions.* Page 2/);
  expect(await list.getByRole("searchbox").inputValue()).toBe("");
});

test("120 models on one volume, and a long name, leave every page usable on a phone", async () => {
  await service.client.createAccount("crowded");
  const { key } = await service.client.createKey({ name: "k".repeat(100), role: "write", account: "crowded" });
  const [client, long, folder] = [service.clientWith(key), "n".repeat(120), folderWith({ ["f".repeat(200)]: "f" })];
  await client.publish(folder, `${long}:${long}`);
  // Copies of its rows take a fraction of the time of as many publishes.
  await service.rows(sql`
    with first as (select v.*, account_id, home_id from versions v join models m on m.id = model_id where name = ${long}),
      made as (
        insert into models (account_id, name, home_id)
        select account_id, 'm-' || n, home_id from first, generate_series(101, 219) n returning id),
      copied as (
        insert into versions (model_id, hash, labels, files, bytes)
        select made.id, hash, labels, files, bytes from made, first returning id)
    insert into version_files select (jsonb_populate_record(f, jsonb_build_object('version_id', copied.id))).*
    from copied, first join version_files f on f.version_id = first.id`);
  await client.deploy(long, { models: [`${long}:${long}`], regions: ["eu-1"] });
  const page = await open(service.url, { key, at: "#/volumes/global", ...PHONE });
  await shows(page.getByRole("main"), "Home of m-101 m-102 m-103 m-104 and 116 more");
  await page.getByText("and 116 more").tap();
  await fits(page);
  await link(page, "Models").tap();
  for (const number of [2, 3]) {
    await button(page, "Next").tap();
    await shows(panel(page, "Models"), new RegExp(`120 models .* Page ${number}`));
  }
  await link(page, "m-201").tap();
  await shows(panel(page, "Files"), "fff");
  await page.goBack();
  await shows(panel(page, "Models"), /m-201 .* nnn.* Page 3/);
  await fits(page);
  for (const at of ["", `models/${long}`, `endpoints/${long}`, "keys", "audit", "usage", "find?search=nnn"]) {
    await page.goto(`${service.url}/console#/${at}`);
    await shows(page.getByRole("table"), at === "keys" ? "kkk" : at === "usage" ? "global" : /nnn|rel-/);
    await fits(page);
  }
});

test("usage gives today's cost, what is stored now beside its peak, and a day's figures on a tap", async () => {
  await service.client.createAccount("thrifty");
  const { key } = await service.client.createKey({ name: "own", role: "write", account: "thrifty" });
  const client = service.clientWith(key);
  const { id } = await client.createVolume({ kind: "global", name: "passing" });
  await client.copy(folderWith({ big: seeded("passing", 700e3) }), "vol://passing/", { recursive: true });
  await client.usage();
  await service.rows(
    sql`insert into usage (volume_id, day, stored_bytes, writes) values (${id}, current_date - 3, 700000, 50)`,
  );
  await client.deleteVolume("passing");
  const today = (await client.usage({ days: 1 })).total.cost;

  const page = await open(service.url, { key, at: "#/usage?span=7d", ...PHONE });
  await shows(
    page.getByRole("main"),
    `Cost today ${today.toFixed(2)} EUR so far, in UTC Cost, last 7 days ${(today + 50).toFixed(2)} EUR Stored now 0 B 700 KB at its peak`,
  );
  await shows(row(panel(page, "By volume"), "passing"), " 0 B ");
  const chart = page.getByRole("figure").first();
  await chart.locator(".plot").tap();
  await shows(chart, /Cost in EUR \w{3} \d+ .* Global 50\.00 EUR/);
});

test("HTML in paths, labels and mounts shows as text", async () => {
  const { client } = service;
  const folder = folderWith({ [`${HTML}/${HTML}`]: seeded("hostile", MIB) });
  const plain = await client.publish(folderWith({ plain: "plain" }), "hostile");
  await client.publish(folder, "hostile", { labels: { [HTML]: HTML } });
  await client.copy(folder, "vol://global/hostile", { recursive: true });
  await client.deploy("hostile", { models: [`hostile=${HTML}`], lazy: true, pin: [HTML], regions: ["eu-1"] });
  const page = await open(service.url, { key });
  const showsAsText = async (at, name, text) => {
    if (at) await page.goto(`${service.url}/console${at}`);
    await shows(panel(page, name), text);
    expect(await page.locator("main img, main script").count()).toBe(0);
  };

  await showsAsText("", "Endpoints", `hostile:main=${HTML}`);
  await showsAsText("#/endpoints/hostile", "Releases", `in ${HTML}/`);
  await showsAsText("#/models/hostile", "Versions", `${HTML}=${HTML}`);
  await showsAsText("", "Files", `${HTML}/${HTML}`);
  await showsAsText("", "Publishes", `operator main ${HTML}=${HTML}`);
  await showsAsText(`#/models/hostile?against=${plain.version}`, "Differences", `added ${HTML}/${HTML}`);
  await showsAsText("#/audit?subject=hostile", "Changes", `pin=${HTML}`);
  await showsAsText("#/volumes/global?folder=hostile", "Files", `${HTML}/`);
  await link(page, `${HTML}/`).click();
  await showsAsText("", "Files", `${HTML} 1.05 MB`);
});

test("no model can be named in HTML, and such a name in the address shows as text", async () => {
  const refused = await service.client.publish(folderWith({ a: "a" }), HTML).catch((error) => error.message);
  expect(refused).toContain("is not a valid model name");

  const page = await open(service.url, { key, mayFail: true });
  for (const section of ["models", "endpoints", "volumes"]) {
    await page.goto(`${service.url}/console#/${section}/${encodeURIComponent(HTML)}`);
    await shows(page.getByRole("main"), new RegExp(`^${section} ?<img src=x onerror=.*<img src=x.*Try again`, "i"));
    await shows(page.getByRole("heading", { level: 1 }), HTML);
    expect(await page.locator("main img, main script").count()).toBe(0);
  }
  for (const [at, title] of [
    ["#/models/%E0%A4%A", "%E0%A4%A"],
    ["#/volumes/..", "No such page"],
    ["#/models/..%2Fkeys", "../keys"],
    ["#/nowhere", "No such page"],
  ]) {
    await page.goto(`${service.url}/console${at}`);
    await shows(page.getByRole("heading", { level: 1 }), title);
  }
});
