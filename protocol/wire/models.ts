import { z } from "zod";
import { Bytes, Digest, FileKind, Globs, Labels, Strings, Text, Time } from "./common.ts";
import { Rollout } from "./endpoints.ts";
import { Weights } from "./plans.ts";

export const Retention = z.strictObject({
  keep: z.int().min(1).describe("How many of the newest versions stay"),
  tags: Globs.optional().describe("Tags that expire too, such as nightly-*. Any other tag keeps its version"),
});
export type Retention = z.infer<typeof Retention>;

export const Model = z.object({
  name: z.string(),
  home: z.string(),
  versions: z.int(),
  tags: z.record(z.string(), z.string()).describe("Each tag's version"),
  retention: Retention.optional(),
  protected: z.boolean().describe("None of its versions can be deleted"),
  createdAt: Time,
});
export type Model = z.infer<typeof Model>;

export const Version = z.object({
  model: z.string(),
  version: z.string(),
  tags: Strings,
  labels: Labels.describe("The latest value of each label that its publishes gave"),
  files: z.int(),
  bytes: Bytes,
  createdAt: Time,
  restorableUntil: Time.optional().describe("Set on a deleted version"),
});
export type Version = z.infer<typeof Version>;

export const VersionPublish = z.object({
  at: Time,
  key: z
    .object({ id: z.string(), name: z.string() })
    .optional()
    .describe("Left out, like the tag, for what 0.1.0 published"),
  tag: z.string().optional(),
  labels: Labels,
});
export type VersionPublish = z.infer<typeof VersionPublish>;

export const VersionDetail = Version.extend({
  publishes: z.array(VersionPublish).describe("Each publish of these files, the first one first"),
});
export type VersionDetail = z.infer<typeof VersionDetail>;

export const VersionFile = z.object({
  path: z.string(),
  kind: FileKind,
  size: Bytes,
  digest: Digest,
  sha256: Digest.optional(),
  weights: Weights.optional().describe("What its header says, if it is safetensors or GGUF"),
});
export type VersionFile = z.infer<typeof VersionFile>;

export const TagRequest = z.strictObject({
  tag: Text,
  ifVersion: Text.optional().describe("Move the tag only if it now names this version"),
  ifAbsent: z.boolean().optional().describe("Make the tag only if there is none of that name"),
  force: z.boolean().optional().describe("Move a followed tag even to a version that drops all its weights"),
});
export type TagRequest = z.infer<typeof TagRequest>;

export const TagMove = z.object({
  model: z.string(),
  tag: z.string(),
  version: z.string(),
  previous: z.string().optional(),
  rollouts: z.array(Rollout),
});
export type TagMove = z.infer<typeof TagMove>;

/** What a deletion, a retention rule or a restore has touched. */
export const ModelChange = z.object({
  model: z.string(),
  versions: Strings,
  tags: Strings,
  restorableUntil: Time.optional(),
  later: Strings.optional().describe(
    "Versions that a retention rule deletes within about `delete_after`. Until then slow pulls may read them, or a restore spares them",
  ),
});
export type ModelChange = z.infer<typeof ModelChange>;

export const Protection = z.object({ model: z.string(), protected: z.boolean() });
export type Protection = z.infer<typeof Protection>;

/** A dry run is always asked for in a body. A service that knows of none refuses that, where it would ignore a query. */
export const RetentionRequest = Retention.extend({
  keep: Retention.shape.keep
    .nullable()
    .describe("How many of the newest versions stay. In a dry run, `null` is for no rule"),
  dryRun: z.boolean().optional().describe("Say what would be deleted, and change nothing"),
}).refine(({ keep, dryRun }) => keep !== null || dryRun, {
  path: ["keep"],
  message: "must be a number, but in a dry run",
});

export const ModelRenameRequest = z.strictObject({ name: Text });

export const ModelRename = z.object({
  model: z.string(),
  from: z.string(),
  endpoints: Strings.describe("Those whose mounts, releases or allowed models now have the new name"),
  keys: Strings.describe("Those whose scopes now have it"),
});
export type ModelRename = z.infer<typeof ModelRename>;
