import { sql } from "drizzle-orm";
import { boolean, index, integer, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Problem } from "../protocol/errors.ts";
import type { Selection } from "../protocol/globs.ts";
import type { S3Checksum, WantedChecksum } from "../protocol/s3-checksums.ts";
import type { Condition, Written } from "../protocol/wire/files.ts";
import type { Commit, Pending } from "../protocol/wire/publishes.ts";
import { accounts } from "./accounts.ts";
import { binary, bytes, createdAt, id, time } from "./columns.ts";
import { fileColumns } from "./models.ts";
import { volumes } from "./volumes.ts";

/** The version that a publish is to make. The model is named, since it exists only once it has a version. */
export interface VersionTarget {
  model: string;
  tag: string;
  /** The tag's version when the publish began. */
  tagWas?: string;
  labels: Record<string, string>;
  force?: boolean;
  /** The version whose files it began with, as `MODEL@VERSION`. */
  base?: string;
}

/** Where an import's files come from. It is erased, with the token, when the import ends. */
export interface HubImport extends Selection {
  repo: string;
  revision: string;
  sealedToken?: string;
  /** Both are set once the files have been listed. */
  commit?: string;
  bytes?: number;
  /** What it has left out so far. */
  credentials?: string[];
  /** What the publisher is told at the end. */
  warnings?: string[];
  /** Its files have been looked at for private keys and for damage. */
  isInspected: boolean;
}

/** The one file of a write whose bytes pass through the service. */
export interface Streamed {
  path: string;
  contentType: string;
  metadata?: Record<string, string>;
  /** In the store or the bucket, if it comes in parts. */
  upload?: { key: string; uploadId: string };
  wanted?: WantedChecksum;
}

/** Files on their way to a volume: as a version or, with no `target`, as a write of the volume's own files. */
export const publishes = pgTable(
  "publishes",
  {
    id: id(),
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    /** The id of the key that began it. */
    keyId: text(),
    homeId: uuid()
      .notNull()
      .references(() => volumes.id),
    /** The volume that holds the files, unless the client sends them. */
    sourceId: uuid().references(() => volumes.id),
    target: jsonb().$type<VersionTarget>(),
    hub: jsonb().$type<HubImport>(),
    streamed: jsonb().$type<Streamed>(),
    /** What a write asks for each of its files. */
    terms: jsonb().$type<({ path: string; contentType?: string } & Condition)[]>().notNull().default([]),
    /** How many its manifest has so far. */
    files: integer().notNull().default(0),
    /** The answer to its commit, kept for a retry. Null while it is open. */
    result: jsonb().$type<Exclude<Commit, Pending> | Written | ({ state: "failed" } & Problem)>(),
    createdAt: createdAt(),
    touchedAt: time().notNull().defaultNow(),
  },
  (publish) => [
    index("publishes_open").on(publish.homeId).where(sql`result is null`),
    index("publishes_by_age").on(publish.touchedAt),
  ],
);

/** An open publish's manifest. Its rows keep those blobs from being collected. */
export const publishFiles = pgTable(
  "publish_files",
  {
    publishId: uuid()
      .notNull()
      .references(() => publishes.id, { onDelete: "cascade" }),
    ...fileColumns(),
    /** It comes from the base, and a file of the publish's own may replace it. */
    isInherited: boolean().notNull().default(false),
  },
  (file) => [
    primaryKey({ name: "publish_files_pk", columns: [file.publishId, file.path] }),
    index("publish_files_by_blob").on(file.blobId),
  ],
);

export type PublishRow = typeof publishes.$inferSelect;

/** The parts of a streamed file. */
export const uploadParts = pgTable(
  "upload_parts",
  {
    publishId: uuid()
      .notNull()
      .references(() => publishes.id, { onDelete: "cascade" }),
    number: integer().notNull(),
    size: bytes().notNull(),
    md5: text().notNull(),
    /** The one that the client sent, if it did. */
    checksum: jsonb().$type<S3Checksum>(),
    /** Of the bytes as they reached the service. */
    crc32: binary().notNull(),
    /** The same for each run of it: see core/blobs/arrival.ts. Null for a part that release 0.1 took. */
    arrivalSums: binary(),
    storeEtag: text().notNull(),
    createdAt: createdAt(),
  },
  (part) => [primaryKey({ name: "upload_parts_pk", columns: [part.publishId, part.number] })],
);

export type PartRow = typeof uploadParts.$inferSelect;
