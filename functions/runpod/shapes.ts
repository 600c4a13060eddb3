// Runpod's shapes for volumes, and how ours map to them.

import { z } from "zod";
import type { Page } from "../../protocol/wire/common.ts";
import { Text, Time } from "../../protocol/wire/common.ts";
import { BucketAddress, BucketKey, type Volume } from "../../protocol/wire/volumes.ts";

export const GB = 1e9;
export const TYPES = { standard: "STANDARD", "high-performance": "HIGH_PERFORMANCE" } as const;

export const Label = Text.trim().min(1).max(191);
export const SizeInGb = z.int().min(10).max(4096);
export const VolumeType = z.enum(TYPES);
export const Authentication = z.object({ type: z.literal("ACCESS_KEY"), ...BucketKey.shape });

const Address = {
  protocol: z.literal("S3"),
  bucket: Text,
  endpointUrl: Text.optional(),
  region: Text.optional(),
  prefix: Text.optional(),
  addressing: BucketAddress.shape.addressing,
};
export const Connection = z.object({ ...Address, authentication: Authentication });

const Named = { id: z.string(), name: z.string() };

export const RunpodVolume = z.union([
  z.object({ ...Named, size: z.int(), dataCenter: z.string(), type: VolumeType }),
  z.object({
    ...Named,
    createdAt: Time,
    connection: z.object({ ...Address, authentication: Authentication.omit({ secretAccessKey: true }) }),
  }),
  z.object({ ...Named, createdAt: Time }),
]);
export type RunpodVolume = z.infer<typeof RunpodVolume>;

export const Pagination = z.object({ nextCursor: z.string().nullable(), hasNextPage: z.boolean() });

export function paginationOf({ cursor }: Page<unknown>): z.infer<typeof Pagination> {
  return { nextCursor: cursor ?? null, hasNextPage: cursor !== undefined };
}

export function toRunpod(volume: Volume): RunpodVolume {
  const { id, size, region = "", tier = "standard", bucket, createdAt } = volume;
  const name = volume.label ?? volume.name;
  if (size !== undefined) return { id, name, size: Math.ceil(size / GB), dataCenter: region, type: TYPES[tier] };
  if (!bucket) return { id, name, createdAt };
  const { s3Region, accessKeyId, prefix, ...address } = bucket;
  const authentication = { type: "ACCESS_KEY" as const, accessKeyId };
  const where = { ...address, region: s3Region, prefix: prefix || undefined };
  return { id, name, createdAt, connection: { protocol: "S3", ...where, authentication } };
}
