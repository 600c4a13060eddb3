import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { ListMultipartUploadsCommand } from "@aws-sdk/client-s3";
import { sql } from "drizzle-orm";
import { stringify } from "smol-toml";
import { expect, inject, onTestFinished, test } from "vitest";
import { objectKey } from "../../server/core/copies/copies.ts";
import { cliWith } from "../support/cli.ts";
import { copiesOf, objectsIn } from "../support/copies.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, folderWith, MIB, scratch, seeded } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { freePort, until } from "../support/processes.ts";
import { s3Client } from "../support/servers.ts";
import { ownService } from "../support/service.ts";

/** The moments of a fill, each by the request to the region's store that marks it. */
const MOMENTS = {
  "begins the upload": ({ method, url }) => method === "POST" && /[?&]uploads/.test(url),
  "sends a part": ({ method, url }) => method === "PUT" && url.includes("partNumber=2"),
  "lists the parts": ({ method, url }) => method === "GET" && url.includes("uploadId="),
  "completes the upload": ({ method, url }) => method === "POST" && url.includes("uploadId="),
  "reads the copy back": ({ method, first }) => method === "GET" && first === 8 * MIB,
};

const cases = [
  ...Object.keys(MOMENTS).map((moment) => [moment, "SIGKILL"]),
  ["sends a part", "SIGSTOP"],
  ["reads the copy back", "SIGSTOP"],
];

test.each(cases)("when a runner %s and gets %s, two others finish the fill", async (moment, signal) => {
  const service = await ownService({ jobs: false, regions: ["eu-1"] });
  const model = await service.withJobs(() => service.deployed({ weights: seeded(moment, 20 * MIB) }));
  const startRunner = () => {
    const runner = cliWith(service.environment).start(["work", "--config", service.config]);
    onTestFinished(() => runner.stop("SIGKILL"));
    return runner;
  };
  const victim = startRunner();
  let isHit = false;
  const hit = () => {
    isHit = victim.child.kill(signal);
  };
  // The request still reaches the store, and the runner never hears the answer.
  service.proxies["eu-1"].rule = (seen) => (!isHit && MOMENTS[moment](seen) ? { before: hit } : undefined);
  const { release } = await service.client.deploy(model.name, { regions: ["eu-1"] });
  await until("the runner is hit", () => isHit);
  startRunner();
  startRunner();
  // The first case waits for the lease to run out. The others need not.
  if (moment !== cases[0][0]) await service.rows(sql`update jobs set due_at = now() where lease is not null`);
  await service.client.wait({ endpoint: model.name, release });

  if (signal === "SIGSTOP") {
    victim.child.kill("SIGCONT");
    // It winds up the step that it was in.
    expect((await victim.stop()).code).toBe(0);
  }
  const copies = await copiesOf(service, model.name, "eu-1");
  expect(copies).toMatchObject([{ state: "ready" }]);
  expect(await objectsIn(service.ctx.stores.get("eu-1"), "blobs/")).toEqual([objectKey(copies[0].id)]);
  const Bucket = new URL(service.tables.stores["eu-1"].url).host;
  const unfinished = await s3Client(inject("shared").minio).send(
    new ListMultipartUploadsCommand({ Bucket, Prefix: `some/prefix/${objectKey(copies[0].id)}` }),
  );
  // MinIO can go on listing a completed upload if a frozen runner had a part in flight, until its own purge.
  if (signal === "SIGKILL") expect(unfinished.Uploads ?? []).toEqual([]);
  expect(await service.client.check({ deep: true })).toMatchObject({ ok: true, bytesRead: 40 * MIB });
});

test("a region's directory store works when only that region's `serve` can see the folder", async () => {
  const { tables, environment } = await createInstallation({ direct: true, regions: [] });
  const [folder, port] = [scratch(), await freePort()];
  const start = async (path, args, at) => {
    const config = join(scratch(), "warmstart.toml");
    const store = { region: "eu-1", url: pathToFileURL(path).href, public_url: `http://127.0.0.1:${port}` };
    writeFileSync(config, stringify({ stores: { ...tables.stores, store } }));
    const server = await serve(["--config", config, ...args], environment, at);
    onTestFinished(() => server.stop("SIGKILL"));
    return server;
  };
  // On the central machine the same path leads nowhere, and later to an empty mount point.
  const elsewhere = join(scratch(), "not-mounted");
  const central = await start(elsewhere, []);
  await start(folder, [], port);
  mkdirSync(elsewhere);

  const cli = cliWith({ WARMSTART_URL: central.url, WARMSTART_KEY: OPERATOR_KEY });
  const [source, dir] = [folderWith({ weights: seeded("regional", 9 * MIB) }), scratch()];
  await cli.json(["publish", source, "model"]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1", "--wait"]);
  expect((await cli.json(["pull", dir, "--endpoint", "chat", "--region", "eu-1"])).sources.network).toBe(9 * MIB);
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  expect(await cli.json(["check", "--deep"])).toMatchObject({ ok: true, bytesRead: 18 * MIB });
  expect(readdirSync(elsewhere)).toEqual([]);
});
