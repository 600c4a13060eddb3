import { z } from "zod";
import { VOLUME_KINDS } from "../names.ts";
import { AccountQuery } from "./accounts.ts";
import { Bytes } from "./common.ts";

export const UsageQuery = z.object({
  days: z.coerce.number().int().min(1).max(366).default(30).describe("How many, up to today, in UTC"),
  ...AccountQuery.shape,
});
export type UsageQuery = z.infer<typeof UsageQuery>;

const Figures = {
  storedBytes: Bytes.describe("The most that was seen on the day"),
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

export const Usage = z.object({
  account: z.string(),
  currency: z.string().optional().describe("Left out if the configuration has no rates"),
  days: z.array(UsageDay),
  total: z.object({
    ...Figures,
    storedBytes: Bytes.describe("Today's"),
    plannedBySource: z.record(z.enum(VOLUME_KINDS), Bytes),
  }),
  estimates: z.record(z.string(), z.string()).describe("The counts that are estimates, each with the reason"),
});
export type Usage = z.infer<typeof Usage>;
