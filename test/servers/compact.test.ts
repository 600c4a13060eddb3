// The compact form across steps, runtimes and losses. Its rules are in test/service/compact.test.ts.

import { sql } from "drizzle-orm";
import { expect, inject, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/warmstart.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { leaseJobs } from "../../workers/runner/leases.ts";
import { runStep } from "../../workers/runner/run-step.ts";
import { backUp } from "../support/backups.ts";
import { usersBucket } from "../support/buckets.ts";
import { bf16Weights } from "../support/compact.ts";
import { copiesOf } from "../support/copies.ts";
import { onWorkerd } from "../support/deployments.ts";
import { folderWith, MIB } from "../support/files.ts";
import { afterLoss, brokenIn, original } from "../support/losses.ts";
import { ownService } from "../support/service.ts";

test("coding goes on from its last step, in parts of one size, although a step was lost and a fill came first", async () => {
  const service = await ownService({ jobs: false, regions: [] });
  const { client, ctx, proxies } = service;
  const source = folderWith({ weights: await bf16Weights(28) });
  await service.withJobs(() => client.publish(source, "m"));
  const { release } = await client.deploy("e", { models: ["m"] });
  const budget = { ...nodeBudget(), stepBytes: 1, codingLanes: 1 };
  const lease = async (task) => (await leaseJobs(ctx.db, { tasks: [task], stores: ["global"], localStores: [] }, 1))[0];
  const step = async (task) => runStep(ctx, budget, await lease(task), () => false);
  const written = async () =>
    (await service.rows(sql`select written_bytes::int as bytes from copies where role = 'compact'`))[0]?.bytes;
  await step("rollout");
  await step("compact");

  await service.rows(sql`
    insert into jobs (key, kind, subject, account_id, priority, lease, due_at)
    select 'filling', 'copy', jsonb_build_object('reason', 'fill', 'blobId', id), account_id, 2, id, now() + interval '1 hour' from blobs`);
  await step("compact");
  expect(await written()).toBeUndefined();
  await service.rows(sql`delete from jobs where key = 'filling'`);

  proxies.global.reset();
  await step("compact");
  expect(await written()).toBe(8 * MIB);
  // This runner sends a part, and finds only then that it has lost its lease.
  const lost = await lease("compact");
  await service.rows(sql`update jobs set lease = null, due_at = now() where task = 'compact'`);
  await runStep(ctx, budget, lost, () => false);
  expect(await written()).toBe(8 * MIB);

  await service.withJobs(() => client.wait({ endpoint: "e", release }));
  const [copy, ...others] = await copiesOf(service, "m", "global", "compact");
  expect([copy.state, others]).toEqual(["ready", []]);
  const parts = proxies.global.requests.filter(({ method, path }) => method === "PUT" && path.endsWith(copy.id));
  expect(new Set(parts.map(({ up }) => up))).toEqual(new Set([8 * MIB, copy.size - 16 * MIB]));
  expect(parts.filter(({ url }) => /partNumber=1\b/.test(url))).toHaveLength(1);
});

test("on workerd a form is made, checked and filled from", async () => {
  const edge = await onWorkerd({ regions: ["eu-1"] });
  const { proxies, stop } = edge.installation;
  onTestFinished(() => edge.stop().then(stop));
  const client = new Warmstart({ url: edge.url, key: edge.key, environment: {} });
  const deploy = async (request) => client.wait({ ...(await client.deploy("e", request)), endpoint: "e" });
  const weights = await bf16Weights(16);
  await client.publish(folderWith({ weights }), "m");
  await deploy({ models: ["m"] });
  proxies.global.reset();
  expect((await deploy({ regions: ["eu-1"] })).compactForms).toMatchObject(
    Array(2).fill({ readyBytes: weights.length }),
  );
  expect(proxies.global.bytesRead / weights.length).toBeLessThan(0.72);
  expect((await client.check({ deep: true })).findings).toEqual([]);
});

test("a recovery keeps the setting, drops a backup's forms that are no longer wanted, and has the others made", async () => {
  const before = await original();
  const off = await before.deployed({ weights: await bf16Weights() });
  const backup = await backUp(before.environment.DATABASE_URL);
  await before.client.deploy(off.name, { compact: false });
  const on = await before.deployed({ weights: await bf16Weights() });

  const lost = await afterLoss(before, backup);
  await lost.recover();
  const after = await lost.start();
  expect((await after.client.status(off.name)).compact).toBe(false);
  expect(await copiesOf(after, off.name, "global", "compact")).toMatchObject([{ state: "deleting" }]);
  await after.client.wait({ endpoint: on.name, release: on.release });
  expect(await copiesOf(after, on.name, "global", "compact")).toMatchObject([{ state: "ready" }]);
  expect(await brokenIn(after)).toEqual([]);
});

test("a user's bucket is never written, so its models have forms only in the regions", async () => {
  const { client } = await ownService({ direct: true, policy: { allow_private_buckets: true } });
  const { request, proxy } = await usersBucket(inject("shared").minio, { "w.bin": await bf16Weights() });
  await client.createVolume({ ...request, name: "theirs" });
  await client.publish("vol://theirs", "m");
  await client.wait({ ...(await client.deploy("e", { models: ["m"], regions: ["eu-1"] })), endpoint: "e" });
  const formIn = async (region) => (await client.resolve({ endpoint: "e", region, forms: [1] })).files[0].compact;
  expect([(await formIn("eu-1")).source.kind, await formIn("us-1")]).toEqual(["network", undefined]);
  expect(proxy.requests.filter(({ method }) => !["GET", "HEAD"].includes(method))).toEqual([]);
});
