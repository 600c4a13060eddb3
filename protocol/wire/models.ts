import { z } from "zod";
import { Bytes, Digest, FileKind, Labels, Text, Time } from "./common.ts";
import { Rollout } from "./endpoints.ts";

export const Model = z.object({
  name: z.string(),
  home: z.string(),
  versions: z.int(),
  tags: z.record(z.string(), z.string()).describe("Each tag's version"),
  createdAt: Time,
});
export type Model = z.infer<typeof Model>;

export const Version = z.object({
  model: z.string(),
  version: z.string(),
  tags: z.array(z.string()),
  labels: Labels,
  files: z.int(),
  bytes: Bytes,
  createdAt: Time,
});
export type Version = z.infer<typeof Version>;

export const VersionFile = z.object({
  path: z.string(),
  kind: FileKind,
  size: Bytes,
  digest: Digest,
  sha256: Digest.optional(),
});
export type VersionFile = z.infer<typeof VersionFile>;

export const TagRequest = z.strictObject({
  tag: Text,
  ifVersion: Text.optional().describe("Move the tag only if it now names this version"),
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
