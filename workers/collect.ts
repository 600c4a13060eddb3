import { sql } from "drizzle-orm";
import { clamp } from "../protocol/quantities.ts";
import { collectRound } from "../server/core/collection/collect.ts";
import type { Context } from "../server/core/context.ts";
import { pollExternalCopies } from "../server/core/copies/objects.ts";
import { fromNow } from "../server/core/database.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { sampleDueVolumes } from "../server/core/reporting/usage.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Objects in users' buckets are asked about this often, and this many at a time, in case they have changed. */
const WATCH = { everyMs: 10 * 60_000, objects: 30 };

/** Garbage lies for `delete_after` in any case, so looking for it a few times in that span is enough. */
export function idle({ configuration }: Context): Outcome {
  return { againInMs: clamp(configuration.policy.deleteAfterMs / 4, 1000, 60_000) };
}

export async function collect({ ctx, commit }: Step<Subjects["collect"]>): Promise<Outcome> {
  const hasUnsampled = await sampleDueVolumes(ctx.db);
  await pollExternalCopies(ctx, sql`checked_at < ${fromNow(-WATCH.everyMs)}`, WATCH.objects);
  return (await collectRound(ctx, ctx.db, commit)).more || hasUnsampled ? AT_ONCE : idle(ctx);
}
