import { z } from "zod";
import { MAX_PARTS } from "../checksums.ts";
import { MAX_FILE_BYTES, MAX_URL_LIFETIME_MS } from "../limits.ts";
import { VOLUME_KINDS } from "../names.ts";
import { Bytes, Digest, filesOf, named, SearchQuery, Strings, Text, Time } from "./common.ts";
import { Source } from "./plans.ts";
import { HeldFile, ManifestFile, Missing, Pending, Upload } from "./publishes.ts";

export const VolumeFile = named("VolumeFile", {
  kind: z.literal("file"),
  path: z.string(),
  size: Bytes,
  etag: z.string().describe("Changes when the content does"),
  digest: Digest.optional().describe("Left out until the service has summed the file, and in users' buckets"),
  contentType: z.string(),
  metadata: z.record(z.string(), z.string()).optional(),
  modifiedAt: Time,
});
export type VolumeFile = z.infer<typeof VolumeFile>;

/** A folder's path ends in a slash. A recursive list has one only for an empty object that marks it. */
export const Entry = z.discriminatedUnion("kind", [
  VolumeFile,
  z.object({ kind: z.literal("folder"), path: z.string() }),
]);
export type Entry = z.infer<typeof Entry>;

export const ListQuery = SearchQuery.extend({
  folder: Text.default("").describe("The top, if left out"),
  recursive: z.stringbool().optional(),
});
export type ListQuery = z.infer<typeof ListQuery>;

export const PathInfo = z.object({
  volumeId: z.uuid(),
  volumeKind: z.enum(VOLUME_KINDS),
  address: z
    .string()
    .describe("The same for two paths only if they are one place, whichever volume they were reached by"),
  file: VolumeFile.optional(),
  isFolder: z.boolean(),
});
export type PathInfo = z.infer<typeof PathInfo>;

export const Condition = z.strictObject({
  ifAbsent: z.boolean().optional().describe("Only if there is no file at the path"),
  ifEtag: Text.optional().describe("Only if the file at the path has this etag"),
});
export type Condition = z.infer<typeof Condition>;

const ContentType = z.string().regex(/^[ -~]{1,255}$/, "must be printable ASCII");
const Options = { ...Condition.shape, contentType: ContentType.optional().describe("Else it follows from the name") };

export const WriteRequest = z.union([
  z.strictObject({ files: filesOf(ManifestFile.extend(Options)) }),
  z.strictObject({
    source: Text.describe("The volume that holds the files. No bytes pass through the client"),
    files: filesOf(HeldFile.extend(Options)),
  }),
]);
export type WriteRequest = z.infer<typeof WriteRequest>;

export const OpenWrite = z.object({ id: z.uuid(), ...Missing.shape });
export type OpenWrite = z.infer<typeof OpenWrite>;

export const Written = z.object({
  state: z.literal("written"),
  unchanged: Strings.describe("The paths that had this content already"),
  etag: z.string().optional().describe("Of a file whose bytes passed through the service"),
});
export type Written = z.infer<typeof Written>;

export const WriteCommit = z.discriminatedUnion("state", [Pending, Written]);
export type WriteCommit = z.infer<typeof WriteCommit>;

export const BucketUploadRequest = z.strictObject({
  path: Text,
  size: Bytes.max(MAX_FILE_BYTES),
  digest: Digest.describe("Kept in the object's metadata, so that an unchanged file is not sent again"),
  uploadId: Text.optional().describe("From the last answer"),
  ...Options,
});
export type BucketUploadRequest = z.infer<typeof BucketUploadRequest>;

export const BucketUpload = z.object({
  state: z.enum(["sending", "written", "unchanged"]),
  uploadId: z.string().optional(),
  parts: Upload.shape.parts,
});
export type BucketUpload = z.infer<typeof BucketUpload>;

export const StreamRequest = z.strictObject({ path: Text, size: Bytes.max(MAX_FILE_BYTES), ...Condition.shape });
export type StreamRequest = z.infer<typeof StreamRequest>;

export const OpenStream = z.object({ id: z.uuid(), partBytes: Bytes.describe("The size of each part but the last") });
export type OpenStream = z.infer<typeof OpenStream>;

export const StreamQuery = z.object({ id: z.uuid(), path: Text });
export const StreamPartQuery = StreamQuery.extend({
  part: z.coerce.number().int().min(1).max(MAX_PARTS),
  crc32: Text.regex(/^[0-9a-f]{8}$/, "must be 8 lower-case hex digits")
    .optional()
    .describe(
      "The part's CRC32, as zlib's, in hex. A part that arrives with another is refused, and can be sent again",
    ),
});

export const StreamCommit = StreamRequest.extend({ id: z.uuid() });
export type StreamCommit = z.infer<typeof StreamCommit>;

export const ReadRequest = z.strictObject({ paths: filesOf(Text) });

export const SignedFile = VolumeFile.extend({
  crc32: z
    .string()
    .optional()
    .describe(
      "As in a plan. Left out in users' buckets, and where the source is the service, which checks what it sends",
    ),
  sources: z.array(Source),
});
export type SignedFile = z.infer<typeof SignedFile>;

export const SignedFiles = z.object({ files: z.array(SignedFile) });

export const RenameRequest = z.strictObject({ from: Text, to: Text, ...Condition.shape });
export type RenameRequest = z.infer<typeof RenameRequest>;

export const DeleteRequest = z.strictObject({
  files: filesOf(z.strictObject({ path: Text, ifEtag: Condition.shape.ifEtag })),
});
export type DeleteRequest = z.infer<typeof DeleteRequest>;

export const ChangeCheck = z.union([
  z.strictObject({
    files: filesOf(
      z.strictObject({ path: Text, digest: Digest.optional().describe("Of what is to be written there") }),
    ),
  }),
  z.strictObject({ folder: Text.describe("All that is in it is to be deleted") }),
]);
export type ChangeCheck = z.infer<typeof ChangeCheck>;

export const FileCount = z.object({ files: z.int(), bytes: Bytes });
export type FileCount = z.infer<typeof FileCount>;

export const LinkRequest = z.strictObject({
  path: Text,
  expiresInMs: z.int().min(1000).max(MAX_URL_LIFETIME_MS).optional().describe("Else the policy's url_lifetime"),
});
export type LinkRequest = z.infer<typeof LinkRequest>;

export const Link = z.object({ url: z.string(), expiresAt: Time, contentType: z.string() });
export type Link = z.infer<typeof Link>;
