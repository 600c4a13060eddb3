import { z } from "zod";
import { MAX_ENDPOINT_REGIONS, MAX_LIST_LENGTH } from "../limits.ts";
import { TIERS } from "../names.ts";
import { Bytes, Globs, named, SearchQuery, Strings, Text, Time, Withdrawal } from "./common.ts";
import { ColdStartFigures, Span } from "./monitoring.ts";
import { MountedVersion } from "./plans.ts";

export const DeployRequest = z.strictObject({
  models: z.array(Text).min(1).max(MAX_LIST_LENGTH).optional().describe("Each is REF or REF=SUBDIR"),
  from: Text.optional().describe("In place of `models`: exactly the versions that this other endpoint has live"),
  canary: z
    .number()
    .min(0)
    .max(100)
    .optional()
    .describe("The percentage of workers that get each new release until it is promoted. 0, the default, is off"),
  regions: z.array(Text).max(MAX_ENDPOINT_REGIONS).optional(),
  volumeSize: Bytes.positive().optional(),
  tier: z.enum(TIERS).optional(),
  lazy: z.boolean().optional(),
  compact: z.boolean().optional().describe("Keep its files in compact form too, where that saves 10%. On by default"),
  compileCache: z
    .boolean()
    .optional()
    .describe("Let its workers save what they compile, for its later workers to run. Off by default"),
  pin: Globs.optional().describe("The paths that a lazy endpoint keeps warm"),
  allow: Globs.optional().describe("Other models that its workers may pull, cached on demand"),
  now: z.boolean().optional().describe("Switch first, and fill afterwards"),
  dryRun: z.boolean().optional(),
});
export type DeployRequest = z.infer<typeof DeployRequest>;

export const RollbackRequest = z.strictObject({
  to: Text.optional().describe("A release; the previous one if left out"),
  ifReleases: z
    .array(Text)
    .min(1)
    .max(2)
    .optional()
    .describe("Only if these are the live release and, if there is one, the next; else 409"),
});
export type RollbackRequest = z.infer<typeof RollbackRequest>;

export const PromoteRequest = z.strictObject({
  release: Text.optional().describe("Promote this release and no other; 409 if it is neither the canary nor live"),
});
export type PromoteRequest = z.infer<typeof PromoteRequest>;

export const WarmRequest = z.strictObject({ include: Globs.optional(), exclude: Globs.optional() });
export type WarmRequest = z.infer<typeof WarmRequest>;

/** A release that an endpoint is on its way to. */
export const Rollout = z.object({
  endpoint: z.string(),
  release: z.string(),
  rolledBackFrom: z
    .string()
    .optional()
    .describe(
      "The tag's version, if a rollback keeps it out of this endpoint. Then `release` is the live one, which lacks it",
    ),
  warnings: Strings.optional().describe("From `warm`, the globs that match no file"),
});
export type Rollout = z.infer<typeof Rollout>;

/** Who did what, to make a release or to switch to it. */
export const Cause = z.object({
  action: z.enum(["deploy", "tag", "promote", "rollback"]),
  tag: z.string().optional().describe("The tag that moved, as MODEL:TAG"),
  from: z.string().optional().describe("The endpoint whose live versions a deploy took"),
  keyId: z.string(),
  keyName: z.string(),
  at: Time,
});
export type Cause = z.infer<typeof Cause>;

export const Release = z.object({
  id: z.string(),
  state: z.enum(["warming", "canary", "live", "previous", "retired", "cancelled"]),
  models: z.array(MountedVersion),
  files: z.int(),
  bytes: Bytes,
  createdAt: Time,
  cause: Cause.optional().describe("The deploy or the tag's move that made it"),
  switchedBy: Cause.optional().describe("The promotion, rollback or later deploy that last made it live, if one did"),
  canaryAt: Time.optional().describe("When it became the canary"),
  liveAt: Time.optional().describe("When it last went live"),
});
export type Release = z.infer<typeof Release>;

/** How much of one release a network volume holds. */
export const Warmth = z.object({
  bytes: Bytes,
  readyBytes: Bytes,
  copiedBytes: Bytes.describe("Ready, or copied by fills in progress"),
  pinnedBytes: Bytes.describe("What the endpoint keeps warm: all, unless it is lazy"),
  pinnedCopiedBytes: Bytes,
  warm: z.boolean().describe("All that the endpoint keeps warm is ready"),
  problem: z.string().optional().describe("Why it cannot get warm"),
  neededBytes: Bytes.optional().describe("The size that the volume needs, if it is too small"),
  waiting: z.string().optional().describe("Why its fills have not begun, if it waits its turn behind other rollouts"),
});
export type Warmth = z.infer<typeof Warmth>;

