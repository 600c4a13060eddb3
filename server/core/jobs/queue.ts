import { sql } from "drizzle-orm";
import type { PgInsertValue } from "drizzle-orm/pg-core";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { jobs } from "../../../schema/jobs.ts";
import type { Database } from "../database.ts";

/** Each kind of job, and what it is about. */
export interface Subjects {
  rollout: { endpointId: string };
  /** Rollouts that are held for room wait for this. `id` stands for the list. */
  room: { id: string; volumes: { volumeId: string; stamp: string }[] };
  verify: { copyId: string };
  recheck: { copyId: string; chunk: number };
  /** A rollout's fill is dropped if the blob stops being pinned, as it does when the rollout is superseded. */
  fill: { blobId: string; volumeId: string; onlyIfPinned?: boolean };
  restore: { blobId: string; volumeId: string };
  sum: { blobId: string };
  bring: { blobId: string; volumeId: string };
  import: { publishId: string };
  download: { blobId: string };
  /** One record, or all that has changed in an account. Triggers queue the latter. */
  record: { name: string } | { accountId: string };
  collect: Record<string, never>;
  delete: { store: string };
  stocktake: { checkId: string; store: string };
  scrub: { store: string };
}

export type JobKind = keyof Subjects;

/** Kinds take turns, and within a turn lower goes first: what is quick or nearly finished, then what workers wait for, then housekeeping. */
const PRIORITIES: Record<JobKind, number> = {
  rollout: 0,
  room: 0,
  import: 0,
  record: 1,
  verify: 1,
  recheck: 1,
  sum: 2,
  bring: 2,
  fill: 2,
  download: 2,
  restore: 2,
  collect: 3,
  delete: 3,
  stocktake: 3,
  scrub: 4,
};

export const JOB_KINDS = Object.keys(PRIORITIES) as JobKind[];

export const HOUSEKEEPING_PRIORITY = PRIORITIES.collect;

export type NewJob = PgInsertValue<typeof jobs> & { key: string };

/** A job's key is its kind and the ids in its subject, in the order of their names: `fill:BLOB:VOLUME`. */
export function newJob<Kind extends JobKind>(
  kind: Kind,
  subject: Subjects[Kind],
  { accountId, store }: { accountId: string; store?: string | null },
): NewJob {
  const ids = Object.entries(subject)
    .sort()
    .flatMap(([, value]) => (["string", "number"].includes(typeof value) ? [value] : []));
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
    .onConflictDoUpdate({ target: jobs.key, set: { askedAgain: true, waitsFor: null, dueAt } });
}

/** A job is retried for ever. After this many failures in a row, those who wait for it are told why. */
export const STUCK_AFTER_FAILURES = 5;
