// What the global store keeps so that models outlive the database. This is a stored format: see docs/formats.md.
// A record holds the state that a change left, not the change, so replaying it twice does no harm.

import { z } from "zod";
import { VOLUME_KINDS } from "./names.ts";
import { Bytes, Digest, FileKind, Time } from "./wire/common.ts";
import { Weights } from "./wire/tensors.ts";
import { BucketAddress } from "./wire/volumes.ts";

export const RECORD_FORMAT = 1;
export const RECORD_FOLDER = "records/";
export const CHANGE_FOLDER = `${RECORD_FOLDER}changes/`;
export const MANIFEST_FOLDER = `${RECORD_FOLDER}manifests/`;

/** Microseconds since the epoch, the installation's id and a random part. So the store lists records in order. */
const RECORD_NAME = /^(\d{16})-([0-9a-f]{12})-[0-9a-f]{8}\.json$/;

export function parseRecordName(name: string): { madeAtMs: number; installation: string } | undefined {
  const [, microseconds, installation] = RECORD_NAME.exec(name) ?? [];
  return installation === undefined ? undefined : { madeAtMs: Number(microseconds) / 1000, installation };
}

/** With no secret, since a record can never be sealed again. */
export const RecordedVolume = z.object({
  id: z.uuid(),
  name: z.string(),
  kind: z.enum(VOLUME_KINDS),
  store: z.string().nullable(),
  size: Bytes.nullable(),
  bucket: BucketAddress.nullable(),
});
export type RecordedVolume = z.infer<typeof RecordedVolume>;

export const RecordedCopy = z.object({
  id: z.uuid(),
  object: z.object({ path: z.string(), etag: z.string(), versionId: z.string().optional() }).nullable(),
});
export type RecordedCopy = z.infer<typeof RecordedCopy>;

export const RecordedVersion = z.object({
  version: z.string().regex(/^[0-9a-f]{40}$/),
  labels: z.record(z.string(), z.string()),
  createdAt: Time,
  deleteAt: Time.nullable(),
  deletedTags: z.array(z.string()),
});
export type RecordedVersion = z.infer<typeof RecordedVersion>;

export const RecordedTag = z.object({ tag: z.string(), version: z.string().nullable(), movedAt: Time.nullable() });
export type RecordedTag = z.infer<typeof RecordedTag>;

const common = { format: z.literal(RECORD_FORMAT), account: z.string(), home: RecordedVolume };

/** A model's settings, with those of its versions and tags that one change touched. */
export const ModelRecord = z.object({
  ...common,
  kind: z.literal("model"),
  model: z.string(),
  retention: z.object({ keep: z.int(), tags: z.array(z.string()).optional() }).nullable(),
  isProtected: z.boolean(),
  versions: z.array(RecordedVersion),
  tags: z.array(RecordedTag),
  /** For a publish: the SHA-256 of each page of the version's manifest, which also names the page. */
  manifest: z.object({ version: z.string(), pages: z.array(Digest) }).optional(),
});
export type ModelRecord = z.infer<typeof ModelRecord>;

/** A new home copy has taken the place of the one that manifests name. */
export const CopyRecord = z.object({ ...common, kind: z.literal("copy"), digest: Digest, copy: RecordedCopy });
export type CopyRecord = z.infer<typeof CopyRecord>;

export const StoredRecord = z.discriminatedUnion("kind", [ModelRecord, CopyRecord]);
export type StoredRecord = z.infer<typeof StoredRecord>;

export const RecordedFile = z.object({
  path: z.string(),
  kind: FileKind,
  size: Bytes,
  digest: Digest,
  sha256: z.string().nullable(),
  /** Both in base64. */
  chunkSums: z.string(),
  blockSums: z.string(),
  copies: z.array(RecordedCopy),
  weights: z.object({ summary: Weights, tensors: z.string().nullable() }).nullable(),
});
export type RecordedFile = z.infer<typeof RecordedFile>;

export const RecordedPage = z.object({ format: z.literal(RECORD_FORMAT), files: z.array(RecordedFile) });
export type RecordedPage = z.infer<typeof RecordedPage>;
