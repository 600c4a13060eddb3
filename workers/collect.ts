// The two jobs of collection: `collect` works in the database, and `delete` in one store.

import { sql } from "drizzle-orm";
import { ignoring } from "../protocol/errors.ts";
import { PAGE_FILES } from "../protocol/limits.ts";
import { clamp } from "../protocol/quantities.ts";
import { collectRound } from "../server/core/collection/collect.ts";
import { clearRegionalDeletions, deletableIn, forgetDeleted } from "../server/core/collection/deletion.ts";
import type { Context } from "../server/core/context.ts";
import { pollExternalCopies } from "../server/core/copies/objects.ts";
import { fromNow } from "../server/core/database.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { sampleDueVolumes } from "../server/core/reporting/usage.ts";
import { adoptNotes } from "../server/core/standby/read-notes.ts";
import { storeNamed } from "../server/core/stores.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/** Objects in users' buckets are asked about this often, and this many at a time, in case they have changed. */
const POLL = { everyMs: 10 * 60_000, objects: 30 };

/** Garbage lies for `delete_after` in any case, so looking for it a few times in that span is enough. */
function idle({ configuration }: Context): Outcome {
  return { againInMs: clamp(configuration.policy.deleteAfterMs / 4, 1000, 60_000) };
}

export async function collect({ ctx, commit }: Step<Subjects["collect"]>): Promise<Outcome> {
  await ctx.pacer?.turn({ files: PAGE_FILES });
  const hasUnsampled = await sampleDueVolumes(ctx.db);
  await pollExternalCopies(ctx, sql`checked_at < ${fromNow(-POLL.everyMs)}`, POLL.objects);
  return (await collectRound(ctx, ctx.db, commit)).more || hasUnsampled ? AT_ONCE : idle(ctx);
}

/**
 * The second half of invariant 4: deletes the objects of a store's copies and strays whose wait is over, and then their
 * rows. Only a key that a row names is ever deleted, and a row goes only once the store has said yes (invariant 7).
 */
export async function deleteObjects(step: Step<Subjects["delete"]>): Promise<Outcome> {
  const { ctx, subject, budget } = step;
  const store = storeNamed(ctx, subject.store);
  if (store.name === ctx.configuration.globalStore) {
    await clearRegionalDeletions(ctx);
    await adoptNotes(ctx).catch(ignoring("unavailable"));
  }
  const due = await deletableIn(ctx, store.name, budget.stepObjects / 2);
  // If a region's are due but not yet cleared, the global store's job wakes this one.
  if (due.length === 0) return idle(ctx);
  const count = await withinBudget(step, budget.checking, due, 1, async ({ key }) => {
    // Uploads first, so that a runner which wakes up late cannot complete one afterwards.
    await store.abortUploads(key);
    await store.delete(key);
  });
  await step.commit((tx) => forgetDeleted(tx, store.name, due.slice(0, count)));
  return AT_ONCE;
}
