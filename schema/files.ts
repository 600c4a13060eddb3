import { index, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { S3Checksum } from "../protocol/s3-checksums.ts";
import { blobs } from "./blobs.ts";
import { sortedText, time } from "./columns.ts";
import { volumes } from "./volumes.ts";

/** The files of global and network volumes. Paths are rows, so listing and renaming cost the store nothing. */
export const volumeFiles = pgTable(
  "volume_files",
  {
    volumeId: uuid()
      .notNull()
      .references(() => volumes.id),
    /** Ends in a slash for the empty file with which an S3 client marks a folder. */
    path: sortedText().notNull(),
    blobId: uuid()
      .notNull()
      .references(() => blobs.id),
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
