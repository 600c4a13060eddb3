import { z } from "zod";
import { MAX_NAME_LENGTH } from "../limits.ts";
import { VOLUME_KINDS } from "../names.ts";
import { AccountQuery } from "./accounts.ts";
import { Bytes, named, Text, Time, WorkerId } from "./common.ts";

/** A worker can say anything, so a report's figures are held to what some pull might reach. */
const MOST_REPORTED = { seconds: 7 * 86_400, bytes: 2 ** 48 };

const ReportedBytes = Bytes.max(MOST_REPORTED.bytes).default(0);

export const PullReport = z.object({
  release: Text.max(MAX_NAME_LENGTH).describe("A report of a release that the endpoint never had is dropped"),
  region: Text.max(MAX_NAME_LENGTH).nullish(),
  worker: WorkerId.nullish(),
  seconds: z.number().min(0).max(MOST_REPORTED.seconds),
  sources: z
    .object({ disk: ReportedBytes, network: ReportedBytes, global: ReportedBytes, external: ReportedBytes })
    .describe("Bytes, by where they came from"),
  bytesOnWire: Bytes.max(MOST_REPORTED.bytes)
    .optional()
    .describe("What it read from stores to get those bytes. Left out, they count as they are"),
  failed: z.boolean().optional(),
  update: z
    .boolean()
    .optional()
    .describe(
      "A follower has put the release to use, or failed to. It counts in a canary's comparison, and is no cold start",
    ),
});
export type PullReport = z.infer<typeof PullReport>;

export const Span = z.enum(["1h", "24h", "7d", "30d"]);
export type Span = z.infer<typeof Span>;

export const ColdStartQuery = z.object({
  span: Span.default("24h").describe("How far back. Their steps are a minute, half an hour, three hours and a day"),
  endpoint: Text.optional(),
  region: Text.optional(),
});
export type ColdStartQuery = z.infer<typeof ColdStartQuery>;

export const ColdStartFigures = z.object({
  count: z.int().describe("Those that succeeded. The seconds are of these, and left out if there are none"),
  failures: z.int(),
  medianSeconds: z.number().optional().describe("Within 5%"),
  p95Seconds: z.number().optional().describe("Within 5%"),
  slowestSeconds: z.number().optional(),
  sources: z.object({ disk: Bytes, network: Bytes, global: Bytes, external: Bytes }),
  bytesFetched: Bytes.describe("The files' bytes that came from stores, which is from every source but `disk`"),
  bytesOnWire: Bytes.describe("What was read from stores to get those: less in the compact form, more after retries"),
});
export type ColdStartFigures = z.infer<typeof ColdStartFigures>;

export const ColdStarts = named("ColdStarts", {
  span: Span,
  stepSeconds: z.int(),
  total: ColdStartFigures,
  points: z
    .array(ColdStartFigures.extend({ at: Time.describe("When the step begins") }))
    .describe("One for every step, oldest first. The last is still in progress"),
  endpoints: z.array(ColdStartFigures.extend({ endpoint: z.string() })).describe("The busiest, first"),
  releases: z.array(ColdStartFigures.extend({ release: z.string() })).describe("The busiest, first"),
  regions: z
    .array(ColdStartFigures.extend({ region: z.string().optional().describe("Left out for absent or unknown ones") }))
    .describe("The busiest, first"),
});
export type ColdStarts = z.infer<typeof ColdStarts>;

/** Something that is not getting done, is lost, or is about to stop. */
export const Stuck = named("Stuck", {
  kind: z.enum(["store", "rollout", "copy", "job", "key"]),
  message: z.string().describe("What is stuck, and why"),
  hint: z.string().describe("What to do"),
  since: Time.optional(),
  endpoint: z.string().optional(),
  region: z.string().optional(),
  volume: z.string().optional(),
  model: z.string().optional(),
});
export type Stuck = z.infer<typeof Stuck>;

export const StuckList = z.object({
  items: z.array(Stuck).describe("Stores, then rollouts, copies, jobs, and keys in use that expire within a week"),
  more: z.boolean().describe("Some kind has more than are listed"),
});
export type StuckList = z.infer<typeof StuckList>;

export const UsageQuery = z.object({
  days: z.coerce.number().int().min(1).max(366).default(30).describe("How many, up to today, in UTC"),
  ...AccountQuery.shape,
});
export type UsageQuery = z.infer<typeof UsageQuery>;

const Figures = {
  storedBytes: Bytes.describe("The peak: the most that was seen on the day"),
  readRequests: z.int(),
  writeRequests: z.int(),
  plannedBytes: Bytes.describe(
    "In the files for which it was a reader's first source, and what fills and copies read from it",
  ),
  hitRate: z.number().optional().describe("The share of the bytes that its region's workers asked for and it had"),
  cost: z.number(),
};

export const UsageDay = z.object({ day: z.iso.date(), volume: z.string(), kind: z.enum(VOLUME_KINDS), ...Figures });
export type UsageDay = z.infer<typeof UsageDay>;

export const VolumeUsage = z.object({
  volume: z.string(),
  kind: z.enum(VOLUME_KINDS),
  ...Figures,
  storedBytes: Bytes.describe("What it stores now"),
  peakStoredBytes: Bytes.describe("The most that was seen on any of the days"),
});
export type VolumeUsage = z.infer<typeof VolumeUsage>;

export const EndpointUsage = z.object({
  endpoint: z.string().optional().describe("Left out for the rest: storage, publishes, files and pulls of models"),
  readRequests: z.int(),
  writeRequests: z.int(),
  plannedBytes: Bytes,
  cost: z.number(),
});
export type EndpointUsage = z.infer<typeof EndpointUsage>;

export const Usage = z.object({
  account: z.string(),
  currency: z.string().optional().describe("Left out if the configuration has no rates"),
  days: z.array(UsageDay),
  volumes: z.array(VolumeUsage).describe("The sums of each volume's days"),
  endpoints: z.array(EndpointUsage).describe("The busiest first, and the rest last. They add up to `total`"),
  total: z.object({
    ...Figures,
    storedBytes: Bytes.describe("What is stored now"),
    peakStoredBytes: Bytes.describe("The highest sum of one day's `storedBytes`"),
    plannedBySource: z.record(z.enum(VOLUME_KINDS), Bytes),
  }),
  estimates: z.record(z.string(), z.string()).describe("The counts that are estimates, each with the reason"),
});
export type Usage = z.infer<typeof Usage>;
