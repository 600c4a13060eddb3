import { sql } from "drizzle-orm";
import { counted } from "../../../protocol/quantities.ts";
import type { EndpointOverview } from "../../../protocol/wire/endpoints.ts";
import type { Stuck, StuckList } from "../../../protocol/wire/monitoring.ts";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import { volumesOf } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, fromNow, isoOf, rows } from "../database.ts";
import { overviewsOf } from "../endpoints/overview.ts";
import { pageOfEndpoints } from "../endpoints/status.ts";
import { HOUSEKEEPING_PRIORITY, STUCK_AFTER_FAILURES, type Task } from "../jobs/queue.ts";
import { NO_ROOM } from "../volumes/capacity.ts";
import { describeRemoved, removedStores } from "../volumes/removed-stores.ts";
import { flushTally } from "./flush.ts";

/** For each kind of problem, since one cause can hold up a million things. */
const MOST_LISTED = 50;
/** The rollouts in progress that are looked at. */
const MOST_ROLLOUTS = 100;

/** What is not getting done for an account, or is lost to it. Causes come before what they may hold up. */
export async function listStuck(ctx: Context, caller: Caller): Promise<StuckList> {
  const { accountId } = caller;
  await flushTally(ctx);
  const removed = await removedStores(ctx.db, ctx.configuration);
  const isRollingOut = sql`id = any(array(
    select (subject->>'endpointId')::uuid from jobs where account_id = ${accountId} and kind = 'rollout'))`;
  const rollouts = await pageOfEndpoints(ctx.db, accountId, { limit: MOST_ROLLOUTS }, isRollingOut);
  const kinds = [
    [...(await removedInUse(ctx, caller, removed)), ...(await unreachableStores(ctx, accountId))],
    (await overviewsOf(ctx, ctx.db, rollouts.items)).flatMap(blockedRegions),
    await badCopies(ctx, accountId),
    await stuckJobs(ctx, caller, removed),
    await endingKeys(ctx.db, accountId, MOST_LISTED + 1),
  ];
  return {
    items: kinds
      .flatMap((items) => items.slice(0, MOST_LISTED))
      .map((item) => ({ ...item, message: withoutUrls(item.message) })),
    more: rollouts.cursor !== undefined || kinds.some((items) => items.length > MOST_LISTED),
  };
}

