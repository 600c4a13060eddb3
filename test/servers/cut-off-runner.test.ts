// A region's runner that cannot reach the global store, and so cannot compare the database with the records.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { sql } from "drizzle-orm";
import { stringify } from "smol-toml";
import { expect, onTestFinished, test } from "vitest";
import { start } from "../../server/runtimes/node/start.ts";
import { objectsIn, skipTheWait } from "../support/copies.ts";
import { folderWith, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { startService } from "../support/service.ts";

test("it deletes nothing until a runner that reaches the global store has compared, and then frees the space", async () => {
  const service = await startService({ jobs: false, directories: true, direct: true, regions: ["eu-1"] });
  onTestFinished(() => service.stop());
  const { client, ctx, tables } = service;
  const { name } = await service.withJobs(async () => {
    await client.publish(folderWith({ other: "stays" }), "other");
    return service.deployed({ a: "bytes" }, { regions: ["eu-1"] });
  });
  await client.deleteEndpoint(name);
  await client.deleteVolume("eu-1-standard");
  await skipTheWait(service);
  const held = () => objectsIn(ctx.stores.get("eu-1"));
  expect(await held()).toHaveLength(1);

  // Where the global store's folder should be, the region's machine has an empty one.
  const config = join(scratch(), "warmstart.toml");
  const global = { url: pathToFileURL(scratch()).href };
  writeFileSync(config, stringify({ ...tables, stores: { ...tables.stores, global } }));
  await service.rows(sql`update jobs set due_at = now() where kind = 'delete'`);
  const regional = await start({ ...service.installation, config, jobs: true, region: "eu-1", log: () => {} });
  onTestFinished(() => regional.stop());
  const hasRun = sql`select from jobs where key = 'delete:eu-1' and lease is null and due_at > now()`;
  await until("the region's job has had its turn", async () => (await service.rows(hasRun)).length > 0);
  expect(await held()).toHaveLength(1);

  // This runner leaves the region's jobs to the region's own.
  await service.withJobs(async () => {
    await until("the replica is deleted", async () => (await held()).length === 0);
    expect((await client.check()).findings).toEqual([]);
  });
});
