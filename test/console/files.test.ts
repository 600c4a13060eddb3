import { readFileSync, rmSync } from "node:fs";
import { expect, inject, onTestFinished, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { CREDENTIALS } from "../support/servers.ts";
import { useService } from "../support/service.ts";
import { button, commandIn, fits, link, marks, PHONE, panel, pressOn, row, shows, useBrowser } from "./browser.ts";

const service = useService({ direct: true, policy: { allow_private_buckets: true } });
const open = useBrowser();
const key = OPERATOR_KEY;

const pathsIn = async (volume, folder) =>
  (await service.call("GET", `/volumes/${volume}/files?folder=${folder}&recursive=true`)).body.items.map(
    ({ path }) => path,
  );

async function choose(page, files) {
  const folder = folderWith(files);
  await pressOn(button(page, "Upload"));
  await page
    .getByRole("dialog")
    .getByLabel("Files")
    .setInputFiles(Object.keys(files).map((name) => `${folder}/${name}`));
  return page.getByRole("dialog");
}

test("files are uploaded with progress over a link that drops, and are found, downloaded and deleted", async () => {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const [name, content] = ["it's $big.bin", seeded("uploaded", 9 * MIB)];
  const page = await open(proxy.url, { key, at: "#/volumes/global?folder=in", mayFail: true, ...PHONE });
  const dialog = await choose(page, { [name]: content, empty: "" });
  await shows(commandIn(dialog), "warmstart cp './it'\\''s $big.bin' vol://global/in/ --if-absent");
  let isDown = true;
  proxy.rule = ({ method }) =>
    method === "PUT" && isDown && proxy.requests.filter((seen) => seen.method === "PUT").length > 1
      ? { status: 502 }
      : undefined;
  await pressOn(button(dialog, "Upload"));
  await shows(dialog, /(8\.39|9\.44) MB of 9\.44 MB sent/);
  expect(await pathsIn("global", "in")).toEqual([]);
  await fits(page);
  isDown = false;
  await shows(page.getByRole("status"), "Uploaded 2 files, 9.44 MB, to vol://global/in/.");

  await page.getByRole("searchbox", { name: "Find" }).fill("$BIG");
  await link(page, `in/${name}`).tap();
  await shows(panel(page, "Files"), "1 entry");
  const [download] = await Promise.all([page.waitForEvent("download"), pressOn(button(page, `Download ${name}`))]);
  expect([download.suggestedFilename(), readFileSync(await download.path()).equals(content)]).toEqual([name, true]);
  await shows(page.getByRole("status"), "warmstart cp 'vol://global/in/it'\\''s $big.bin' .");
  await fits(page);

  await pressOn(button(page, `Delete ${name}`));
  await pressOn(button(dialog, "Delete"));
  await shows(page.getByRole("status"), "Deleted");
  expect(await pathsIn("global", "in")).toEqual(["in/empty"]);
  await link(page, "vol://global").tap();
  await button(page, "Delete in/").tap();
  await shows(commandIn(dialog), "warmstart rm -r vol://global/in/");
  await button(dialog, "Delete").tap();
  await shows(page.getByRole("status"), "Deleted vol://global/in/.");

  proxy.rule = ({ method }) => (method === "PUT" ? { stall: true } : undefined);
  await choose(page, { cancelled: "never" });
  await dialog.getByLabel("Folder").fill("in");
  await button(dialog, "Upload").tap();
  await dialog.getByRole("progressbar").waitFor();
  await Promise.all([
    page.waitForResponse((reply) => reply.request().method() === "DELETE" && reply.ok()),
    page.keyboard.press("Escape"),
  ]);
  expect(await pathsIn("global", "in")).toEqual([]);
});

test("a file is replaced only when that is asked for, and deleted only as it was shown", async () => {
  const write = (text) => service.client.copy(`${folderWith({ notes: text })}/notes`, "vol://global/kept/");
  await write("first");
  const { key } = await service.client.createKey({ name: "scoped", role: "write", write: ["vol://global/kept"] });
  const page = await open(service.url, { key, at: "#/volumes/global?folder=kept", mayFail: true });
  const dialog = await choose(page, { notes: "the second" });
  await button(dialog, "Upload").click();
  await marks(dialog, "Files", "kept/notes is there already");
  await dialog.getByLabel("Replace").check();
  await button(dialog, "Upload").click();
  await shows(row(page, "notes"), "10 B");

  await button(page, "Delete notes").click();
  await write("somebody else's");
  await button(dialog, "Delete").press("Enter");
  await shows(dialog.getByRole("alert"), "It has been overwritten meanwhile.");
  expect(await pathsIn("global", "kept")).toEqual(["kept/notes"]);
  await button(dialog, "Close").click();
  await link(page, "vol://global").click();
  await link(page, "kept/").waitFor();
  expect(await button(page, "Upload").count()).toBe(0);
});

test("a part that is damaged on its way is refused and sent again, and a file that has gone is named", async () => {
  const { request } = await usersBucket(inject("shared").minio, {});
  await service.client.createVolume({ name: "damaged", ...request });
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const page = await open(proxy.url, { key, mayFail: true });
  const puts = () => proxy.requests.filter(({ method }) => method === "PUT");
  for (const volume of ["global", "damaged"]) {
    proxy.reset();
    proxy.rule = ({ method }) => ({ flipUpload: method === "PUT" && puts().length === 1 });
    await page.goto(`${proxy.url}/console#/volumes/${volume}?folder=summed`);
    await shows(panel(page, "Files"), `vol://${volume}/summed/`);
    await button(await choose(page, { whole: "every byte" }), "Upload").click();
    await shows(page.getByRole("status"), "Uploaded 1 file");
    const target = scratch();
    await service.client.copy(`vol://${volume}/summed/whole`, target);
    expect([puts().map(({ status }) => status), readFileSync(`${target}/whole`, "utf8")]).toEqual([
      [400, 200],
      "every byte",
    ]);
  }

  const [dialog, source] = [page.getByRole("dialog"), `${folderWith({ moved: "moved" })}/moved`];
  await button(page, "Upload").click();
  await dialog.getByLabel("Files").setInputFiles(source);
  rmSync(source);
  await button(dialog, "Upload").click();
  await marks(dialog, "Files", "moved cannot be read");
});

test("a stream with parts missing makes no file", async () => {
  const file = { path: "short/file", size: 5 };
  const { id } = (await service.call("POST", "/volumes/global/streams", file)).body;
  const { body } = await service.call("POST", "/volumes/global/streams/commit", { ...file, id });
  expect([body.detail, await pathsIn("global", "short")]).toEqual(["The parts hold 0 bytes, and the file has 5.", []]);
  expect((await service.call("DELETE", `/volumes/global/streams?id=${id}&path=${file.path}`)).status).toBe(200);
});

test("on a phone, each mistake in a bucket's form marks its field in plain words, and no secret is in the command", async () => {
  const { bucket, proxy } = await usersBucket(inject("shared").minio, { "team/<b>notes.txt": "notes", other: "other" });
  const page = await open(service.url, { key, at: "#/volumes", mayFail: true, ...PHONE });
  await button(page, "Register a bucket").tap();
  const dialog = page.getByRole("dialog");
  const field = (label) => dialog.getByLabel(label);
  const right = {
    "Volume name": "lab",
    Bucket: bucket,
    Prefix: "team",
    "Provider's URL": proxy.url,
    "Access key id": CREDENTIALS.accessKeyId,
    "Secret access key": CREDENTIALS.secretAccessKey,
  };
  for (const [label, value] of Object.entries(right)) await field(label).fill(value);
  await field("Addressing").selectOption("Path");
  for (const [label, mistake, reason] of [
    ["Provider's URL", proxy.url.replace("http:", "https:"), "http://"],
    ["Provider's URL", `${proxy.url}/${bucket}`, "bucket's name"],
    ["Access key id", "  ", "Fill this in."],
    ["Secret access key", "not-the-secret", "The secret is not the one for the access key"],
  ]) {
    await field(label).fill(mistake);
    await button(dialog, "Register").tap();
    await marks(dialog, label, reason);
    expect(await dialog.innerText()).not.toMatch(/SSL routines|NoSuchKey|not-the-secret/);
    await field(label).fill(right[label]);
  }
  await shows(
    commandIn(dialog),
    new RegExp(
      `^warmstart volume create lab --bucket ${bucket} --prefix team --endpoint-url ${proxy.url} --addressing path$`,
    ),
  );
  await button(dialog, "Register").tap();
  await shows(page.getByRole("main"), `Kind external Bucket s3://${bucket}/team`);
  await shows(panel(page, "Files"), "<b>notes.txt 5 B");
  expect(await page.content()).not.toContain(CREDENTIALS.secretAccessKey);
});

test("a bucket takes uploads, its folder's marker is not listed, and when it hangs the page names it", async () => {
  const { bucket, proxy, request } = await usersBucket(inject("shared").minio, { "marked/": "", "marked/a": "a" });
  await service.client.createVolume({ name: "theirs", ...request });
  const page = await open(service.url, { key, at: "#/volumes/theirs?folder=marked", mayFail: true });
  await button(await choose(page, { b: "bb" }), "Upload").click();
  await shows(panel(page, "Files").locator("tbody"), /^a 1 B just now b 2 B just now ?$/);

  proxy.rule = () => ({ stall: true });
  await page.reload();
  await shows(page.getByRole("alert"), new RegExp(`bucket.*(${bucket}|theirs)`));
  await shows(page.getByRole("main"), "Kind external");
});
