import { z } from "zod";
import { MAX_LIST_LENGTH, MAX_TENSOR_NAMES, PAGE_FILES } from "../limits.ts";
import { VOLUME_KINDS } from "../names.ts";
import { Bytes, Digest, FileKind, Globs, named, Strings, Text, Time, WorkerId } from "./common.ts";

export const TensorRequest = z
  .strictObject({
    variant: Text.min(1).optional().describe("Such as fp16, for model.fp16.safetensors or its shards"),
    subfolder: Text.optional().describe("The folder whose weights to read, such as unet; empty for the top one"),
    patterns: Globs.optional().describe("Globs of names, such as *.q_proj.weight"),
    names: z.array(Text).max(MAX_TENSOR_NAMES).optional(),
    layers: z
      .tuple([z.int().nonnegative(), z.int().positive()])
      .optional()
      .describe("From the first, up to and without the second"),
    rank: z.int().nonnegative().optional(),
    worldSize: z.int().positive().max(65_536).optional(),
    split: z
      .enum(["tensors", "slices"])
      .optional()
      .describe("Whole tensors in runs that are balanced by bytes, or slices along dimension 0"),
  })
  .refine(({ rank = 0, worldSize = 1 }) => rank < worldSize, "the rank must be less than the world's size");
export type TensorRequest = z.infer<typeof TensorRequest>;

export const TensorPlace = z.object({
  name: z.string(),
  dtype: z.string(),
  shape: z.array(z.int()),
  offset: Bytes,
  length: Bytes,
});
export type TensorPlace = z.infer<typeof TensorPlace>;

export const Weights = z.object({
  format: z.enum(["safetensors", "gguf"]),
  tensors: z.int(),
  dtypes: z.record(z.string(), z.number()).describe("The parameters of each"),
  quantisation: z.string().optional().describe("For GGUF"),
});
export type Weights = z.infer<typeof Weights>;

export const ResolveRequest = z.object({
  region: Text.nullish().describe("Where the worker runs. It steers routing, never access"),
  worker: WorkerId.nullish(),
  release: Text.optional().describe("This release and no other; 410 once it is gone"),
  have: Text.optional().describe("The release that the worker holds; answered with `unchanged` if it is still the one"),
  paths: z.array(Text).max(PAGE_FILES).optional(),
  include: Globs.optional(),
  exclude: Globs.optional(),
  chunks: z.boolean().optional().describe("Also give each chunk's SHA-256"),
  folders: z.boolean().optional().describe("Also give the empty folders, as entries of the kind `folder`"),
  forms: z
    .array(z.int())
    .max(MAX_LIST_LENGTH)
    .optional()
    .describe(
      "The formats of the compact form that the client can decode: 1, and 2 for deltas. A plan offers no others",
    ),
  layout: z.literal("hf").optional().describe("Give the paths that the files have in the Hub's cache"),
  tensors: TensorRequest.optional().describe("Only the safetensors files that have these tensors, with where they are"),
  cursor: Text.optional(),
  purpose: z
    .enum(["read", "renew", "list"])
    .optional()
    .describe("`renew` signs again without counting a read. `list` signs nothing, and skips unknown paths"),
});
export type ResolveRequest = z.infer<typeof ResolveRequest>;

export const Source = z.object({
  kind: z.enum(VOLUME_KINDS),
  region: z.string().optional(),
  url: z.string(),
  headers: z.record(z.string(), z.string()).optional(),
  file: z.string().optional().describe("Where this region's workers have the object mounted"),
  object: z.string().optional().describe("Where an external source is, as s3://BUCKET/KEY"),
  copy: z.string().optional().describe("Names the copy in a report of bad blocks"),
});
export type Source = z.infer<typeof Source>;

export const CompactForm = z.object({
  format: z.int(),
  index: z.string().describe("Each block's method (one byte) and coded length (three, big-endian), in base64"),
  source: Source,
});
export type CompactForm = z.infer<typeof CompactForm>;

export const DeltaForm = CompactForm.extend({
  bases: z.array(Digest).describe("The earlier files that it is coded against"),
  map: z
    .array(z.object({ offset: Bytes, length: Bytes, base: z.int().nonnegative(), baseOffset: Bytes }))
    .describe(
      "Which bytes of which base, by its place in `bases`, each stretch of the file is coded against. In order",
    ),
});
export type DeltaForm = z.infer<typeof DeltaForm>;

export const PlanFile = z.object({
  path: z.string(),
  kind: FileKind,
  size: Bytes,
  digest: Digest,
  crc32: z.string().describe("Each 1 MiB block's CRC32, big-endian, concatenated, in base64"),
  sources: z.array(Source).describe("In order of preference"),
  compact: CompactForm.optional().describe("The same content in fewer bytes, on the volume of the first source"),
  delta: DeltaForm.optional().describe("The same content in far fewer bytes, for a client that holds its bases"),
  chunks: z.string().optional().describe("Each 8 MiB chunk's SHA-256, concatenated, in base64, if it has several"),
  inline: z.string().optional().describe("Its content in base64, in place of sources"),
  tensors: z.array(TensorPlace).optional(),
  ranges: z
    .array(z.object({ offset: Bytes, length: Bytes }))
    .optional()
    .describe("The whole blocks that hold those tensors"),
  filling: z.boolean().optional().describe("A replica is on its way to the region, so a later plan may be better"),
  fill: z.string().optional().describe("Names that fill to POST /fills, if it is worth reading behind"),
});
export type PlanFile = z.infer<typeof PlanFile>;

export const MountedVersion = z.object({
  model: z.string(),
  version: z.string(),
  tag: z.string().optional(),
  subdir: z.string(),
  knownAs: z
    .string()
    .optional()
    .describe(
      "In a release: the name that it was deployed by, if it has been renamed since. Plans give that as `model`",
    ),
});
export type MountedVersion = z.infer<typeof MountedVersion>;

export const Plan = named("Plan", {
  release: z.string().describe("The release's id; for a model, the version's"),
  models: z.array(MountedVersion),
  expiresAt: Time,
  unchanged: z.boolean().optional(),
  degraded: z.boolean().optional().describe("The database is away, and this is the last release known to be live"),
  warnings: Strings.optional(),
  files: z.array(PlanFile),
  cursor: z.string().optional().describe("Send it back, with the same selection, for the next files"),
});
export type Plan = z.infer<typeof Plan>;

export const BadBlockReport = z.strictObject({ block: z.int().nonnegative().describe("Its index in the file") });
