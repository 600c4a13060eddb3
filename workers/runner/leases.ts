import { and, eq, type SQL, sql } from "drizzle-orm";
import { backoffMs } from "../../protocol/waiting.ts";
import { jobs } from "../../schema/jobs.ts";
import { arrayOf, type Database, fromNow, rows } from "../../server/core/database.ts";
import { FORM_CHECK_PRIORITY, HOUSEKEEPING_PRIORITY, type Task } from "../../server/core/jobs/queue.ts";
import { SEEN_LATELY_MS } from "../../server/core/stores.ts";
import type { Outcome } from "./step.ts";

/** How long a dead runner holds up its jobs. A live one renews several times in that span. */
export const LEASE_MS = 10_000;
/** Housekeeping yields to all else until it is this late. */
const HOUSEKEEPING_YIELDS_MS = 10_000;
/** Between tasks with equally many jobs running, each level of priority counts as having waited this much longer. */
const PRIORITY_MS = 1000;
const RETRY_MS = { first: 250, longest: 30_000 };

export interface Leased {
  key: string;
  lease: string;
  task: Task;
  subject: unknown;
  failures: number;
  ageMs: number;
}

/** The jobs that a runner can take now. */
export interface JobFilter {
  tasks: Task[];
  /** The stores that it reaches, and those of them that are in its own region. */
  stores: string[];
  localStores: string[];
  /** It is local to a runner that has no region. */
  globalStore?: string;
  /** The volumes whose fills it has a share in already. Their other `share` jobs are for other runners. */
  sharing?: string[];
}

const IS_CODING = sql.raw(`(lane.task = 'compact' or lane.task = 'verify' and lane.priority = ${FORM_CHECK_PRIORITY})`);

/**
 * A lane is the jobs of one account, task, store and priority. This gives those that pass the filter and have any, by one look
 * in the index for each, so neither idle accounts nor a backlog that the runner cannot take cost it anything.
 * A region's jobs are left to a runner in that region, while there is one. So is coding on the global store, which reads
 * whole models, to a runner that has no region.
 */
function lanesPassing(filter: JobFilter): SQL {
  const first = (where: SQL): SQL => sql`
    select account_id, task, coalesce(store, '') as store, priority from jobs where waits_for is null and ${where}
    order by 1, 2, 3, 4 limit 1`;
  return sql`
    with recursive lane as (
      (${first(sql`true`)}) union all
      select next.* from lane, lateral (
        ${first(sql`(account_id, task, coalesce(store, ''), priority) > (lane.account_id, lane.task, lane.store, lane.priority)`)}) next
    )
    select * from lane where task = any(${arrayOf(filter.tasks, "text")}) and (store = '' or store in (
      select name from stores
      where name = any(${arrayOf(filter.stores, "text")}) and (name = any(${arrayOf(filter.localStores, "text")})
        or name = ${filter.globalStore ?? ""} and not ${IS_CODING}
        or runner_seen_at is null or runner_seen_at < ${fromNow(-SEEN_LATELY_MS)})))`;
}

const IS_IN_LANE = sql`account_id = lane.account_id and task = lane.task and coalesce(store, '') = lane.store
  and priority = lane.priority and waits_for is null`;

/**
 * Leases up to `count` due jobs. The account with the fewest running goes first, and within it the task with the fewest
 * running, so that no backlog starves another account or another task. Compact forms come after all else, and `mostForms`
 * of the jobs at most make them.
 */
