import { index, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Commit } from "../protocol/wire/publishes.ts";
import { accounts } from "./accounts.ts";
import { id, time } from "./columns.ts";
import { fileColumns } from "./models.ts";
import { volumes } from "./volumes.ts";

export const publishes = pgTable("publishes", {
  id: id(),
  accountId: uuid()
    .notNull()
    .references(() => accounts.id),
  /** By name, since a model exists only once it has a version. */
  model: text().notNull(),
  homeId: uuid()
    .notNull()
    .references(() => volumes.id),
  tag: text().notNull(),
  /** The tag's version when the publish began. */
  tagWas: text(),
  labels: jsonb().$type<Record<string, string>>().notNull(),
  /** The answer to its commit, kept for a retry. Null while it is open. */
  result: jsonb().$type<Commit>(),
  touchedAt: time().notNull().defaultNow(),
});

/** An open publish's manifest. Its rows keep those blobs from being collected. */
export const publishFiles = pgTable(
  "publish_files",
  {
    publishId: uuid()
      .notNull()
      .references(() => publishes.id, { onDelete: "cascade" }),
    ...fileColumns(),
  },
  (file) => [
    primaryKey({ name: "publish_files_pk", columns: [file.publishId, file.path] }),
    index("publish_files_by_blob").on(file.blobId),
  ],
);

export type PublishRow = typeof publishes.$inferSelect;
