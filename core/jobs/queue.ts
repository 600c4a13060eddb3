import { sql } from "drizzle-orm";
import { inPages } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { jobs } from "../../schema/jobs.ts";
import type { Database } from "../database.ts";

/** Each kind of job, and what it is about. */
export interface Subjects {
  rollout: { endpointId: string };
  verify: { copyId: string };
  fill: { volumeId: string; blobId: string };
}

export type JobKind = keyof Subjects;

/** Lower goes first: what is quick or nearly finished, then what someone waits for. */
const PRIORITIES: Record<JobKind, number> = { rollout: 0, verify: 1, fill: 2 };

export type NewJob = typeof jobs.$inferInsert;

export function newJob<Kind extends JobKind>(
  kind: Kind,
  subject: Subjects[Kind],
  { accountId, store }: { accountId: string; store?: string },
): NewJob {
  const ids = Object.entries(subject)
    .sort()
    .map(([, id]) => id);
  return { key: [kind, ...ids].join(":"), kind, subject, accountId, store, priority: PRIORITIES[kind] };
}

/** Queues the jobs that are not queued already. Call it in the transaction that causes them. */
export async function enqueue(db: Database, wanted: NewJob[]): Promise<void> {
  // In key order, so that two callers with the same jobs cannot deadlock.
  const ordered = wanted.toSorted((a, b) => (a.key < b.key ? -1 : 1));
  for (const page of inPages(ordered, PAGE_FILES)) await db.insert(jobs).values(page).onConflictDoNothing();
}

/** Queues a job whose subject has changed. If it is waiting it is due now, and if it is running it runs once more. */
export async function nudge(db: Database, job: NewJob): Promise<void> {
  const dueAt = sql`case when ${jobs.lease} is null then now() else ${jobs.dueAt} end`;
  await db
    .insert(jobs)
    .values(job)
    .onConflictDoUpdate({ target: jobs.key, set: { askedAgain: true, dueAt } });
}

/** A job is retried for ever. After this many failures in a row, those who wait for it are told why. */
export const STUCK_AFTER_FAILURES = 5;
