import { sql } from "drizzle-orm";
import { bigint, boolean, index, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { StoredRecord } from "../protocol/records.ts";
import { accounts } from "./accounts.ts";
import { createdAt, idOf, sortedText, time } from "./columns.ts";
import { stores } from "./volumes.ts";

/** The write-once records in the global store. A row commits with its change, and stays to name the object. */
export const records = pgTable(
  "records",
  {
    name: sortedText().primaryKey(),
    accountId: idOf(() => accounts.id),
    /** What the store is to hold. Null once it does. */
    body: jsonb().$type<StoredRecord>(),
    /** The manifest that has to be written first, and the last path of its pages so far. */
    manifest: jsonb().$type<{ versionId: string; after: string }>(),
    createdAt: createdAt(),
  },
  (record) => [index("records_unwritten").on(record.accountId, record.name).where(sql`body is not null`)],
);

export type RecordRow = typeof records.$inferSelect;

/**
 * `listing` stands for all of a volume's files after a path: those that were stored before files had records.
 * Two kinds are for the standby alone: `standby` names a key, an endpoint or a version, and `copy` a blob whose copies have changed.
 */
export type UnrecordedKind = "volume" | "key" | "webhook" | "endpoint" | "file" | "listing" | "standby" | "copy";

/** What has changed, and is in no record yet. Triggers add these rows, so that no writer can forget to. */
export const unrecorded = pgTable(
  "unrecorded",
  {
    id: bigint({ mode: "number" }).primaryKey().generatedAlwaysAsIdentity(),
    accountId: uuid().notNull(),
    kind: text().$type<UnrecordedKind>().notNull(),
    /** The volume, the key or the endpoint. */
    ownerId: uuid().notNull(),
    /** A file's path, or the id of a release. */
    part: sortedText().notNull().default(""),
    isRemoval: boolean().notNull().default(false),
    /** See `ChangedAt` in protocol/records.ts. */
    changedAt: bigint({ mode: "number" }).notNull().default(0),
    createdAt: createdAt(),
  },
  (change) => [index("unrecorded_in_order").on(change.accountId, change.kind, change.createdAt, change.isRemoval)],
);

/** Objects that a recovery found, and that no record or row explains. They stay until the operator says otherwise. */
export const strays = pgTable(
  "strays",
  {
    store: text()
      .notNull()
      .references(() => stores.name),
    key: text().notNull(),
    deleteAt: time(),
    createdAt: createdAt(),
  },
  (stray) => [
    primaryKey({ name: "strays_pk", columns: [stray.store, stray.key] }),
    index("strays_to_delete").on(stray.store, stray.deleteAt).where(sql`delete_at is not null`),
  ],
);
