import { ListBucketsCommand, S3Client } from "@aws-sdk/client-s3";
import { expect, inject, onTestFinished, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { folderWith } from "../support/files.ts";
import { createInstallation, SECRET } from "../support/installation.ts";
import { freePort } from "../support/processes.ts";
import { CREDENTIALS } from "../support/servers.ts";
import { startService } from "../support/service.ts";

const NEW_SECRET = "the-secret-that-takes-the-old-one's-place";

/** An installation with one of each kind of sealed thing, and the way to start another process on it. */
async function scene() {
  const installation = await createInstallation({
    direct: true,
    directories: true,
    policy: { allow_private_buckets: true },
  });
  const startWith = async (variables) => {
    const port = await freePort();
    const environment = { ...installation.environment, ...variables };
    const service = await startService({
      installation: { ...installation, port, url: `http://127.0.0.1:${port}`, environment },
    });
    onTestFinished(service.stop);
    return service;
  };
  const old = await startWith({});
  const { request } = await usersBucket(inject("shared").minio, { "m/a": "bytes" });
  await old.client.createVolume({ ...request, name: "mine" });
  const pair = await old.client.createKey({ name: "tools", role: "read" });
  return { installation, startWith, old, pair };
}

async function bucketsAt({ url }, { accessKeyId, secretAccessKey }) {
  const s3 = new S3Client({
    endpoint: url,
    region: "eu-1",
    forcePathStyle: true,
    maxAttempts: 1,
    credentials: { accessKeyId, secretAccessKey },
  });
  return (await s3.send(new ListBucketsCommand()).finally(() => s3.destroy())).Buckets.map(({ Name }) => Name);
}

test("the secret changes process by process, and every credential and URL goes on working", async () => {
  const { startWith, old, pair } = await scene();
  await old.client.publish(folderWith({ a: "bytes" }), "model");
  const [{ url: signedBefore }] = (await old.client.resolve({ model: "model" })).files[0].sources;
  expect(await old.cli.fails(["secret", "rotate"])).toContain("WARMSTART_OLD_SECRET");
  await expect(startWith({ WARMSTART_SECRET: NEW_SECRET })).rejects.toThrow("not the one");

  const both = await startWith({ WARMSTART_SECRET: NEW_SECRET, WARMSTART_OLD_SECRET: SECRET });
  const meanwhile = await both.client.createKey({ name: "meanwhile", role: "read" });
  expect(await bucketsAt(old, meanwhile)).toContain("mine");
  expect(await (await fetch(signedBefore.replace(old.url, both.url))).text()).toBe("bytes");
  expect(await both.cli.json(["secret", "rotate"])).toEqual({ sealed: 3 });
  expect(await both.cli.json(["secret", "rotate"])).toEqual({ sealed: 0 });

  const { body } = await old.call("POST", "/keys", { name: "straggler", role: "read" });
  expect(body.detail).toContain("has been rotated");
  await expect(startWith({})).rejects.toThrow("not the one");
  const only = await startWith({ WARMSTART_SECRET: NEW_SECRET });
  for (const each of [pair, meanwhile]) expect(await bucketsAt(only, each)).toContain("mine");
  expect(await only.client.list("vol://mine/m")).toHaveLength(1);
  expect((await fetch(signedBefore.replace(old.url, only.url))).status).toBe(403);
});

test("a lost secret costs only what it sealed", async () => {
  const { installation, startWith, old, pair } = await scene();
  await old.client.publish(folderWith({ a: "bytes" }), "model");
  const operator = cliWith({ ...installation.environment, WARMSTART_SECRET: NEW_SECRET });
  expect(await operator.fails(["recover", "--config", installation.config, "--lost-secret"])).toContain("Stop every");
  await old.stop();
  expect(await operator.fails(["recover", "--config", installation.config])).toContain("--lost-secret");
  await operator.json(["recover", "--config", installation.config, "--lost-secret"]);

  const after = await startWith({ WARMSTART_SECRET: NEW_SECRET });
  expect(await after.clientWith(pair.key).listModels()).toHaveLength(1);
  await expect(bucketsAt(after, pair)).rejects.toMatchObject({ name: "SignatureDoesNotMatch" });
  await expect(after.client.list("vol://mine/m")).rejects.toMatchObject({
    hint: expect.stringContaining("volume rotate"),
  });
  await after.client.rotateVolumeKey("mine", CREDENTIALS);
  expect(await after.client.list("vol://mine/m")).toHaveLength(1);
});

test("a protected model's objects in a user's bucket cannot be deleted or overwritten through the service", async () => {
  const { client } = (await scene()).old;
  await client.publish("vol://mine/m", "own");
  await client.protect("own");
  const refusal = { code: "forbidden", message: expect.stringContaining('"m/a"') };
  await expect(client.remove("vol://mine/m", { recursive: true })).rejects.toMatchObject(refusal);
  await expect(client.copy(`${folderWith({ a: "other" })}/a`, "vol://mine/m/a")).rejects.toMatchObject(refusal);
  await client.copy(`${folderWith({ b: "beside it" })}/b`, "vol://mine/m/b");
});
