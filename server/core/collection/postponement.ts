// Invariant 4 across an outage. A copy that was discarded just before it may still be in the standby, which signs URLs
// for it until the outage ends. So the time for which the database was away does not count towards `delete_after`.
// That time is read from the database itself, since the processes that served meanwhile may be gone.

import { and, eq, gt, sql } from "drizzle-orm";
import { settings } from "../../../schema/accounts.ts";
import { copies } from "../../../schema/blobs.ts";
import { updateCopies } from "../copies/states.ts";
import { type DatabaseContext, fromNow, only, rows, transact } from "../database.ts";

const POSTPONED_AT = "deletions_postponed_at";

/** When a process last showed that it reached the database. Every one notes its probes of the stores there. */
const LAST_USED = sql`greatest(
  (select max(seen_at) from stores), (select value::timestamptz from settings where name = ${POSTPONED_AT}))`;

/** For a process to call before it uses the database, or uses it again. Up to `usualMs` between probes is no outage. */
export async function postponeDeletions(ctx: DatabaseContext, usualMs: number): Promise<void> {
  const query = sql`select coalesce(${LAST_USED} < ${fromNow(-usualMs)}, false) as "wasAway"`;
  if (!only(await rows<{ wasAway: boolean }>(ctx.db, query)).wasAway) return;
  await transact(ctx, async (tx) => {
    // Processes that return together take turns on this row, and the later ones find no time left to add.
    await tx.insert(settings).values({ name: POSTPONED_AT, value: "-infinity" }).onConflictDoNothing();
    await tx.select().from(settings).where(eq(settings.name, POSTPONED_AT)).for("update");
    const wasWaiting = and(eq(copies.state, "deleting"), gt(copies.deleteAt, LAST_USED), sql`${LAST_USED} < now()`);
    await updateCopies(tx, wasWaiting, { deleteAt: sql`delete_at + (now() - ${LAST_USED})` });
    await tx.update(settings).set({ value: sql`to_json(now()) #>> '{}'` }).where(eq(settings.name, POSTPONED_AT));
  });
}
