import { date, doublePrecision, index, integer, jsonb, pgTable, primaryKey, text } from "drizzle-orm/pg-core";
import type { Span } from "../protocol/wire/monitoring.ts";
import { blobs } from "./blobs.ts";
import { bytes, idOf, partOf, time } from "./columns.ts";
import { endpoints, releases } from "./endpoints.ts";
import { volumes } from "./volumes.ts";

/** How much and how lately a blob was wanted on a volume. It outlives the replica, so a file that returns is known. */
export const reads = pgTable(
  "reads",
  {
    volumeId: partOf(() => volumes.id),
    blobId: partOf(() => blobs.id),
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

/** Workers' reports of their pulls, summed. Every report is in one row of each span. */
export const coldStarts = pgTable(
  "cold_starts",
  {
    endpointId: partOf(() => endpoints.id),
    /** Followers' updates have spans of their own, so that no sum of cold starts includes them. */
    span: text().$type<Span | `${Span} of updates`>().notNull(),
    /** Of the span's step. */
    start: time().notNull(),
    /** Empty for every region that the configuration lacks. */
    region: text().notNull(),
    releaseId: text().notNull(),
    count: count(),
    failures: count(),
    slowestSeconds: doublePrecision().notNull(),
    /** Counts by bucket: see server/core/memory/cold-start-sums.ts. */
    durations: jsonb().$type<Record<string, number>>().notNull(),
    /** Floats, so that no reports can overflow a row and fail the statement that holds everyone's. */
    diskBytes: doublePrecision().notNull(),
    networkBytes: doublePrecision().notNull(),
    globalBytes: doublePrecision().notNull(),
    externalBytes: doublePrecision().notNull(),
    /** The bytes that were fetched, less those on the wire. As a difference, it is right for a writer that knows of neither. */
    savedBytes: doublePrecision().notNull().default(0),
    /** When the span no longer reaches back to it. */
    expiresAt: time().notNull(),
  },
  (row) => [
    primaryKey({ name: "cold_starts_pk", columns: [row.endpointId, row.span, row.start, row.region, row.releaseId] }),
    index("cold_starts_expiring").on(row.expiresAt),
  ],
);

/** What each volume held and did, by the day in UTC. */
export const usage = pgTable(
  "usage",
  {
    volumeId: idOf(() => volumes.id),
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

/** The part of a row in `usage` that was planned for one endpoint's workers. It is named, so that it outlives the endpoint. */
export const endpointUsage = pgTable(
  "endpoint_usage",
  {
    volumeId: idOf(() => volumes.id),
    day: date().notNull(),
    endpoint: text().notNull(),
    reads: count(),
    plannedBytes: count(),
  },
  (use) => [primaryKey({ name: "endpoint_usage_pk", columns: [use.volumeId, use.day, use.endpoint] })],
);
