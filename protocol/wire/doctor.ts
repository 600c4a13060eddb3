import { z } from "zod";
import { Bytes, Text, Time } from "./common.ts";

export const Diagnosis = z.object({
  part: z.enum(["service", "configuration", "database", "store"]),
  store: z.string().optional(),
  check: z.string().describe("What was tried"),
  status: z.enum(["ok", "warning", "failed", "skipped"]),
  detail: z.string(),
  fix: z.string().optional().describe("What to do about a warning or a failure"),
});
export type Diagnosis = z.infer<typeof Diagnosis>;

export const Examination = z.object({
  checks: z.array(Diagnosis),
  stores: z.array(z.string()).describe("Each is tried by a request of its own"),
});
export type Examination = z.infer<typeof Examination>;

export const TrialRequest = z.strictObject({ store: Text });

export const TrialLinks = z.object({
  type: z.enum(["s3", "directory"]),
  region: z.string().optional(),
  hasPublicUrl: z.boolean(),
  readUrl: z.string().describe("Signed even if the write failed, since any answer to it gives the store's time"),
  sample: z
    .object({ offset: Bytes, text: z.string() })
    .optional()
    .describe("A range of the object, if the write succeeded"),
  partUrl: z.string().optional().describe("Takes a PUT of a few bytes"),
});
export type TrialLinks = z.infer<typeof TrialLinks>;

export const Trial = z.object({
  id: z.string().optional().describe("Given if there may be objects to delete"),
  checks: z.array(Diagnosis).describe("What the service found"),
  links: TrialLinks.optional().describe("For the caller to try, as a worker or a publisher would"),
  time: Time.describe("The service's clock, as it answered"),
});
export type Trial = z.infer<typeof Trial>;

export const TrialEnd = z.object({ checks: z.array(Diagnosis) });
export type TrialEnd = z.infer<typeof TrialEnd>;
