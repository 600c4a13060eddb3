import { sql } from "drizzle-orm";
import { boolean, index, integer, pgTable, primaryKey, text } from "drizzle-orm/pg-core";
import { bytes, sortedText, time } from "./columns.ts";

/** How far the readers of one key, program and host have got with a file that can change. See `core/ranged-reads/`. */
export const rangedReads = pgTable(
  "ranged_reads",
  {
    keyId: text().notNull(),
    program: text().notNull(),
    host: text().notNull(),
    /** `BUCKET/KEY`, or for a listing `BUCKET/PREFIX`. */
    path: sortedText().notNull(),
    /** Of the content that they are being given. Empty for a listing. */
    etag: text().notNull(),
    /** The file's size for each read from its first byte, less all the bytes that were asked for. */
    bytesLeft: bytes().notNull().default(0),
    /** Replies that have begun and not reached their end. The client of one that broke will ask again. */
    openReplies: integer().notNull().default(0),
    /** A new reader waits for these ones to stop. */
    isOutdated: boolean().notNull().default(false),
    /** When a read of earlier content was left unfinished, and that moment by the clients' own clock. */
    abandonedAt: time(),
    abandonedByClient: time(),
    startedAt: time().notNull().defaultNow(),
    activeAt: time().notNull().defaultNow(),
  },
  (read) => [
    primaryKey({ name: "ranged_reads_pk", columns: [read.keyId, read.program, read.host, read.path] }),
    index("ranged_reads_by_activity").on(read.activeAt),
    index("ranged_reads_by_path").on(read.keyId, read.path),
    index("ranged_reads_listings").on(read.keyId, read.program, read.host).where(sql`etag = ''`),
  ],
);
