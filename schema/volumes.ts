import { pgTable, text, unique, uuid } from "drizzle-orm/pg-core";
import type { Source } from "../protocol/wire/plans.ts";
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
    kind: text().$type<Source["kind"]>().notNull(),
    /** A network volume's region and tier are those of its store. */
    store: text()
      .notNull()
      .references(() => stores.name),
    /** Null for an elastic volume. */
    size: bytes(),
    createdAt: createdAt(),
  },
  (volume) => [unique("volumes_by_name").on(volume.accountId, volume.name)],
);

export type VolumeRow = typeof volumes.$inferSelect;
