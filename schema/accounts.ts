import { pgTable, text } from "drizzle-orm/pg-core";
import { createdAt, id } from "./columns.ts";

export const accounts = pgTable("accounts", {
  id: id(),
  name: text().notNull().unique(),
  createdAt: createdAt(),
});

/** Facts about the installation as a whole. */
export const settings = pgTable("settings", {
  name: text().primaryKey(),
  value: text().notNull(),
});
