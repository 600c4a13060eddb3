import { sql } from "drizzle-orm";
import { type AnyPgColumn, boolean, index, integer, jsonb, pgTable, smallint, text, uuid } from "drizzle-orm/pg-core";
import { accounts } from "./accounts.ts";
import { createdAt, time } from "./columns.ts";

/** The queue. A finished job is deleted. */
export const jobs = pgTable(
  "jobs",
  {
    /** The kind and the subject, so that asking twice makes one job. */
    key: text().primaryKey(),
    kind: text().notNull(),
    subject: jsonb().notNull(),
    /** Its reason if its kind has several, or else its kind. */
    task: text().generatedAlwaysAs(sql`coalesce(subject->>'reason', kind)`),
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    /** The store that a runner must reach to take it. */
    store: text(),
    /** Lower goes first. */
    priority: smallint().notNull(),
    /** When it is next due. While it is leased, this is when the lease ends. */
    dueAt: time().notNull().defaultNow(),
    lease: uuid(),
    /** The job whose end it waits for. Until then no runner sees it, and that job's deletion sets it free. */
    waitsFor: text().references((): AnyPgColumn => jobs.key, { onDelete: "set null" }),
    /** It was asked for again while it ran, so it must look once more before it ends. */
    askedAgain: boolean().notNull().default(false),
    /** Failed steps since the last good one. */
    failures: integer().notNull().default(0),
    problem: text(),
    createdAt: createdAt(),
  },
  (job) => [
    index("jobs_in_order")
      .on(job.accountId, job.task, sql`coalesce(store, '')`, job.priority, job.dueAt)
      .where(sql`waits_for is null`),
    index("jobs_waiting").on(job.waitsFor).where(sql`waits_for is not null`),
    index("jobs_rolling_out").on(job.accountId).where(sql`kind = 'rollout'`),
    index("jobs_leased").on(job.accountId).where(sql`lease is not null`),
  ],
);

/** The messages that are on their way to wake more runners for a backlog, on the edge runtime. */
export const wakeups = pgTable("wakeups", {
  number: smallint().primaryKey(),
  sentAt: time().notNull().defaultNow(),
});
