import { sql } from "drizzle-orm";
import { boolean, index, integer, jsonb, pgTable, primaryKey, text, uuid } from "drizzle-orm/pg-core";
import type { Problem } from "../protocol/errors.ts";
import type { Selection } from "../protocol/globs.ts";
import type { S3Checksum, WantedChecksum } from "../protocol/s3-checksums.ts";
import type { Condition, Written } from "../protocol/wire/files.ts";
import type { Commit, Pending } from "../protocol/wire/publishes.ts";
import { accounts } from "./accounts.ts";
import { binary, bytes, createdAt, id, idOf, partOf, time } from "./columns.ts";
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
  /** The version whose tensors it may take: the model's last, or for a new model the base. */
  previousId?: string;
}

/** Where an import's files come from. It is erased, with the token, when the import ends. */
export interface HubImport extends Selection {
  repo: string;
  revision: string;
  sealedToken?: string;
  /** Both are set once the files have been listed. */
  commit?: string;
  bytes?: number;
  /** The credentials that it has left out so far. */
  credentials?: string[];
  /** What the publisher is told at the end. */
  warnings?: string[];
  /** Its files have been looked at for private keys and for damage. */
  isInspected: boolean;
}

/** The one file of a `stream`. */
export interface Streamed {
  path: string;
  contentType: string;
  metadata?: Record<string, string>;
  /** The multipart upload in the store or the bucket, if the file comes in parts. */
  upload?: { key: string; uploadId: string };
  wanted?: WantedChecksum;
}

/** For each kind of upload, where its bytes come from and what its commit makes. */
export const UPLOAD_KINDS = {
  publish: { from: "client", makes: "version" },
  snapshot: { from: "volume", makes: "version" },
  import: { from: "hub", makes: "version" },
  write: { from: "client", makes: "files" },
  copy: { from: "volume", makes: "files" },
  stream: { from: "request", makes: "files" },
  cache: { from: "client", makes: "compile cache" },
} as const;

export type UploadKind = keyof typeof UPLOAD_KINDS;

/** Files on their way to a volume. Every way in has a row here, so references, expiry and room are handled once. */
export const uploads = pgTable(
  "uploads",
  {
    id: id(),
    kind: text().$type<UploadKind>().notNull(),
    accountId: idOf(() => accounts.id),
    /** The id of the key that began it. */
    keyId: text(),
    homeId: idOf(() => volumes.id),
    /** Of a `snapshot` or a `copy`: the volume that holds the files. */
    sourceId: uuid().references(() => volumes.id),
    /** Of the kinds that make a version. */
    target: jsonb().$type<VersionTarget>(),
    /** Of an `import`, while it is open. */
    hub: jsonb().$type<HubImport>(),
    /** Of a `stream`. */
    streamed: jsonb().$type<Streamed>(),
    /** Of a `write` or a `copy`: what it asks for each of its files. */
    terms: jsonb().$type<({ path: string; contentType?: string } & Condition)[]>().notNull().default([]),
    /** How many files its manifest has so far. */
    files: integer().notNull().default(0),
    /** The answer to its commit, kept for a retry. Null while it is open. */
    result: jsonb().$type<Exclude<Commit, Pending> | Written | ({ state: "failed" } & Problem)>(),
    createdAt: createdAt(),
    touchedAt: time().notNull().defaultNow(),
  },
  (upload) => [
    index("uploads_open").on(upload.homeId).where(sql`result is null`),
    index("uploads_by_age").on(upload.touchedAt),
  ],
);

/** An open upload's manifest. Its rows keep those blobs from being collected. */
export const uploadFiles = pgTable(
  "upload_files",
  {
    uploadId: partOf(() => uploads.id),
    ...fileColumns(),
    /** It comes from the base, and a file of the publish's own may replace it. */
    isInherited: boolean().notNull().default(false),
  },
  (file) => [
    primaryKey({ name: "upload_files_pk", columns: [file.uploadId, file.path] }),
    index("upload_files_by_blob").on(file.blobId),
  ],
);

export type UploadRow = typeof uploads.$inferSelect;

/** The parts of a streamed file. */
export const uploadParts = pgTable(
  "upload_parts",
  {
    uploadId: partOf(() => uploads.id),
    number: integer().notNull(),
    size: bytes().notNull(),
    md5: text().notNull(),
    /** The one that the client sent, if it did. */
    checksum: jsonb().$type<S3Checksum>(),
    /** Of the bytes as they reached the service. */
    crc32: binary().notNull(),
    /** The same for each run of it: see core/blobs/sums.ts. Null for a part that release 0.1 took. */
    arrivalSums: binary(),
    storeEtag: text().notNull(),
    createdAt: createdAt(),
  },
  (part) => [primaryKey({ name: "upload_parts_pk", columns: [part.uploadId, part.number] })],
);

export type PartRow = typeof uploadParts.$inferSelect;