export function leaseJobs(db: Database, filter: JobFilter, count: number, mostForms = count): Promise<Leased[]> {
  return rows<Leased>(
    db,
    sql`
      with running as materialized (
        select account_id, task from jobs where lease is not null and due_at > now()
      ), offered as (
        select j.*, lane.account_id as account, lane.task,
          row_number() over (partition by lane.account_id, lane.task order by j.priority, j.due_at)
            + (select count(*) from running where account_id = lane.account_id and task = lane.task) as turn,
          j.priority >= ${HOUSEKEEPING_PRIORITY} and (lane.task = 'compact' or j.due_at > ${fromNow(-HOUSEKEEPING_YIELDS_MS)}) as yields
        from (${lanesPassing(filter)}) lane, lateral (
          select key, priority, due_at from jobs where ${IS_IN_LANE} and due_at <= now()
            and (task <> 'share' or subject->>'volumeId' <> all(${arrayOf(filter.sharing ?? [], "text")}))
          order by due_at limit ${count} for update skip locked
        ) j
      ), chosen as (
        select key from offered
        where task <> 'compact' or key in (select key from offered where task = 'compact' order by turn, random() limit ${mostForms})
        order by yields,
          row_number() over (
            partition by account order by yields, turn, due_at + priority * ${PRIORITY_MS}::int * interval '1 millisecond'
          ) + (select count(*) from running where account_id = account),
          random()
        limit ${count}
      )
      update jobs set lease = gen_random_uuid(), due_at = ${fromNow(LEASE_MS)}, asked_again = false
      where key = any(array(select key from chosen))
      returning key, lease, task, subject, failures, (extract(epoch from now() - created_at) * 1000)::float8 as "ageMs"`,
  );
}

/** How long until a job that nobody holds is due, counting one whose lease has run out. Nothing if there is none. */
export async function nextDueInMs(db: Database, filter: JobFilter): Promise<number | undefined> {
  const [next] = await rows<{ ms: number | null }>(
    db,
    sql`
      select (extract(epoch from min(due_at) - now()) * 1000)::float8 as ms from (${lanesPassing(filter)}) lane,
        lateral (
          select due_at from jobs where ${IS_IN_LANE} and (lease is null or due_at <= now()) order by due_at limit 1
        ) j`,
  );
  return next?.ms ?? undefined;
}

/** How many jobs are due and wait for a runner, counted as far as `most`. */
export async function countDue(db: Database, filter: JobFilter, most: number): Promise<number> {
  const due = await rows(
    db,
    sql`
      select 1 from (${lanesPassing(filter)}) lane,
        lateral (select from jobs where ${IS_IN_LANE} and due_at <= now() limit ${most}) j
      limit ${most}`,
  );
  return due.length;
}

function isHeld({ key, lease }: Leased): SQL | undefined {
  return and(eq(jobs.key, key), eq(jobs.lease, lease));
}

/** False if another runner has taken the job. In a transaction, nobody can take it before the commit. */
export async function renew(db: Database, job: Leased): Promise<boolean> {
  const dueAt = fromNow(LEASE_MS);
  const held = await db.update(jobs).set({ dueAt }).where(isHeld(job)).returning({ key: jobs.key });
  return held.length > 0;
}

/** Gives up the lease after a good step. A job that is done is deleted, unless it was asked for again meanwhile. */
export async function returnJob(db: Database, job: Leased, outcome: Outcome): Promise<void> {
  if (outcome === "done") {
    const isFinished = and(isHeld(job), eq(jobs.askedAgain, false));
    const deleted = await db.delete(jobs).where(isFinished).returning({ key: jobs.key });
    if (deleted.length > 0) return;
  }
  const { againInMs, after } = { againInMs: 0, after: null, ...(outcome === "done" ? {} : outcome) };
  const dueAt = sql`case when asked_again then now() else ${fromNow(againInMs)} end`;
  // If the awaited job has ended there is nothing to wait for. If not, the lock keeps it until this has committed.
  const waitsFor = sql`case when not asked_again then (select key from jobs other where other.key = ${after} for key share) end`;
  await db.update(jobs).set({ lease: null, dueAt, waitsFor, failures: 0, problem: null }).where(isHeld(job));
}

export async function returnFailedJob(db: Database, job: Leased, problem: string): Promise<void> {
  const failures = job.failures + 1;
  const dueAt = fromNow(backoffMs(failures, RETRY_MS.first, RETRY_MS.longest));
  await db.update(jobs).set({ lease: null, dueAt, failures, problem }).where(isHeld(job));
}
