import { index, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Condition, Written } from "../protocol/wire/files.ts";
import type { Commit, Pending } from "../protocol/wire/publishes.ts";
import { accounts } from "./accounts.ts";
import { id, time } from "./columns.ts";
import { fileColumns } from "./models.ts";
import { volumes } from "./volumes.ts";

/** The version that a publish is to make. The model is named, since it exists only once it has a version. */
export interface VersionTarget {
  model: string;
  tag: string;
  /** The tag's version when the publish began. */
  tagWas?: string;
  labels: Record<string, string>;
}

/** Files on their way to a volume: as a version or, with no `target`, as a write of the volume's own files. */
export const publishes = pgTable("publishes", {
  id: id(),
  accountId: uuid()
    .notNull()
    .references(() => accounts.id),
  /** The key that began a write. */
  keyId: text(),
  homeId: uuid()
    .notNull()
    .references(() => volumes.id),
  /** The volume that holds the files, unless the client sends them. */
  sourceId: uuid().references(() => volumes.id),
  target: jsonb().$type<VersionTarget>(),
  /** What a write asks for each of its files. */
  terms: jsonb().$type<({ path: string; contentType?: string } & Condition)[]>().notNull().default([]),
  /** The answer to its commit, kept for a retry. Null while it is open. */
  result: jsonb().$type<Exclude<Commit, Pending> | Written>(),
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
