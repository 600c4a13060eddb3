import { z } from "zod";
import { Bytes, Strings, Text, Time } from "./common.ts";
import type { Rollout } from "./endpoints.ts";

export const Amount = z.object({ copies: z.int(), bytes: Bytes });
export type Amount = z.infer<typeof Amount>;

export const CollectionRequest = z.strictObject({
  dryRun: z.boolean().optional(),
  dueBy: Time.optional().describe("From the first answer, so that copies which fall due later are not waited for"),
});
export type CollectionRequest = z.infer<typeof CollectionRequest>;

export const CollectionRound = z.object({
  versions: z.int().describe("Deleted versions that can no longer be restored"),
  publishes: z.int().describe("Abandoned publishes"),
  unreferenced: Amount.describe("Taken out of service by this round"),
  more: z.boolean(),
  dueBy: Time,
  due: Amount.describe("Past their wait, and left to the jobs to delete"),
  waiting: Amount.describe("Kept until their URLs have expired"),
  problems: Strings,
});
export type CollectionRound = z.infer<typeof CollectionRound>;

export const Finding = z.object({
  level: z.enum(["broken", "warning"]),
  message: z.string(),
});
export type Finding = z.infer<typeof Finding>;

export const CheckRequest = z.strictObject({ deep: z.boolean().optional().describe("Read every copy") });

export const Check = z.object({
  id: z.uuid(),
  done: z.boolean(),
  findings: z.array(Finding).describe("Complete once it is done"),
  objects: z.int(),
  copies: z.int(),
  bytesRead: Bytes,
  bytesToRead: Bytes,
});
export type Check = z.infer<typeof Check>;

export const SecretRotation = z.object({ sealed: z.int().describe("The credentials that were sealed again") });
export type SecretRotation = z.infer<typeof SecretRotation>;

export const ForgottenStore = z.object({
  store: z.string(),
  volumes: z
    .array(z.object({ account: z.string(), name: z.string(), endpoints: Strings }))
    .describe("Its network volumes, now deleted, with the endpoints that used them"),
  ...Amount.shape,
});
export type ForgottenStore = z.infer<typeof ForgottenStore>;

/** What `warmstart recover` has done. */
export interface Recovery {
  records: number;
  /** Those that the database lacked. */
  replayed: number;
  versions: number;
  tags: number;
  /** Those that it made, changed or removed. */
  volumes: number;
  files: number;
  endpoints: number;
  keys: number;
  rollouts: Rollout[];
  missingCopies: number;
  strays: number;
  findings: Finding[];
}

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
  stores: Strings.describe("Each is tried by a request of its own"),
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
