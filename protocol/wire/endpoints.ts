import { z } from "zod";
import { TIERS } from "../names.ts";
import { Bytes, Text, Time } from "./common.ts";
import { MountedVersion } from "./plans.ts";

export const DeployRequest = z.strictObject({
  models: z.array(Text).min(1).max(100).optional().describe("Each is REF or REF=SUBDIR"),
  regions: z.array(Text).max(200).optional(),
  volumeSize: Bytes.positive().optional(),
  tier: z.enum(TIERS).optional(),
  lazy: z.boolean().optional(),
});
export type DeployRequest = z.infer<typeof DeployRequest>;

/** A release that an endpoint is on its way to. */
export const Rollout = z.object({ endpoint: z.string(), release: z.string() });
export type Rollout = z.infer<typeof Rollout>;

export const Release = z.object({
  id: z.string(),
  state: z.enum(["warming", "live", "previous", "retired", "cancelled"]),
  models: z.array(MountedVersion),
  files: z.int(),
  bytes: Bytes,
  createdAt: Time,
});
export type Release = z.infer<typeof Release>;

/** How much of one release a network volume holds. */
export const Warmth = z.object({
  bytes: Bytes,
  readyBytes: Bytes,
  copiedBytes: Bytes.describe("Ready, or copied by fills in progress"),
  warm: z.boolean().describe("All that the endpoint keeps warm is ready"),
  problem: z.string().optional().describe("Why it cannot get warm"),
});
export type Warmth = z.infer<typeof Warmth>;

export const RegionStatus = z.object({
  region: z.string(),
  volume: z.string(),
  tier: z.enum(TIERS),
  size: Bytes,
  usedBytes: Bytes,
  live: Warmth,
  next: Warmth.optional(),
});
export type RegionStatus = z.infer<typeof RegionStatus>;

export const Endpoint = z
  .object({
    name: z.string(),
    models: z.array(z.string()),
    lazy: z.boolean(),
    live: Release,
    next: Release.optional().describe("The release that a rollout is warming"),
    regions: z.array(RegionStatus),
  })
  .meta({ id: "Endpoint" });
export type Endpoint = z.infer<typeof Endpoint>;

export const Deployment = z.object({
  changed: z.boolean(),
  release: z.string().describe("The release that is, or will be, live"),
  notes: z.array(z.string()),
  endpoint: Endpoint,
});
export type Deployment = z.infer<typeof Deployment>;
