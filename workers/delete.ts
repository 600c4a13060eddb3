import { and, eq, inArray, lte, type SQL, sql } from "drizzle-orm";
import { type CopyRow, copies } from "../schema/blobs.ts";
import { strays } from "../schema/records.ts";
import { clearRegionalDeletions, deletableUntil } from "../server/core/collection/clearance.ts";
import { objectKey } from "../server/core/copies/copies.ts";
import { forgetCopies } from "../server/core/copies/references.ts";
import type { Database } from "../server/core/database.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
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
  if (store.name === ctx.configuration.globalStore) await clearRegionalDeletions(ctx);
  if ((await dueIn(ctx.db, store.name, sql`now()`, 1)).keys.length === 0) return idle(ctx);
  const { due, keys } = await dueIn(ctx.db, store.name, await deletableUntil(ctx, store.name), most);
  // The global store's job wakes this one once it has cleared them.
  if (keys.length === 0) return idle(ctx);
  const count = await withinBudget(step, budget.checking, keys, 1, async (key) => {
    // Uploads first, so that a runner which wakes up late cannot complete one afterwards.
    await store.abortUploads(key);
    await store.delete(key);
  });
  await step.commit(async (tx) => {
    await forgetCopies(tx, due.slice(0, count));
    if (count > due.length)
      await tx
        .delete(strays)
        .where(and(isDueStray(store.name, sql`now()`), inArray(strays.key, keys.slice(due.length, count))));
  });
  return AT_ONCE;
}

function isDueStray(store: string, until: SQL): SQL | undefined {
  return and(eq(strays.store, store), lte(strays.deleteAt, until));
}

/** The copies whose wait was over by a time. `keys` has their objects', and then those of strays. */
async function dueIn(
  db: Database,
  store: string,
  until: SQL,
  most: number,
): Promise<{ due: Pick<CopyRow, "id" | "blobId">[]; keys: string[] }> {
  const due = await db
    .select({ id: copies.id, blobId: copies.blobId })
    .from(copies)
    .where(and(eq(copies.state, "deleting"), lte(copies.deleteAt, until), eq(copies.storeName, store)))
    .orderBy(copies.deleteAt)
    .limit(most);
  const dueStrays = await db
    .select()
    .from(strays)
    .where(isDueStray(store, until))
    .limit(most - due.length);
  return { due, keys: [...due.map(({ id }) => objectKey(id)), ...dueStrays.map(({ key }) => key)] };
}
