// What the service does all day, on the rows of crowd.ts, in the account and on the volume that hold half of them.

import { sql } from "drizzle-orm";
import type { VolumeRow } from "../../schema/volumes.ts";
import { lockVolume, requireVolume } from "../../server/core/accounts/volumes.ts";
import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { reserveReplica } from "../../server/core/copies/making.ts";
import { only, rows, transact } from "../../server/core/database.ts";
import { showEndpoint } from "../../server/core/endpoints/status.ts";
import { moveTag } from "../../server/core/endpoints/tag-moves.ts";
import { enqueue, newJob } from "../../server/core/jobs/queue.ts";
import { resolveEndpoint, resolveModel } from "../../server/core/plans/resolve.ts";
import { flushTally } from "../../server/core/reporting/flush.ts";
import { verifyBeforeEviction } from "../../server/core/volumes/eviction.ts";
import { prepareRoom, reserveHomes } from "../../server/core/volumes/room.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { check } from "../../workers/check.ts";
import { collect, deleteObjects } from "../../workers/collect.ts";
import { rollout } from "../../workers/rollout.ts";
import { leaseJobs } from "../../workers/runner/leases.ts";
import type { Step } from "../../workers/runner/step.ts";
import { id } from "./crowd.ts";

/** One use of a step: the work to measure, and a query that counts what it leaves, which must then have changed. */
export interface Prepared {
  work(): Promise<unknown>;
  effect?: ReturnType<typeof sql>;
}

/** Sets the rows up for a step's nth use. */
export type CrowdStep = (ctx: Context, caller: Caller, nth: number) => Promise<Prepared>;

const ORIGIN = "http://127.0.0.1";
const IN_REGION = { region: "eu-1" };

const idOf = (kind: string, number: number | string) => sql.raw(id(kind, String(number)));

/** The models of the large account that are not lazy are those whose number ends in 0, 2, 4 or 6. */
const modelFor = (nth: number, last: 0 | 2 | 4 | 6 | 8): number => 10 * nth + last;

async function uuidOf({ db }: Context, kind: string, number: number): Promise<string> {
  return only(await rows<{ id: string }>(db, sql`select ${idOf(kind, number)} as id`)).id;
}

function stepOf<Subject>(ctx: Context, subject: Subject): Step<Subject> {
  const budget = { ...nodeBudget(), stepObjects: 40 };
  const never = (): boolean => false;
  return {
    ctx,
    subject,
    budget,
    ageMs: 0,
    failures: 0,
    isInterrupted: never,
    isOver: never,
    commit: (work) => transact(ctx, work),
  };
}

/** Gives the large volume so many free bytes. */
async function withRoom({ db }: Context, { accountId }: Caller, bytes: number): Promise<VolumeRow> {
  await db.execute(sql`
    update volumes set size = ${bytes} + (select sum(bytes) from volume_totals where volume_id = volumes.id and state <> 'deleting')
    where id = ${idOf("cache", 0)}`);
  return requireVolume(db, accountId, "cache");
}

const DELETING = sql`select sum(bytes) from volume_totals where state = 'deleting'`;
const JOBS = sql`select count(*) from jobs`;

/** Leaves a rollout to one of a model's tags, for its job to take on. */
async function rollingOut(ctx: Context, caller: Caller, model: number, tag: string): Promise<Prepared["work"]> {
  await withRoom(ctx, caller, 1e9);
  await moveTag(ctx, caller, { model: `model-${model}`, tag }, { tag: "prod" });
  const endpointId = await uuidOf(ctx, "endpoint", model);
  return () => rollout(stepOf(ctx, { endpointId }));
}