export const RegionStatus = z.object({
  region: z.string(),
  volume: z.string(),
  tier: z.enum(TIERS),
  size: Bytes,
  usedBytes: Bytes,
  awaitingDeletionBytes: Bytes.describe("Still in the store, and not counted as used"),
  storeProblem: z
    .string()
    .optional()
    .describe("Why its store is down. Its workers then read from elsewhere, warm or not"),
  live: Warmth,
  next: Warmth.optional(),
});
export type RegionStatus = z.infer<typeof RegionStatus>;

export const Placement = z.object({
  anywhere: z.boolean().describe("No model of the live release has a network volume as its home"),
  mayRunIn: Strings.describe("The regions whose workers can read the live release"),
  warmIn: Strings.describe("Those of them that have all of it on a network volume, their own or a near one"),
});
export type Placement = z.infer<typeof Placement>;

/** The compact forms of the live release on one volume. Files that would gain too little have none, and are not counted. */
export const CompactStatus = z.object({
  volume: z.string(),
  readyBytes: Bytes.describe("The size of the files that have a compact form there"),
  storedBytes: Bytes.describe("What those take in that form"),
  pendingBytes: Bytes.describe("The size of the pinned files that jobs are at work on. Not those that lack room"),
});
export type CompactStatus = z.infer<typeof CompactStatus>;

export const DeltaStatus = z.object({
  volume: z.string(),
  readyBytes: Bytes.describe("The size of the files that have a delta there"),
  storedBytes: Bytes.describe("What those deltas take"),
});
export type DeltaStatus = z.infer<typeof DeltaStatus>;

export const SideFigures = ColdStartFigures.extend({
  updates: z.int().describe("The times that a running follower moved to this release. They are in no other figure"),
  failures: z.int().describe("Cold starts that failed, and followers that could not get or load the release"),
});
export type SideFigures = z.infer<typeof SideFigures>;

/** What workers have reported of the live release and of the canary. */
export const Comparison = z.object({
  span: Span.describe("How far back they go: the shortest span that covers the canary's life"),
  live: SideFigures,
  canary: SideFigures,
});
export type Comparison = z.infer<typeof Comparison>;

export const Endpoint = named("Endpoint", {
  name: z.string(),
  models: Strings,
  lazy: z.boolean(),
  canary: z.number().describe("The percentage of workers that get each new release first. 0 if canaries are off"),
  comparison: Comparison.optional().describe("While `next` is a canary"),
  compact: z.boolean(),
  deltas: z.array(DeltaStatus).optional().describe("Of the newest release against the one before it, by volume"),
  compactForms: z.array(CompactStatus),
  compileCache: z.boolean(),
  compileCaches: z
    .object({ count: z.int(), bytes: Bytes })
    .optional()
    .describe("Those of the live release, if they are on"),
  pin: Strings,
  allow: Strings,
  rolledBack: z.boolean(),
  live: Release,
  next: Release.optional().describe("The release that a rollout is warming, or the canary"),
  regions: z.array(RegionStatus),
  placement: Placement,
  previous: Release.optional().describe("The release that a rollback goes to. None right after a rollback"),
  recentPulls: z.record(z.string(), z.int()).describe("Workers' resolves in about the last hour, by release"),
  followers: z.record(z.string(), z.int()).describe("The workers that follow it now, by the release that they run"),
  warnings: Strings,
});
export type Endpoint = z.infer<typeof Endpoint>;

/** Each endpoint costs a look at every file in every region, so a page is short. */
const OVERVIEW_PAGE = 100;

export const OverviewQuery = SearchQuery.extend({
  limit: z.coerce.number().int().min(1).max(OVERVIEW_PAGE).default(OVERVIEW_PAGE),
});

/** An endpoint's row in the grid of endpoints and regions. */
export const EndpointOverview = Endpoint.pick({
  name: true,
  models: true,
  lazy: true,
  canary: true,
  rolledBack: true,
  live: true,
  next: true,
  previous: true,
  regions: true,
}).meta({ id: "EndpointOverview" });
export type EndpointOverview = z.infer<typeof EndpointOverview>;

export const Deployment = z.object({
  changed: z.boolean(),
  release: z.string().describe("The release that is, or will be, live"),
  notes: Strings,
  endpoint: Endpoint,
});
export type Deployment = z.infer<typeof Deployment>;

export const Promotion = z.object({
  changed: z.boolean().describe("False for a repeat, which finds the release live already"),
  release: z.string().describe("The release that is now live"),
  from: z.string().optional().describe("The release that was live, if that has changed"),
  endpoint: Endpoint,
});
export type Promotion = z.infer<typeof Promotion>;

export const Rollback = z.object({
  release: z.string().describe("The release that is now live"),
  from: z.string().describe("The release that was live"),
  cancelled: z.string().optional().describe("The release that was warming, or was the canary"),
  endpoint: Endpoint,
  ...Withdrawal.shape,
});
export type Rollback = z.infer<typeof Rollback>;
