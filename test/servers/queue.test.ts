import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { requireAccountId } from "../../server/core/accounts/accounts.ts";
import { enqueue, newJob, nudge } from "../../server/core/jobs/queue.ts";
import { probeStore } from "../../server/core/stores.ts";
import { leaseJobs, renew, returnJob } from "../../workers/runner/leases.ts";
import { tasksRunBy } from "../../workers/runner/run-step.ts";
import { ownService } from "../support/service.ts";

const ANYWHERE = { tasks: tasksRunBy({}), stores: ["global", "eu-1"], localStores: [] };

async function queue() {
  const service = await ownService({ jobs: false, regions: ["eu-1"] });
  const { db } = service.ctx;
  await service.client.createAccount("other");
  const [accountId, otherId] = [await requireAccountId(db, "default"), await requireAccountId(db, "other")];
  const fills = (count, accountId) =>
    range(0, count).map(() =>
      newJob("fill", { blobId: randomUUID(), volumeId: accountId }, { accountId, store: "eu-1" }),
    );
  return { service, db, accountId, otherId, fills };
}

test("runners that claim at once never get the same job", async () => {
  const { db, accountId, fills } = await queue();
  await enqueue(db, fills(60, accountId));
  const leased = (await Promise.all(range(0, 8).map(() => leaseJobs(db, { ...ANYWHERE, tasks: ["fill"] }, 10)))).flat();
  expect([leased.length, new Set(leased.map(({ key }) => key)).size]).toEqual([60, 60]);
});

test("fills go ahead of the scrub, and one account's backlog does not hold up another's", async () => {
  const { db, accountId, otherId, fills } = await queue();
  await enqueue(db, fills(200, accountId));
  expect((await leaseJobs(db, ANYWHERE, 5)).map(({ task }) => task)).toEqual(Array(5).fill("fill"));
  await enqueue(db, fills(3, otherId));
  expect((await leaseJobs(db, ANYWHERE, 3)).map(({ subject }) => subject.volumeId)).toEqual(Array(3).fill(otherId));

  // Likewise for the few slots that make compact forms.
  const form = (accountId) => newJob("compact", { blobId: randomUUID(), volumeId: accountId }, { accountId });
  await enqueue(db, [form(accountId), form(accountId), form(accountId)]);
  await enqueue(db, [form(otherId)]);
  const forms = await leaseJobs(db, { ...ANYWHERE, tasks: ["compact"] }, 8, 2);
  expect(forms.map(({ subject }) => subject.volumeId).sort()).toEqual([accountId, otherId].sort());
});

test("a region's jobs are left to its own runner while there is one, and to nobody who cannot reach the store", async () => {
  const { service, db, accountId, fills } = await queue();
  const reach = { ...ANYWHERE, tasks: ["fill"] };
  await enqueue(db, fills(2, accountId));
  expect(await leaseJobs(db, { ...reach, stores: ["global"] }, 1)).toEqual([]);
  await probeStore(service.ctx, service.ctx.stores.get("eu-1"), { region: "eu-1" });
  expect(await leaseJobs(db, reach, 1)).toEqual([]);
  expect(await leaseJobs(db, { ...reach, localStores: ["eu-1"] }, 1)).toHaveLength(1);
  await service.rows(sql`update stores set runner_seen_at = now() - interval '1 minute'`);
  expect(await leaseJobs(db, reach, 1)).toHaveLength(1);
});

test("a runner that has lost its lease can neither renew nor end the job, and a nudge is not lost while a job runs", async () => {
  const { service, db, accountId } = await queue();
  const job = newJob("rollout", { endpointId: randomUUID() }, { accountId });
  const take = async () => (await leaseJobs(db, { ...ANYWHERE, tasks: ["rollout"] }, 1))[0];
  await nudge(db, job);
  const first = await take();
  await service.rows(sql`update jobs set due_at = now()`);
  const second = await take();
  await returnJob(db, first, "done");
  expect([await renew(db, first), await renew(db, second)]).toEqual([false, true]);
  await nudge(db, job);
  await returnJob(db, second, "done");
  await returnJob(db, await take(), "done");
  expect(await take()).toBeUndefined();
});

test("no kind of job starves another, and housekeeping yields only for a while", async () => {
  const { service, db, accountId, fills } = await queue();
  const rollouts = range(0, 200).map(() => newJob("rollout", { endpointId: randomUUID() }, { accountId }));
  await enqueue(db, rollouts);
  await enqueue(db, fills(2, accountId));
  const kinds = async (count) => (await leaseJobs(db, ANYWHERE, count)).map(({ task }) => task).sort();
  expect(await kinds(4)).toEqual(["fill", "fill", "rollout", "rollout"]);
  await service.rows(sql`update jobs set due_at = now() - interval '1 minute' where task = 'collect'`);
  expect(await kinds(1)).toEqual(["collect"]);
});

test("a job that waits for another is not taken until that has ended, or it is asked for again", async () => {
  const { db, accountId, fills } = await queue();
  const [job, [fill]] = [newJob("rollout", { endpointId: randomUUID() }, { accountId }), fills(1, accountId)];
  const take = async (kind) => (await leaseJobs(db, { ...ANYWHERE, tasks: [kind] }, 1))[0];
  await enqueue(db, [job, fill]);
  await returnJob(db, await take("rollout"), { after: fill.key });
  expect(await take("rollout")).toBeUndefined();
  await nudge(db, job);
  await returnJob(db, await take("rollout"), { after: fill.key });
  await returnJob(db, await take("fill"), "done");
  await returnJob(db, await take("rollout"), { after: fill.key });
  expect(await take("rollout")).toMatchObject({ key: job.key });
});
