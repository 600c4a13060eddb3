import { sql } from "drizzle-orm";
import { bigint, index, jsonb, pgTable, text, uniqueIndex } from "drizzle-orm/pg-core";
import { accounts } from "./accounts.ts";
import { idOf, time } from "./columns.ts";

/** Who changed what. An entry names its key and its subject as text, so that it outlives both. */
export const auditLog = pgTable(
  "audit_log",
  {
    id: bigint({ mode: "number" }).primaryKey().generatedAlwaysAsIdentity(),
    accountId: idOf(() => accounts.id),
    /** Not the transaction's start: it may have waited for the account's lock. */
    at: time().notNull().default(sql`clock_timestamp()`),
    /** Both are null for a change that the service made itself. */
    keyId: text(),
    keyName: text(),
    action: text().notNull(),
    subject: text().notNull(),
    details: jsonb().$type<Record<string, unknown>>().notNull(),
    /** Set on an entry that sums up file writes: the key, volume and minute that it stands for. */
    batch: text(),
  },
  (entry) => [
    index("audit_log_in_order").on(entry.accountId, entry.id),
    index("audit_log_by_age").on(entry.at),
    uniqueIndex("audit_log_batches").on(entry.batch).where(sql`batch is not null`),
  ],
);
