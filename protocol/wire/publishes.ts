import { z } from "zod";
import { MAX_FILE_BYTES, MAX_SMALL_BLOB_BYTES, UPLOAD_BATCH_BLOBS } from "../limits.ts";
import { HUB_REPO } from "../places.ts";
import { Bytes, Digest, FileKind, filesOf, Globs, Labels, Strings, Text } from "./common.ts";
import { Rollout } from "./endpoints.ts";

const HubSource = z.strictObject({
  repo: z.string().regex(HUB_REPO, "must be ORG/REPO"),
  revision: Text.regex(/[^.]/).default("main"),
  token: z
    .string()
    .regex(/^[!-~]{1,512}$/)
    .optional()
    .describe("For a gated or private repo. It is kept, sealed, only while the import runs"),
  include: Globs.optional(),
  exclude: Globs.optional(),
  force: z.boolean().optional().describe("As the publish's own. Either also lets through files that look damaged"),
});

export const PublishRequest = z.strictObject({
  model: Text,
  tag: Text.optional(),
  volume: Text.optional().describe("The model's home, at its first publish"),
  source: Text.optional().describe("The volume that holds the files. It is then the default home"),
  hub: HubSource.optional().describe("Has a job import the files from the Hub, and make the version"),
  from: Text.optional().describe(
    "NAME, NAME:TAG or NAME@VERSION: begin with its files, and add to them or replace them",
  ),
  labels: Labels.optional(),
  force: z.boolean().optional().describe("Move a followed tag even to a version that drops all its weights"),
});
export type PublishRequest = z.infer<typeof PublishRequest>;

export const OpenPublish = z.object({
  id: z.uuid(),
  from: z.string().optional().describe("What `from` named, as NAME@VERSION"),
  hasBases: z.boolean().optional().describe("There is an earlier version, whose tensors need not be sent again"),
});
export type OpenPublish = z.infer<typeof OpenPublish>;

export const ManifestFile = z.strictObject({
  path: z.string(),
  kind: FileKind.optional(),
  size: Bytes.max(MAX_FILE_BYTES),
  digest: Digest,
  chunks: z.string().describe("Each 8 MiB chunk's SHA-256, concatenated, in base64"),
  sha256: Digest.optional().describe("Of the whole file: a label for people, which nothing relies on"),
});
export type ManifestFile = z.infer<typeof ManifestFile>;

export const ManifestPage = z.strictObject({ files: filesOf(ManifestFile) });

export const HeldFile = z.strictObject({
  path: z.string(),
  from: Text.describe("Its path on the source volume"),
  size: Bytes.max(MAX_FILE_BYTES),
  etag: Text.regex(/^[!#-~]+$/).describe("As it was listed"),
});
export type HeldFile = z.infer<typeof HeldFile>;

export const SnapshotPage = z.strictObject({ files: filesOf(HeldFile) });

export const Missing = z.object({ missing: z.array(Digest).describe("The blobs that the home volume lacks") });
export type Missing = z.infer<typeof Missing>;

export const UploadBatch = z.strictObject({ digests: z.array(Digest).min(1).max(UPLOAD_BATCH_BLOBS) });

export const SmallBlob = z.strictObject({
  digest: Digest,
  content: z
    .string()
    .max(4 * Math.ceil(MAX_SMALL_BLOB_BYTES / 3))
    .describe("Its bytes, in base64"),
});
export type SmallBlob = z.infer<typeof SmallBlob>;

export const SmallBlobs = z.strictObject({ blobs: z.array(SmallBlob).min(1).max(UPLOAD_BATCH_BLOBS) });

export const Declined = z.object({
  declined: z
    .array(Digest)
    .describe("Upload these in parts: the content was not the digest's, the store failed, or an upload has begun"),
});
export type Declined = z.infer<typeof Declined>;

export const Upload = z.object({
  digest: Digest,
  parts: z
    .array(z.object({ offset: Bytes, length: Bytes, url: z.string() }))
    .describe("PUT each range to its URL, then ask again"),
});
export type Upload = z.infer<typeof Upload>;

export const Uploads = z.object({ uploads: z.array(Upload).describe("A blob that needs nothing more is left out") });
export type Uploads = z.infer<typeof Uploads>;

export const CommitRequest = z.strictObject({
  version: z
    .string()
    .optional()
    .describe("The id that the publisher worked out, if it could. It proves that the manifest is whole"),
});

export const Pending = z.object({
  state: z.literal("pending"),
  bytesUnchecked: Bytes,
  missing: z.array(Digest).describe("Blobs to upload, for the first time or again"),
  problem: z.string().optional().describe("Why checking keeps failing"),
});
export type Pending = z.infer<typeof Pending>;

export const Commit = z.discriminatedUnion("state", [
  Pending,
  z.object({
    state: z.literal("published"),
    model: z.string(),
    tag: z.string(),
    version: z.string(),
    files: z.int(),
    bytes: Bytes,
    rollouts: z.array(Rollout),
    bytesImported: Bytes.optional().describe("What an import had to download"),
    credentials: Strings.optional().describe("The files and folders of credentials that an import left out"),
    warnings: Strings.optional().describe("The clutter that an import left out, and its globs that match no file"),
  }),
]);
export type Commit = z.infer<typeof Commit>;
