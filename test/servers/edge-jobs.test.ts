import { expect, inject, onTestFinished, test } from "vitest";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { Warmstart } from "../../client/library/warmstart.ts";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { onWorkerd } from "../support/deployments.ts";
import { contentsOf, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { query } from "../support/servers.ts";

test("on workerd the jobs start with no cron, and move a blob that is too large for one step", {
  timeout: 240_000,
}, async () => {
  const service = await onWorkerd({ regions: ["eu-1"] });
  const { proxies, environment, stop } = service.installation;
  onTestFinished(() => service.stop().then(stop));
  const cli = cliWith({ WARMSTART_URL: service.url, WARMSTART_KEY: service.key });
  const [source, dir] = [scratch(), scratch()];
  await writeSampleModel(source, { mib: 272, shards: 1 });

  // `wrangler dev` fires no cron by itself, so only the Queue can have started these.
  await cli.json(["publish", source, "model"]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1", "--wait"]);
  expect((await cli.json(["pull", dir, "--endpoint", "chat", "--region", "eu-1"])).sources.global).toBe(0);
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  // The large fill lists its parts once they have crossed, and so does each of the three checks.
  const listings = proxies["eu-1"].requests.filter(({ method, url }) => method === "GET" && url.includes("uploadId="));
  expect(listings.length).toBeGreaterThan(3);
  expect(proxies["eu-1"].bytesWritten).toBeLessThan(273 * MIB);
  await cli.json(["check"]);

  // Cron is the backstop: it probes the stores, and runs what no message has told of.
  await query(
    environment.DATABASE_URL,
    "update copies set checked_at = '2000-01-01' where size < 1000; update jobs set due_at = now()",
  );
  expect((await fetch(`${service.url}/cdn-cgi/handler/scheduled`)).ok).toBe(true);
  await until(
    "the scrub has run",
    async () =>
      (await query(environment.DATABASE_URL, "select from copies where checked_at < '2001-01-01'")).length === 0,
  );
  expect(await query(environment.DATABASE_URL, "select name from stores where seen_at is null")).toHaveLength(0);
});

test("on workerd, stores on TLS are read and written with `fetch`, and a new version travels as a delta", async () => {
  const service = await onWorkerd({ regions: ["eu-1"], tls: true });
  onTestFinished(() => service.stop().then(service.installation.stop));
  const cli = cliWith({ WARMSTART_URL: service.url, WARMSTART_KEY: service.key });
  const [source, dir] = [scratch(), scratch()];
  await writeSampleModel(source, { mib: 20, shards: 1 });
  await cli.json(["publish", source, "model"]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1", "--wait"]);
  const pull = () => cli.json(["pull", dir, "--endpoint", "chat", "--region", "eu-1"]);
  await pull();

  await writeSampleModel(source, { mib: 20, shards: 1, note: "later" });
  expect((await cli.json(["publish", source, "model:next"])).bytesUploaded).toBeLessThan(10_000);
  await writeSampleModel(source, { mib: 20, shards: 1, note: "later", nudge: 2 });
  await cli.json(["publish", source, "model", "--wait"]);
  const { bytes, bytesOnWire } = await pull();
  expect(bytesOnWire / bytes).toBeLessThan(0.04);
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  await cli.json(["check", "--deep"]);
});

test("on workerd, jobs publish and replicate a user's bucket, and a body past the limit is refused", async () => {
  const edge = await onWorkerd({ direct: true, policy: { allow_private_buckets: true } });
  onTestFinished(() => edge.stop());
  const client = new Warmstart({ url: edge.url, key: edge.key, environment: {} });
  const { request } = await usersBucket(inject("shared").minio, { "w.bin": seeded("edge", 9 * MIB) });
  await client.createVolume({ ...request, name: "theirs" });
  await client.publish("vol://theirs", "m");
  await client.wait({ ...(await client.deploy("e", { models: ["m"], regions: ["eu-1"] })), endpoint: "e" });
  expect((await client.pull(scratch(), { endpoint: "e", region: "us-1" })).sources.external).toBe(9 * MIB);
  expect((await client.check()).findings).toEqual([]);
  const { s3 } = await s3Access({ url: edge.url, client });
  await expect(s3.putObject({ Bucket: "global", Key: "large", Body: Buffer.alloc(101e6) })).rejects.toMatchObject({
    name: "EntityTooLarge",
    message: expect.stringContaining("100 MB"),
  });
});
