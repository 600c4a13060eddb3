import { sql } from "drizzle-orm";
import type { Context } from "../../context.ts";
import { rows } from "../../database.ts";
import { STUCK_AFTER_FAILURES, TASK_NAMES, type Task } from "../../jobs/queue.ts";
import type { Metric } from "./exposition.ts";

type Backlog = Record<"running" | "due" | "stuck" | "waitSeconds" | "ageSeconds", number | null>;

/** They are as old as the installation. */
const ENDLESS: Task[] = ["collect", "delete", "scrub"];

export async function jobMetrics({ db }: Context): Promise<Metric[]> {
  const found = await rows<Backlog & { kind: Task }>(
    db,
    sql`
      select task as kind, count(*) filter (where lease is not null and due_at > now())::int as running,
        count(*) filter (where due_at <= now() and waits_for is null)::int as due,
        count(*) filter (where failures >= ${STUCK_AFTER_FAILURES})::int as stuck,
        greatest(0, extract(epoch from now() - min(due_at) filter (where waits_for is null)))::float8 as "waitSeconds",
        greatest(0, extract(epoch from now() - min(created_at)))::float8 as "ageSeconds"
      from jobs group by task`,
  );
  const gauge = (name: string, field: keyof Backlog, help: string, kinds = TASK_NAMES): Metric => ({
    name,
    type: "gauge",
    help,
    samples: kinds.map((kind) => ({ labels: { kind }, value: found.find((row) => row.kind === kind)?.[field] ?? 0 })),
  });
  const ending = TASK_NAMES.filter((kind) => !ENDLESS.includes(kind));
  return [
    gauge("warmstart_jobs_due", "due", "Jobs that are waiting for a runner."),
    gauge("warmstart_jobs_running", "running", "Jobs that a runner holds."),
    gauge("warmstart_jobs_stuck", "stuck", `Jobs whose last ${STUCK_AFTER_FAILURES} steps or more have failed.`),
    gauge("warmstart_job_wait_seconds", "waitSeconds", "The longest that a due job has been waiting for a runner."),
    gauge("warmstart_job_age_seconds", "ageSeconds", "The age of the oldest unfinished job.", ending),
  ];
}
