import { z } from "zod";
import { ADDRESSINGS, TIERS, VOLUME_KINDS } from "../names.ts";
import { Bytes, named, Strings, Text, Time } from "./common.ts";

export const BucketKey = z.strictObject({
  accessKeyId: Text.trim().min(1, "The access key id is blank."),
  secretAccessKey: Text.trim().min(1, "The secret access key is blank."),
});
export type BucketKey = z.infer<typeof BucketKey>;

const Addressing = z.enum(ADDRESSINGS).optional().describe("Left out, virtual for AWS and path for others");

export const BucketAddress = z.object({
  bucket: z.string(),
  prefix: z.string().describe("With no slash around it"),
  endpointUrl: z.string().optional().describe("Left out for AWS"),
  s3Region: z.string(),
  addressing: Addressing,
  accessKeyId: z.string(),
});
export type BucketAddress = z.infer<typeof BucketAddress>;

export const VolumeRequest = z.discriminatedUnion("kind", [
  z.strictObject({ kind: z.literal("global"), name: Text }),
  z.strictObject({
    kind: z.literal("network"),
    name: Text,
    region: Text,
    size: Bytes.positive(),
    tier: z.enum(TIERS).optional(),
  }),
  z.strictObject({
    kind: z.literal("external"),
    name: Text,
    bucket: Text,
    prefix: Text.optional(),
    endpointUrl: Text.optional(),
    s3Region: Text.optional(),
    addressing: Addressing,
    ...BucketKey.shape,
  }),
]);
export type VolumeRequest = z.infer<typeof VolumeRequest>;

export const VolumeChange = z.strictObject({
  name: Text.optional(),
  size: Bytes.positive().optional().describe("Of a network volume, which only grows"),
});
export type VolumeChange = z.infer<typeof VolumeChange>;

export const Volume = named("Volume", {
  id: z.uuid(),
  name: z.string(),
  label: z.string().optional().describe("The free-text name that it has on Runpod's routes"),
  kind: z.enum(VOLUME_KINDS),
  region: z.string().optional(),
  tier: z.enum(TIERS).optional(),
  size: Bytes.optional(),
  usedBytes: Bytes.describe("Own files, models and replicas, ready or on their way. Equal files count once"),
  replicaBytes: Bytes.describe("Of that, the cache: replicas and compact copies"),
  compactBytes: Bytes.describe("Of the cache, the compact copies"),
  bucket: BucketAddress.optional(),
  endpoints: Strings.describe("Those that keep replicas on it"),
  models: Strings.describe("Those whose home it is"),
  createdAt: Time,
});
export type Volume = z.infer<typeof Volume>;

const Holdings = {
  ownBytes: Bytes.describe("Ready home copies: its files, and the models whose home it is"),
  pinnedBytes: Bytes.describe("Ready replicas that a live or warming release keeps"),
  unpinnedBytes: Bytes.describe("Ready replicas that may be evicted, and compact copies"),
  reservedBytes: Bytes.describe("Copies on their way"),
};

/** What fills a volume. The four holdings add up to `usedBytes`. */
export const VolumeContents = named("VolumeContents", {
  volume: z.string(),
  size: Bytes.optional(),
  usedBytes: Bytes,
  ...Holdings,
  awaitingDeletionBytes: Bytes.describe("Still in the store, and not counted as used"),
  fileBytes: Bytes.describe("Of what is used, the part that is in no model: its own files, mostly"),
  compactBytes: Bytes.describe("Of what is used, the compact copies"),
  endpoints: z
    .array(z.object({ endpoint: z.string(), replicaBytes: Bytes, compactBytes: Bytes }))
    .describe("The cache of each one's current releases, largest first. What several serve counts under each"),
  models: z
    .array(z.object({ model: z.string(), usedBytes: Bytes, ...Holdings }))
    .describe("The largest, first. Content that models share counts under the first of them by name"),
  otherModelBytes: Bytes.describe("In the models that are not listed"),
});
export type VolumeContents = z.infer<typeof VolumeContents>;
