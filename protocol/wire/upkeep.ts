import { z } from "zod";
import { Bytes, Time } from "./common.ts";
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
  problems: z.array(z.string()),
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
    .array(z.object({ account: z.string(), name: z.string(), endpoints: z.array(z.string()) }))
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
