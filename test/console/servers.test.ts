import { expect, inject, onTestFinished, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { onWorkerd } from "../support/deployments.ts";
import { folderWith } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { CREDENTIALS } from "../support/servers.ts";
import { ownService } from "../support/service.ts";
import { button, panel, shows, useBrowser } from "./browser.ts";

const open = useBrowser();

test("a bucket on MinIO is registered, after a wrong key was refused beside the form", async () => {
  const service = await ownService({ direct: true, policy: { allow_private_buckets: true } });
  const { bucket, proxy } = await usersBucket(inject("shared").minio, { "team/<b>notes.txt": "notes", other: "other" });
  const page = await open(service.url, { key: OPERATOR_KEY, at: "#/volumes", mayFail: true });
  await button(page, "Register a bucket").click();
  const dialog = page.getByRole("dialog");
  const typed = {
    "Volume name": "lab",
    Bucket: bucket,
    Prefix: "team",
    "Provider's URL": proxy.url,
    "Access key id": CREDENTIALS.accessKeyId,
    "Secret access key": "not-the-secret",
  };
  for (const [label, value] of Object.entries(typed)) await dialog.getByLabel(label).fill(value);
  await dialog.getByLabel("Addressing").selectOption("Path");
  await button(dialog, "Register").click();
  await shows(dialog.getByRole("alert"), "The secret is not the one for the access key");
  expect((await service.client.listVolumes()).map(({ name }) => name)).toEqual(["global"]);

  await dialog.getByLabel("Secret access key").fill(CREDENTIALS.secretAccessKey);
  await button(dialog, "Register").click();
  await shows(page.getByRole("main"), `Kind external Bucket s3://${bucket}/team`);
  await shows(panel(page, "Files"), "Changed <b>notes.txt 5 B");
  expect(await service.client.showVolume("lab")).toMatchObject({
    kind: "external",
    bucket: { bucket, prefix: "team", addressing: "path" },
  });
  expect(await page.content()).not.toContain(CREDENTIALS.secretAccessKey);
});

test("the edge runtime serves the console, and it signs in there", { timeout: 180_000 }, async () => {
  const { url, key, stop } = await onWorkerd();
  onTestFinished(() => stop());
  const cli = cliWith({ WARMSTART_URL: url, WARMSTART_KEY: key });
  await cli.json(["publish", folderWith({ weights: "edge" }), "model"]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1"]);

  const page = await open(url, { key });
  await shows(panel(page, "Endpoints"), "chat model:main Warm 4 B");
  await shows(panel(page, "Cold starts"), "No cold starts");
  await shows(page.getByRole("main"), "Stuck Nothing");
});
