import { date, doublePrecision, index, integer, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import { blobs } from "./blobs.ts";
import { bytes, time } from "./columns.ts";
import { releases } from "./endpoints.ts";
import { volumes } from "./volumes.ts";

/** How much and how lately a blob was wanted on a volume. It outlives the replica, so a file that returns is known. */
export const reads = pgTable(
  "reads",
  {
    volumeId: uuid()
      .notNull()
      .references(() => volumes.id, { onDelete: "cascade" }),
    blobId: uuid()
      .notNull()
      .references(() => blobs.id, { onDelete: "cascade" }),
    heat: doublePrecision().notNull(),
  },
  (read) => [
    primaryKey({ name: "reads_pk", columns: [read.blobId, read.volumeId] }),
    index("reads_by_heat").on(read.heat),
  ],
);

/** Workers' resolves of each release, by the minute. */
export const pulls = pgTable(
  "pulls",
  {
    releaseId: text()
      .notNull()
      .references(() => releases.id, { onDelete: "cascade" }),
    minute: time().notNull(),
    count: integer().notNull(),
  },
  (pull) => [
    primaryKey({ name: "pulls_pk", columns: [pull.releaseId, pull.minute] }),
    index("pulls_by_minute").on(pull.minute),
  ],
);

const count = () => bytes().notNull().default(0);

/** What each volume held and did, by the day in UTC. */
export const usage = pgTable(
  "usage",
  {
    volumeId: uuid()
      .notNull()
      .references(() => volumes.id),
    day: date().notNull(),
    storedBytes: count(),
    sampledAt: time(),
    reads: count(),
    writes: count(),
    plannedBytes: count(),
    hitBytes: count(),
    missBytes: count(),
  },
  (use) => [primaryKey({ name: "usage_pk", columns: [use.volumeId, use.day] })],
);