/** In the order to run them. With `n` endpoints, each can be used `n / 20` times. */
export const CROWD_STEPS: Record<string, CrowdStep> = {
  "resolve of an endpoint": async (ctx, caller, nth) => ({
    work: () => resolveEndpoint(ctx, caller, `endpoint-${modelFor(nth, 0)}`, IN_REGION, ORIGIN),
  }),
  "resolve of an endpoint, repeated": async (ctx, caller, nth) => {
    const work = (): Promise<unknown> =>
      resolveEndpoint(ctx, caller, `endpoint-${modelFor(nth, 0)}`, IN_REGION, ORIGIN);
    await work();
    return { work };
  },
  "resolve that misses, and queues fills": async (ctx, caller, nth) => ({
    work: () => resolveModel(ctx, caller, { model: `model-${modelFor(nth, 0)}`, tag: "v1" }, IN_REGION, ORIGIN),
    effect: JOBS,
  }),
  "flush of a resolve's reads": async (ctx, caller, nth) => {
    await resolveEndpoint(ctx, caller, `endpoint-${modelFor(nth, 8)}`, IN_REGION, ORIGIN);
    return { work: () => flushTally(ctx), effect: sql`select sum(count) from pulls` };
  },
  "eviction for a fill": async (ctx, caller, nth) => {
    const [volume, blobId] = [await withRoom(ctx, caller, 0), await uuidOf(ctx, "blob", 100 * modelFor(nth, 2) + 21)];
    const work = async (): Promise<unknown> => {
      const verified = await verifyBeforeEviction(ctx, volume, 8 * 2 ** 20);
      return transact(ctx, (tx) => reserveReplica(ctx, tx, volume.id, blobId, verified));
    };
    return { work, effect: DELETING };
  },
  "eviction for a write": async (ctx, caller, nth) => {
    const [volume, blobId] = [await withRoom(ctx, caller, 0), await uuidOf(ctx, "blob", 100 * modelFor(nth, 2) + 22)];
    const work = async (): Promise<void> => {
      const verified = await prepareRoom(ctx, volume, 8 * 2 ** 20);
      await transact(ctx, async (tx) => reserveHomes(ctx, tx, await lockVolume(tx, volume.id), [blobId], verified));
    };
    return { work, effect: DELETING };
  },
  "collection, with nothing to do": async (ctx) => ({ work: () => collect(stepOf(ctx, {})) }),
  "collection of a release, a version and 1,000 blobs": async (ctx, _caller, nth) => {
    const model = modelFor(nth, 2);
    const version = idOf("version", 5 * model);
    await ctx.db.execute(sql`delete from tags where version_id = ${version}`);
    await ctx.db.execute(sql`update versions set delete_at = now() where id = ${version}`);
    await ctx.db.execute(
      sql`update releases set expires_at = now() where endpoint_id = ${idOf("endpoint", model)} and state = 'retired'`,
    );
    await ctx.db.execute(sql`
      update blobs set may_be_loose = true
      where id = any(array(select ${idOf("blob", `${1000 * nth} + n`)} from generate_series(0, 979) n))`);
    return { work: () => collect(stepOf(ctx, {})), effect: DELETING };
  },
  "deletion of 20 objects": async (ctx) => ({
    work: () => deleteObjects(stepOf(ctx, { store: "eu" })),
    effect: DELETING,
  }),
  "scrub of one store, while another's is behind": async (ctx) => ({
    work: () => check(stepOf(ctx, { reason: "scrub", store: "eu" })),
  }),
  "leasing, beside a backlog that is out of reach": async (ctx, { accountId }, nth) => {
    const copyId = await uuidOf(ctx, "copy", nth);
    await enqueue(ctx.db, [newJob("verify", { copyId }, { accountId, store: "eu" })]);
    return {
      work: () => leaseJobs(ctx.db, { tasks: ["fill", "verify"], stores: ["eu"], localStores: [] }, 8),
      effect: sql`select count(*) from jobs where lease is not null`,
    };
  },
  "tag move": async (ctx, caller, nth) => ({
    work: () => moveTag(ctx, caller, { model: `model-${modelFor(nth, 0)}`, tag: "v3" }, { tag: "prod" }),
    effect: JOBS,
  }),
  "rollout step that queues fills": async (ctx, caller, nth) => ({
    work: await rollingOut(ctx, caller, modelFor(nth, 4), "v1"),
    effect: JOBS,
  }),
  "rollout step that switches": async (ctx, caller, nth) => ({
    work: await rollingOut(ctx, caller, modelFor(nth, 6), "v3"),
    effect: sql`select count(*) from releases where state = 'warming'`,
  }),
  "status of a warming endpoint": async (ctx, caller, nth) => ({
    work: () => showEndpoint(ctx, caller, `endpoint-${modelFor(nth, 4)}`),
  }),
};

/** Measures one use of a step, and fails if the step did not do its work. */
export async function measureStep<T>(
  ctx: Context,
  { work, effect }: Prepared,
  measure: (work: Prepared["work"]) => Promise<T>,
): Promise<T> {
  const look = async (): Promise<string | undefined> => effect && JSON.stringify(await rows(ctx.db, effect));
  const before = await look();
  const figure = await measure(work);
  if (effect && before === (await look())) throw new Error("The step did nothing.");
  return figure;
}
