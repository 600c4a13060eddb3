import { z } from "zod";
import { MAX_NAME_LENGTH } from "../limits.ts";
import { named, SearchQuery, Text, Time, WorkerId } from "./common.ts";

const Name = Text.min(1).max(MAX_NAME_LENGTH);

export const WatchRequest = z.object({
  worker: WorkerId.nullish(),
  region: Text.max(MAX_NAME_LENGTH).nullish(),
  release: Name.optional().describe("The release that the worker runs, if it runs one yet"),
  known: Name.optional().describe("The last answer, if the worker is still on its way to that. Else `release`"),
  leaving: z.boolean().optional().describe("The worker follows no longer. It is answered at once"),
});
export type WatchRequest = z.infer<typeof WatchRequest>;

export const Watch = z.object({
  release: z.string().optional().describe("The release that the worker should run. Left out if there is no news"),
});
export type Watch = z.infer<typeof Watch>;

export const WorkerQuery = SearchQuery.extend({
  cursor: Text.regex(/^\d{1,15} /, "must be that of an earlier page").optional(),
  worker: Text.optional().describe("Only the worker with this id"),
  release: Text.optional().describe("Only this release"),
});
export type WorkerQuery = z.infer<typeof WorkerQuery>;

/** A stretch of time for which a worker ran one release. */
export const WorkerRun = named("WorkerRun", {
  worker: z.string(),
  release: z.string(),
  region: z.string().optional(),
  since: Time,
  lastSeen: Time.describe("Its last pull of the release or, if it follows, the last time that it was known to run it"),
  following: z.boolean().describe("It follows the endpoint, and runs this release now"),
});
export type WorkerRun = z.infer<typeof WorkerRun>;
