import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { transact } from "../../server/core/database.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { leaseJobs, returnJob } from "../../workers/runner/leases.ts";
import { runStep } from "../../workers/runner/run-step.ts";
import { AT_ONCE } from "../../workers/runner/step.ts";
import { bf16Weights } from "../support/compact.ts";
import { folderWith, fresh } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService({ jobs: false, regions: ["eu-1"] });

const filterOf = (task) => ({ tasks: [task], stores: ["global"], localStores: [] });

async function runRollouts() {
  for (const job of await leaseJobs(service.ctx.db, filterOf("rollout"), 8))
    await runStep(service.ctx, nodeBudget(), job, () => false);
}

test("a resolve gets a connection while more transactions than the pool has are waiting for a lock", async () => {
  const { name } = await service.withJobs(() => service.deployed({ a: "a" }));
  let unlock;
  const unlocked = new Promise((resolve) => {
    unlock = resolve;
  });
  const lock = (tx) => tx.execute(sql`select from volumes for no key update`).then(() => unlocked);
  const queued = Promise.all(range(0, 12).map(() => transact(service.ctx, lock)));
  onTestFinished(unlock);
  const waiting = sql`select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`;
  await until("they queue", async () => (await service.rows(waiting)).length === 6);
  expect((await service.call("POST", `/endpoints/${name}/resolve`, {})).status).toBe(200);
  unlock();
  await queued;
});

test("each small file and each look of a check takes a turn, and a fill takes none", async () => {
  const { pacer } = service.ctx;
  const sizes = [];
  const turn = pacer.turn.bind(pacer);
  pacer.turn = (amount) => {
    if (amount?.bytes) sizes.push(amount.bytes);
    return turn(amount);
  };
  onTestFinished(() => delete pacer.turn);
  const name = fresh("model");
  await service.client.publish(folderWith({ a: "a".repeat(111), b: "b".repeat(222) }), name);
  expect(sizes.splice(0).sort()).toEqual([111, 222]);
  await service.withJobs(async () => {
    const { release } = await service.client.deploy(name, { models: [name], regions: ["eu-1"] });
    await service.client.wait({ endpoint: name, release });
    expect(sizes).toEqual([]);
    const { copies } = await service.client.check({ deep: true });
    expect(sizes).toHaveLength(copies);
  });
});

test("a pinned file's compact form is made ahead of a lazy library's, even if that asked for it first", async () => {
  const [library, pinned] = [fresh("library"), fresh("pinned")];
  const files = { a: await bf16Weights(), b: await bf16Weights(), c: await bf16Weights() };
  await service.withJobs(async () => {
    await service.client.publish(folderWith(files), library);
    await service.client.publish(folderWith({ b: files.b }), pinned);
  });
  await service.client.deploy(library, { models: [library], lazy: true });
  await runRollouts();
  await service.client.deploy(pinned, { models: [pinned] });
  await runRollouts();
  const forms = await service.rows(sql`
    select key, (select path from version_files where blob_id = (subject->>'blobId')::uuid limit 1) from jobs where task = 'compact'`);
  expect(forms).toHaveLength(3);
  const [first] = await leaseJobs(service.ctx.db, filterOf("compact"), 8, 1);
  expect(forms.find(({ key }) => key === first.key).path).toBe("b");
  await returnJob(service.ctx.db, first, AT_ONCE);
});
