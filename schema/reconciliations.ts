import { boolean, integer, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Finding } from "../protocol/wire/upkeep.ts";
import { bytes, createdAt } from "./columns.ts";

/** How far a reconciliation has got: through the store's keys, and then through the copies' rows. */
export type ReconciliationCursor =
  { at: "objects"; after?: string } | { at: "copies"; copyId?: string; chunk?: number } | { at: "end" };

/** One store's part of one `warmstart check`. */
export const reconciliations = pgTable(
  "reconciliations",
  {
    checkId: uuid().notNull(),
    store: text().notNull(),
    isDeep: boolean().notNull(),
    cursor: jsonb().$type<ReconciliationCursor>().notNull(),
    findings: jsonb().$type<Finding[]>().notNull().default([]),
    objects: integer().notNull().default(0),
    copies: integer().notNull().default(0),
    bytesRead: bytes().notNull().default(0),
    createdAt: createdAt(),
  },
  (reconciliation) => [
    primaryKey({ name: "reconciliations_pk", columns: [reconciliation.checkId, reconciliation.store] }),
  ],
);

export type ReconciliationRow = typeof reconciliations.$inferSelect;
