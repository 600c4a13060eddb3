import { and, eq, inArray, lte, sql } from "drizzle-orm";
import { objectKey } from "../core/blobs/copies.ts";
import { forgetCopies } from "../core/collection/references.ts";
import type { Subjects } from "../core/jobs/queue.ts";
import { checkIsNotBehind } from "../core/records/comparing.ts";
import { storeNamed } from "../core/volumes/stores.ts";
import { ignoring } from "../protocol/errors.ts";
import { copies } from "../schema/blobs.ts";
import { strays } from "../schema/records.ts";
import { idle } from "./collect.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/**
 * The second half of invariant 4: deletes the objects of a store's copies whose wait is over, and then their rows.
 * Only a key that a row names is ever deleted, and a row goes only once the store has said yes (invariant 7).
 */
export async function deleteObjects(step: Step<Subjects["delete"]>): Promise<Outcome> {
  const { ctx, subject, budget } = step;
  const store = storeNamed(ctx, subject.store);
  const most = budget.stepObjects / 2;
  const due = await ctx.db
    .select({ id: copies.id, blobId: copies.blobId })
    .from(copies)
    .where(and(eq(copies.state, "deleting"), lte(copies.deleteAt, sql`now()`), eq(copies.storeName, store.name)))
    .orderBy(copies.deleteAt)
    .limit(most);
  const isDueStray = and(eq(strays.store, store.name), lte(strays.deleteAt, sql`now()`));
  const dueStrays = await ctx.db
    .select()
    .from(strays)
    .where(isDueStray)
    .limit(most - due.length);
  const keys = [...due.map(({ id }) => objectKey(id)), ...dueStrays.map(({ key }) => key)];
  if (keys.length === 0) return idle(ctx);
  // A region that is cut off from the global store must still make room.
  await checkIsNotBehind(ctx).catch(store.name === ctx.configuration.globalStore ? undefined : ignoring("unavailable"));
  const count = await withinBudget(step, budget.checking, keys, 1, async (key) => {
    // Uploads first, so that a runner which wakes up late cannot complete one afterwards.
    await store.abortUploads(key);
    await store.delete(key);
  });
  await step.commit(async (tx) => {
    await forgetCopies(tx, due.slice(0, count));
    if (count > due.length)
      await tx.delete(strays).where(and(isDueStray, inArray(strays.key, keys.slice(due.length, count))));
  });
  return AT_ONCE;
}
