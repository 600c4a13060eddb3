import { randomUUID } from "node:crypto";
import { and, eq, getTableColumns, gte, lt, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Check } from "../../../protocol/wire/upkeep.ts";
import { jobs } from "../../../schema/jobs.ts";
import { reconciliations } from "../../../schema/reconciliations.ts";
import { stores } from "../../../schema/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, only, rows, transact } from "../database.ts";
import { enqueue, jobKey, newJob, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { downStores, probeStore } from "../stores.ts";
import { explainRemoved, removedStores } from "../volumes/removed-stores.ts";
import { checkTables } from "./check-tables.ts";

const KEEP_CHECKS_MS = 7 * 86_400_000;

/** Each store has its reconciliation in a job, since it can take hours, and only the store's own region may reach it. */
export async function startCheck(ctx: Context, { accountId }: Caller, isDeep: boolean): Promise<Check> {
  const checkId = randomUUID();
  const names = [...ctx.stores.keys()];
  // A store that has just come back is not to be reported as down.
  await Promise.all(
    (await downStores(ctx.db)).flatMap((name) => ctx.stores.get(name) ?? []).map((store) => probeStore(ctx, store)),
  );
  await transact(ctx, async (tx) => {
    await tx
      .insert(reconciliations)
      .values(names.map((store) => ({ checkId, store, isDeep, cursor: { at: "objects" as const } })));
    await enqueue(
      tx,
      names.map((store) => newJob("reconcile", { checkId, store }, { accountId, store })),
    );
  });
  return showCheck(ctx, checkId);
}

export async function showCheck({ db, configuration }: Context, id: string): Promise<Check> {
  const isItsStuckJob = and(
    eq(jobs.key, jobKey("reconcile", { checkId: id, store: reconciliations.store })),
    gte(jobs.failures, STUCK_AFTER_FAILURES),
  );
  const problem = sql<string | null>`coalesce(${stores.problem}, ${jobs.problem})`;
  const parts = await db
    .select({ ...getTableColumns(reconciliations), problem })
    .from(reconciliations)
    .innerJoin(stores, eq(stores.name, reconciliations.store))
    .leftJoin(jobs, isItsStuckJob)
    .where(eq(reconciliations.checkId, id))
    .orderBy(reconciliations.store);
  if (parts.length === 0) throw new WarmstartError("not_found", `There is no check ${id}.`);
  const unfinished = parts.filter(({ cursor }) => cursor.at !== "end");
  const done = unfinished.every(({ problem }) => problem !== null);
  const findings = parts.flatMap((part) => part.findings);
  if (done) {
    // A check that could not look must not pass.
    for (const { store, problem } of unfinished)
      findings.push({ level: "broken", message: `"${store}" could not be checked. ${problem}` });
    for (const store of await removedStores(db, configuration))
      findings.push({ level: "warning", message: explainRemoved(store) });
    findings.push(...(await checkTables(db)));
  }
  const toRead = sql`select coalesce(sum(size), 0)::float8 as bytes from copies where state in ('ready', 'damaged') and object is null`;
  return {
    id,
    done,
    findings,
    objects: sum(parts, (part) => part.objects),
    copies: sum(parts, (part) => part.copies),
    bytesRead: sum(parts, (part) => part.bytesRead),
    bytesToRead: parts[0]?.isDeep ? only(await rows<{ bytes: number }>(db, toRead)).bytes : 0,
  };
}

export async function forgetOldChecks(db: Database): Promise<void> {
  await db.delete(reconciliations).where(lt(reconciliations.createdAt, fromNow(-KEEP_CHECKS_MS)));
}
