import { sql } from "drizzle-orm";
import { index, jsonb, pgTable, text, uniqueIndex, uuid } from "drizzle-orm/pg-core";
import type { VolumeKind } from "../protocol/names.ts";
import type { BucketAddress } from "../protocol/wire/volumes.ts";
import { accounts } from "./accounts.ts";
import { bytes, createdAt, id, sortedText, time } from "./columns.ts";

/** What the processes know together about each store in the configuration. */
export const stores = pgTable("stores", {
  name: text().primaryKey(),
  /** The id in a directory store's marker file, once a process has found the folder. */
  marker: text(),
  /** When any process last reached it. */
  seenAt: time(),
  /** When a runner in the store's own region last reached it. */
  runnerSeenAt: time(),
  /** Why no process reaches it; null while it is healthy. */
  problem: text(),
});

export const volumes = pgTable(
  "volumes",
  {
    id: id(),
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    name: sortedText().notNull(),
    label: text(),
    kind: text().$type<VolumeKind>().notNull(),
    /** A network volume's region and tier are those of its store. An external volume has a bucket instead. */
    store: text().references(() => stores.name),
    bucket: jsonb().$type<BucketAddress>(),
    sealedSecret: text(),
    /** Null for an elastic volume. */
    size: bytes(),
    createdAt: createdAt(),
    deletedAt: time(),
    /** When collection last noted, for `usage`, what it holds. */
    sampledAt: time().notNull().default(sql`'epoch'`),
  },
  (volume) => [
    uniqueIndex("volumes_by_name").on(volume.accountId, volume.name).where(sql`deleted_at is null`),
    index("volumes_to_sample").on(volume.sampledAt).where(sql`deleted_at is null`),
  ],
);

export type VolumeRow = typeof volumes.$inferSelect;
