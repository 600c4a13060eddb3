import { sql } from "drizzle-orm";
import { bigint, index, pgTable, primaryKey, text } from "drizzle-orm/pg-core";
import { partOf, sortedText, time } from "./columns.ts";
import { endpoints } from "./endpoints.ts";

/** Which release each worker ran and when, by its own word. A row lasts until the worker tells of another release. */
export const workerRuns = pgTable(
  "worker_runs",
  {
    endpointId: partOf(() => endpoints.id),
    /** Counts an endpoint's rows, so that the oldest are found without a scan. Two processes may give out the same. */
    number: bigint({ mode: "number" }).notNull(),
    worker: sortedText().notNull(),
    releaseId: text().notNull(),
    region: text(),
    since: time().notNull(),
    seenAt: time().notNull(),
    /** While the worker follows: when it stops counting as a follower, unless it has asked again. */
    followsUntil: time(),
  },
  (run) => [
    primaryKey({ name: "worker_runs_pk", columns: [run.endpointId, run.number, run.worker] }),
    index("worker_runs_by_worker").on(run.endpointId, run.worker, run.number),
    index("worker_runs_following").on(run.endpointId, run.followsUntil).where(sql`follows_until is not null`),
    index("worker_runs_by_age").on(run.seenAt),
  ],
);