/** A store's address is the operator's business, and a bucket's may hold a secret. */
function withoutUrls(text: string): string {
  return text.replace(/\b[a-z][a-z0-9+.-]{0,20}:\/\/[^\s"']*[^\s"'.,:;)]/gi, "(an address)");
}

async function unreachableStores({ db, configuration }: Context, accountId: string): Promise<Stuck[]> {
  const found = await rows<{ name: string; problem: string; since: string | null }>(
    db,
    sql`
      select name, problem, ${isoOf(sql`seen_at`)} as since from stores s
      where problem is not null and name = any(${arrayOf(configuration.stores.keys(), "text")})
        and exists (select from volumes where account_id = ${accountId} and store = s.name and deleted_at is null)
      order by name`,
  );
  return found.map(({ name, problem, since }) => {
    const region = regionOfStore(configuration, name);
    const meanwhile = region
      ? `Workers in ${region} read from their next source meanwhile, and fills there wait.`
      : "Workers can read only what network volumes hold meanwhile, and publishes to it fail.";
    const hint = `${meanwhile} The operator's \`warmstart doctor\` says what to fix.`;
    return { kind: "store", message: problem, hint, since: since ?? undefined, region };
  });
}

/** The operator is told of every store that has left the configuration, and an account of those that it uses. */
async function removedInUse({ db }: Context, { accountId, role }: Caller, removed: string[]): Promise<Stuck[]> {
  if (removed.length === 0) return [];
  const used = (await volumesOf(db, accountId)).map(({ store }) => store);
  return removed
    .filter((store) => role === "operator" || used.includes(store))
    .map((store) => ({ kind: "store", ...describeRemoved(store) }));
}

/** The regions in which an endpoint's release cannot be warmed, or waits for room. */
function blockedRegions({ name, live, next, regions }: EndpointOverview): Stuck[] {
  return regions.flatMap(({ region, volume, ...warmths }): Stuck[] => {
    const [release, { problem, waiting, neededBytes }] =
      next && warmths.next && !warmths.next.warm ? [next, warmths.next] : [live, warmths.live];
    if (!problem && !waiting) return [];
    const state = problem ? `cannot be warmed in ${region}. ${problem}` : `waits its turn in ${region}. ${waiting}`;
    const meanwhile = release === next ? `${live.id} keeps serving.` : "Workers read from further away meanwhile.";
    const resize = `warmstart volume resize ${volume} SIZE`;
    let fix = `It goes on by itself. To run the rollouts together, grow the volume: ${resize}`;
    if (problem) fix = "It goes on by itself once that is mended. Or deploy without this region.";
    if (neededBytes) fix = `Grow the volume: ${resize}`;
    const message = `${release.id} of "${name}" ${state}`;
    const since = release === next ? release.createdAt : undefined;
    return [{ kind: "rollout", message, hint: `${meanwhile} ${fix}`, since, endpoint: name, region, volume }];
  });
}

interface BadCopy {
  volume: string;
  store: string | null;
  model: string | null;
  path: string | null;
  problem: string;
  isExternal: boolean;
  hasReplica: boolean;
  since: string | null;
}

function fixFor({ model, isExternal, hasReplica }: BadCopy): string {
  const again = model ? `Publish "${model}" again.` : "Write the file again.";
  if (!hasReplica) return `There is no good copy. ${again}`;
  return isExternal ? `A replica is the last good copy, and is kept. ${again}` : "It is being restored from a replica.";
}

/** The home copies that are damaged or lost, oldest first. A bad replica is simply filled again. */
async function badCopies({ db, configuration }: Context, accountId: string): Promise<Stuck[]> {
  const found = await rows<BadCopy>(
    db,
    sql`
      select c.name as volume, c.store, listed.model, c.problem, c.object is not null as "isExternal",
        ${isoOf(sql`c.checked_at`)} as since,
        coalesce(listed.path, (select min(path) from volume_files where blob_id = c.blob_id and volume_id = c.volume_id)) as path,
        exists (select from copies where blob_id = c.blob_id and state = 'ready' and ${IS_PLAIN}) as "hasReplica"
      from (
        select copies.*, v.name, v.store from copies join volumes v on v.id = volume_id
        where problem is not null and state = 'damaged' and v.account_id = ${accountId} and v.deleted_at is null
        order by checked_at, copies.id limit ${MOST_LISTED + 1}
      ) c left join lateral (
        select m.name as model, f.path from version_files f
        join versions v on v.id = f.version_id join models m on m.id = v.model_id
        where f.blob_id = c.blob_id and m.home_id = c.volume_id order by v.created_at desc, f.path limit 1
      ) listed on true
      order by c.checked_at, c.id`,
  );
  return found.map((copy) => {
    const { volume, store, model, path, problem, isExternal, since } = copy;
    const file = path === null ? "A file" : JSON.stringify(path) + (model ? ` of "${model}"` : "");
    return {
      kind: "copy",
      message: `${file} is ${isExternal ? "lost from" : "damaged on"} the volume "${volume}": ${problem}.`,
      hint: fixFor(copy),
      since: since ?? undefined,
      region: regionOfStore(configuration, store),
      volume,
      model: model ?? undefined,
    };
  });
}

const DAY_MS = 86_400_000;
const WARN_AHEAD_MS = 7 * DAY_MS;
/** An endpoint that has scaled to zero, or a monthly pipeline, still needs its key. */
const IN_USE_FOR_MS = 35 * DAY_MS;

/** The keys in use that expire within a week, the soonest first. With no account, those of all accounts. */
export async function endingKeys(db: Database, accountId: string | undefined, most: number): Promise<Stuck[]> {
  type Row = { id: string; name: string; role: string; account: string; endpoint: string | null; expiresAt: string };
  const found = await rows<Row>(
    db,
    sql`
      select k.access_key_id as id, k.name, k.role, a.name as account, e.name as endpoint,
        ${isoOf(sql`k.expires_at`)} as "expiresAt"
      from keys k join key_uses u on u.key_id = k.id join accounts a on a.id = k.account_id
        left join endpoints e on e.id = k.endpoint_id
      where k.revoked_at is null and k.expires_at > now() and k.expires_at <= ${fromNow(WARN_AHEAD_MS)}
        and u.used_at > ${fromNow(-IN_USE_FOR_MS)} ${accountId ? sql`and k.account_id = ${accountId}` : sql``}
      order by k.expires_at, k.id limit ${most}`,
  );
  return found.map(({ id, name, role, account, endpoint, expiresAt }) => ({
    kind: "key",
    message: `The ${role} key "${name}" (${id})${accountId ? "" : ` of the account "${account}"`} is in use, and expires at ${expiresAt}.`,
    hint: `Before then, run \`warmstart key create\` with a key that lasts longer, and hand the new one out. Then: warmstart key revoke ${id}`,
    endpoint: endpoint ?? undefined,
  }));
}

/** Several turns of the edge runtime's cron, which is the slowest way for a job to be found. */
const OVERDUE_MINUTES = 5;

const PURPOSES: Record<Task, string> = {
  rollout: "roll out a release",
  room: "watch for room for a rollout",
  deliver: "send events to a webhook",
  verify: "check a new copy",
  recheck: "check a copy that a worker reported",
  fill: "fill a replica",
  share: "copy the parts of replicas",
  restore: "restore a damaged copy",
  compact: "make a compact form",
  sum: "sum a written file",
  transfer: "copy a file to its model's home",
  import: "import from the Hub",
  download: "download a file of an import",
  record: "write a record",
  collect: "collect what nothing references",
  delete: "delete objects",
  reconcile: "compare a store with the database for a check",
  scrub: "scrub copies",
};

/** The jobs of one kind and store. */
interface JobGroup {
  kind: Task;
  store: string | null;
  failing: number;
  problem: string | null;
  failingSince: string | null;
  overdue: number;
  dueSince: string | null;
  isMoving: boolean;
}

/**
 * Jobs that keep failing, and jobs that are long due while none of their group runs: a backlog that moves is not stuck.
 * Housekeeping serves all accounts, so only the operator sees it.
 */
async function stuckJobs({ db, configuration }: Context, caller: Caller, removed: string[]): Promise<Stuck[]> {
  const { accountId, role } = caller;
  // A full volume is listed with the rollout that it holds up.
  const isFailing = sql`failures >= ${STUCK_AFTER_FAILURES} and problem <> ${NO_ROOM}`;
  const isOverdue = sql`waits_for is null and due_at < ${fromNow(-OVERDUE_MINUTES * 60_000)}`;
  const groups = await rows<JobGroup>(
    db,
    sql`
      select task as kind, store, count(*) filter (where ${isFailing})::int as failing,
        (array_agg(problem order by due_at desc) filter (where ${isFailing}))[1] as problem,
        ${isoOf(sql`min(created_at) filter (where ${isFailing} and priority < ${HOUSEKEEPING_PRIORITY})`)} as "failingSince",
        count(*) filter (where ${isOverdue})::int as overdue, ${isoOf(sql`min(due_at) filter (where waits_for is null)`)} as "dueSince",
        bool_or(lease is not null and due_at > now()) as "isMoving"
      from jobs where account_id = ${accountId} ${role === "operator" ? sql`` : sql`and priority < ${HOUSEKEEPING_PRIORITY}`}
      group by task, store order by min(priority), task, store`,
  );
  return groups.flatMap(({ kind, store, failing, problem, failingSince, overdue, dueSince, isMoving }): Stuck[] => {
    // A store that has left the configuration is listed in place of its jobs.
    if (store && removed.includes(store)) return [];
    const region = regionOfStore(configuration, store);
    const jobs = (count: number): string =>
      `${counted(count, "job")} to ${PURPOSES[kind]}${region ? ` in ${region}` : ""}`;
    if (overdue > 0 && !isMoving) {
      const message = `No runner has taken ${jobs(overdue)} for over ${OVERDUE_MINUTES} minutes.`;
      return [{ kind: "job", message, hint: runnerHint(kind, store), since: dueSince ?? undefined, region }];
    }
    if (failing === 0) return [];
    const message = `${jobs(failing)} ${failing === 1 ? "keeps" : "keep"} failing. The last error: ${problem}`;
    const hint = "A job is tried again for ever, so the work goes on by itself once the cause is mended.";
    return [{ kind: "job", message, hint, since: failingSince ?? undefined, region }];
  });
}

function runnerHint(kind: Task, store: string | null): string {
  const where = store ? ` where the store "${store}" can be reached` : "";
  const onNode = ["import", "download"].includes(kind) ? " The edge runtime runs no imports." : "";
  return `The operator should run \`warmstart work\`, or \`warmstart serve\` without --no-jobs${where && `,${where}`}.${onNode}`;
}
