import { sql } from "drizzle-orm";
import { boolean, index, integer, jsonb, pgTable, primaryKey, text } from "drizzle-orm/pg-core";
import type { S3Checksum } from "../protocol/s3-checksums.ts";
import { blobs } from "./blobs.ts";
import { bytes, idOf, sortedText, time } from "./columns.ts";
import { volumes } from "./volumes.ts";

/** The files of global and network volumes. Paths are rows, so listing and renaming cost the store nothing. */
export const volumeFiles = pgTable(
  "volume_files",
  {
    volumeId: idOf(() => volumes.id),
    /** Ends in a slash for the empty file with which an S3 client marks a folder. */
    path: sortedText().notNull(),
    blobId: idOf(() => blobs.id),
    etag: text().notNull(),
    contentType: text().notNull(),
    metadata: jsonb().$type<Record<string, string>>(),
    /** Checked as the file came through the S3 API, and given back to its readers there. */
    checksum: jsonb().$type<S3Checksum>(),
    modifiedAt: time().notNull().defaultNow(),
  },
  (file) => [
    primaryKey({ name: "volume_files_pk", columns: [file.volumeId, file.path] }),
    index("volume_files_by_blob").on(file.blobId),
  ],
);

export type FileRow = typeof volumeFiles.$inferSelect;

/** How far the readers of one key, program and host have got with a file that can change. See `core/files/ranged-reads.ts`. */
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
