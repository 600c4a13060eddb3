import { sql } from "drizzle-orm";
import { counted } from "../../../../protocol/quantities.ts";
import type { Stuck } from "../../../../protocol/wire/monitoring.ts";
import type { Caller } from "../../caller.ts";
import { regionOfStore } from "../../configuration/configuration.ts";
import type { Context } from "../../context.ts";
import { fromNow, isoOf, rows } from "../../database.ts";
import { HOUSEKEEPING_PRIORITY, STUCK_AFTER_FAILURES, type Task } from "../../jobs/queue.ts";

/** Several turns of the edge runtime's cron, which is the slowest way for a job to be found. */
const OVERDUE_MINUTES = 5;

const PURPOSES: Record<Task, string> = {
  rollout: "roll out a release",
  room: "watch for room for a rollout",
  verify: "check a new copy",
  recheck: "check a copy that a worker reported",
  fill: "fill a replica",
  restore: "restore a damaged copy",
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
interface Lane {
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
 * Jobs that keep failing, and jobs that are long due while none of their lane runs: a backlog that moves is not stuck.
 * Housekeeping serves all accounts, so only the operator sees it.
 */
export async function stuckJobs(
  { db, configuration }: Context,
  { accountId, role }: Caller,
  removedStores: string[],
): Promise<Stuck[]> {
  const isFailing = sql`failures >= ${STUCK_AFTER_FAILURES}`;
  const isOverdue = sql`waits_for is null and due_at < ${fromNow(-OVERDUE_MINUTES * 60_000)}`;
  const lanes = await rows<Lane>(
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
  return lanes.flatMap(({ kind, store, failing, problem, failingSince, overdue, dueSince, isMoving }): Stuck[] => {
    // Their store is listed in their place.
    if (store && removedStores.includes(store)) return [];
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
