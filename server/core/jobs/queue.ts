import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import type { PgInsertValue } from "drizzle-orm/pg-core";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { jobs } from "../../../schema/jobs.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";

/** Each task that a job can have, and what it is about. Tasks take turns, so that none starves another. */
export interface Subjects {
  rollout: { endpointId: string };
  /** Rollouts that are held for room wait for this. `id` stands for the list in the key. */
  room: { id: string; volumes: { volumeId: string; stamp: string }[] };
  import: { publishId: string };
  download: { blobId: string };
  deliver: { webhookId: string };
  /** One record, all that has changed in an account, or a version's standby. A trigger queues the second under a random key, so it never waits. */
  record: { name: string } | { accountId: string } | { versionId: string };
  /** A rollout's fill is dropped if the blob stops being pinned, as it does when the rollout is superseded. */
  fill: { blobId: string; volumeId: string; onlyIfPinned?: boolean };
  /** One runner's share of the parts of a volume's fills. There is a job, in its own `seat`, for each runner. */
  share: { volumeId: string; seat: string };
  transfer: { blobId: string; volumeId: string };
  restore: { blobId: string; volumeId: string };
  /** With `against`, a version's id, it makes a delta. */
  compact: { blobId: string; volumeId: string; against?: string };
  verify: { copyId: string };
  recheck: { copyId: string; chunk: number };
  sum: { blobId: string };
  scrub: { store: string };
  collect: Record<string, never>;
  delete: { store: string };
  reconcile: { checkId: string; store: string };
}

export type Task = keyof Subjects;

/**
 * The kind of job that does each task, and the task's priority. Within a turn lower goes first: what is quick or
 * nearly finished, then what workers wait for, then housekeeping.
 */
export const TASKS = {
  rollout: { kind: "rollout", priority: 0 },
  room: { kind: "room", priority: 0 },
  import: { kind: "import", priority: 0 },
  record: { kind: "record", priority: 1 },
  deliver: { kind: "deliver", priority: 1 },
  verify: { kind: "check", priority: 1 },
  recheck: { kind: "check", priority: 1 },
  sum: { kind: "check", priority: 2 },
  transfer: { kind: "copy", priority: 2 },
  fill: { kind: "copy", priority: 2 },
  share: { kind: "share", priority: 2 },
  download: { kind: "download", priority: 2 },
  restore: { kind: "copy", priority: 2 },
  collect: { kind: "collect", priority: 3 },
  delete: { kind: "delete", priority: 3 },
  reconcile: { kind: "reconcile", priority: 3 },
  compact: { kind: "compact", priority: 4 },
  scrub: { kind: "check", priority: 4 },
} as const satisfies Record<Task, { kind: string; priority: number }>;

export const TASK_NAMES = Object.keys(TASKS) as Task[];

export const HOUSEKEEPING_PRIORITY = TASKS.collect.priority;

/** That of a compact form which no release pins. A lazy library has thousands, and `deploy --wait` waits for none of them. */
export const UNPINNED_FORM_PRIORITY = TASKS.compact.priority + 1;

/** A rollout waits for its first deltas as it does for fills. The others follow the pinned compact forms. */
export const DELTA_PRIORITIES = { first: TASKS.fill.priority, later: UNPINNED_FORM_PRIORITY };

/** The checks of compact forms and deltas have a lane of their own, so that no region's runner reads the global store's from afar. */
export const FORM_CHECK_PRIORITY = TASKS.verify.priority + 1;

/** A job is retried for ever. After this many failures in a row, those who wait for it are told why. */
export const STUCK_AFTER_FAILURES = 5;

/** The subject of a job that does several tasks says which it has, as its `reason`. */
export type WithReason<Reason extends Task> = { [R in Reason]: Subjects[R] & { reason: R } }[Reason];

/** Runs work in a transaction. A job's commits only if its runner still holds the lease (invariant 8). */
export type Commit = <T>(work: (tx: Transaction) => Promise<T>) => Promise<T>;

/** One turn of one job, as the rules see it. */
export interface Turn<Subject> {
  ctx: Context;
  subject: Subject;
  /** Since the job was first queued. */
  ageMs: number;
  commit: Commit;
}

export type NewJob = PgInsertValue<typeof jobs> & { key: string };

type InSql<Subject> = { [Name in keyof Subject]: Subject[Name] | SQLWrapper };

/** A job's key is its kind, any reason, and its subject's ids in the order of their names: `copy:fill:BLOB:VOLUME`. */
function keyParts(task: Task, subject: object): unknown[] {
  const ids = Object.entries(subject)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([, id]) => (id === undefined || typeof id === "boolean" || Array.isArray(id) ? [] : [id]));
  return [...new Set([TASKS[task].kind, task]), ...ids];
}

/** A job's key for a query, whose ids may be that query's columns. */
export function jobKey<T extends Task>(task: T, subject: InSql<Subjects[T]>): SQL {
  const parts = keyParts(task, subject).map((part) => sql`${part}::text`);
  return sql`(${sql.join(parts, sql` || ':' || `)})`;
}

export function newJob<T extends Task>(
  task: T,
  about: Subjects[T],
  { accountId, store }: { accountId: string; store?: string | null },
): NewJob {
  const { kind, priority } = TASKS[task];
  const subject = kind === task ? about : { ...about, reason: task };
  return { key: keyParts(task, about).join(":"), kind, subject, accountId, store, priority };
}

/** So that two callers with the same jobs cannot deadlock. */
function inKeyOrder(wanted: NewJob[]): NewJob[][] {
  const ordered = wanted.toSorted((a, b) => (a.key < b.key ? -1 : 1));
  return inPages(ordered, PAGE_FILES);
}

/** Queues the jobs that are not queued already. Call it in the transaction that causes them. */
export async function enqueue(db: Database, wanted: NewJob[]): Promise<void> {
  for (const page of inKeyOrder(wanted)) await db.insert(jobs).values(page).onConflictDoNothing();
}

/** Queues jobs whose subjects have changed. If one is waiting it is due now, and if it is running it runs once more. */
export async function nudge(db: Database, changed: NewJob | NewJob[]): Promise<void> {
  const dueAt = sql`case when ${jobs.lease} is null then now() else ${jobs.dueAt} end`;
  const priority = sql`least(${jobs.priority}, excluded.priority)`;
  const again = { target: jobs.key, set: { askedAgain: true, waitsFor: null, dueAt, priority } };
  for (const page of inKeyOrder([changed].flat())) await db.insert(jobs).values(page).onConflictDoUpdate(again);
}
