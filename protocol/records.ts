// The records from which the database can be rebuilt. This is a stored format: see docs/reference/formats.md.
// A record holds the state that a change left, not the change, so replaying it twice does no harm.

import { z } from "zod";
import { VOLUME_KINDS } from "./names.ts";
import { Bytes, Digest, FileKind, Time } from "./wire/common.ts";
import { Weights } from "./wire/plans.ts";
import { BucketAddress } from "./wire/volumes.ts";

export const RECORD_FORMAT = 1;
/** Higher, so that a release which knows no such records asks for an upgrade, and does not call them damaged. */
export const STATE_FORMAT = 2;
export const RECORD_FOLDER = "records/";
export const CHANGE_FOLDER = `${RECORD_FOLDER}changes/`;
export const MANIFEST_FOLDER = `${RECORD_FOLDER}manifests/`;

/** Microseconds since the epoch, the installation's id and a random part. So the store lists records in order. */
const RECORD_NAME = /^(\d{16})-([0-9a-f]{12})-[0-9a-f]{8}\.json$/;

export function parseRecordName(name: string): { madeAtMs: number; installation: string } | undefined {
  const [, microseconds, installation] = RECORD_NAME.exec(name) ?? [];
  return installation === undefined ? undefined : { madeAtMs: Number(microseconds) / 1000, installation };
}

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

export const RecordedPublish = z.object({
  id: z.uuid(),
  at: Time,
  key: z.object({ id: z.string(), name: z.string() }).nullable(),
  tag: z.string().nullable(),
  labels: z.record(z.string(), z.string()),
});
export type RecordedPublish = z.infer<typeof RecordedPublish>;

const RecordedTag = z.object({ tag: z.string(), version: z.string().nullable(), movedAt: Time.nullable() });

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
  /** Also for a publish: who made it, and its own labels. Release 0.1 did not record these. */
  publish: RecordedPublish.optional(),
  /** For a rename: the name that earlier records know this model by. */
  renamedFrom: z.string().optional(),
  formerNames: z.array(z.string()).optional(),
});
export type ModelRecord = z.infer<typeof ModelRecord>;

/** A new home copy has taken the place of the one that manifests name. */
export const CopyRecord = z.object({ ...common, kind: z.literal("copy"), digest: Digest, copy: RecordedCopy });
export type CopyRecord = z.infer<typeof CopyRecord>;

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

/**
 * When a thing changed, in microseconds since the epoch. A restored backup may record an old state under a new name,
 * so this decides which state is the last. It is 0 for a thing that is recorded without having changed.
 */
const ChangedAt = z.int();

/** Rows are recorded whole, with the names that they have in schema/. These are the fields that a replay reads. */
const VolumeState = z.looseObject({
  ...RecordedVolume.shape,
  sealedSecret: z.string().nullable(),
  deletedAt: Time.nullable(),
});
const KeyState = z.looseObject({
  id: z.uuid(),
  name: z.string(),
  accessKeyId: z.string(),
  sealedSecret: z.string(),
  endpointId: z.uuid().nullable(),
  grants: z.array(z.looseObject({ volumeId: z.uuid() })),
  expiresAt: Time.nullable(),
  revokedAt: Time.nullable(),
});
/** It has been deleted if it has no secret. */
const WebhookState = z.looseObject({ id: z.uuid(), origin: z.string(), sealedSecret: z.string().nullable() });
const ReleaseState = z.looseObject({
  id: z.string(),
  state: z.enum(["warming", "live", "previous", "retired", "cancelled"]),
  models: z.array(z.looseObject({ model: z.string(), version: z.string(), subdir: z.string() })),
  expiresAt: Time.nullable(),
  /** Some of its files are not pinned. */
  isLazy: z.boolean(),
});
export type ReleaseState = z.infer<typeof ReleaseState>;

const EndpointEntry = z.object({
  changedAt: ChangedAt,
  id: z.uuid(),
  /** Null once it has been deleted, with its worker keys. */
  row: z.looseObject({ name: z.string() }).nullable(),
  volumeIds: z.array(z.uuid()),
  /** The warming, live and previous ones, and any other that has changed. */
  releases: z.array(ReleaseState),
});

/** A file that came through the S3 API has no digest until it has been summed. */
export const FileContent = RecordedFile.omit({ path: true, kind: true }).extend({
  digest: Digest.nullable(),
  arrivalCrc: z.string().nullable(),
});
export type FileContent = z.infer<typeof FileContent>;

const FileEntry = z.object({
  changedAt: ChangedAt,
  volumeId: z.uuid(),
  path: z.string(),
  /** Null once it has been deleted, or renamed. */
  row: z.looseObject({ etag: z.string(), modifiedAt: Time, content: FileContent }).nullable(),
});

/** A batch of an account's volumes, keys, webhooks, endpoints and files, as they are. Its `home` is the account's default one. */
export const StateRecord = z.object({
  ...common,
  format: z.literal(STATE_FORMAT),
  kind: z.literal("state"),
  volumes: z.array(z.object({ changedAt: ChangedAt, row: VolumeState })).default([]),
  keys: z.array(z.object({ changedAt: ChangedAt, row: KeyState })).default([]),
  webhooks: z.array(z.object({ changedAt: ChangedAt, row: WebhookState })).default([]),
  endpoints: z.array(EndpointEntry).default([]),
  files: z.array(FileEntry).default([]),
  /** In the operator's account: a store that `warmstart store forget` has forgotten. */
  forgottenStore: z.string().optional(),
});
export type StateRecord = z.infer<typeof StateRecord>;

export const StoredRecord = z.discriminatedUnion("kind", [ModelRecord, CopyRecord, StateRecord]);
export type StoredRecord = z.infer<typeof StoredRecord>;
