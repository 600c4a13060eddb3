import { boolean, integer, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Finding } from "../protocol/wire/upkeep.ts";
import { bytes, createdAt } from "./columns.ts";

/** How far a stocktake has got: through the store's keys, and then through the copies' rows. */
export type StocktakeCursor =
  { at: "objects"; after?: string } | { at: "copies"; copyId?: string; chunk?: number } | { at: "end" };

/** One store's part of one `warmstart check`. */
export const stocktakes = pgTable(
  "stocktakes",
  {
    checkId: uuid().notNull(),
    store: text().notNull(),
    isDeep: boolean().notNull(),
    cursor: jsonb().$type<StocktakeCursor>().notNull(),
    findings: jsonb().$type<Finding[]>().notNull().default([]),
    objects: integer().notNull().default(0),
    copies: integer().notNull().default(0),
    bytesRead: bytes().notNull().default(0),
    createdAt: createdAt(),
  },
  (stocktake) => [primaryKey({ name: "stocktakes_pk", columns: [stocktake.checkId, stocktake.store] })],
);

export type StocktakeRow = typeof stocktakes.$inferSelect;
