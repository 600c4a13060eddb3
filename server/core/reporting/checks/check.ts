import { randomUUID } from "node:crypto";
import { and, eq, gte, lt, sql } from "drizzle-orm";
import { WarmstartError } from "../../../../protocol/errors.ts";
import { sum } from "../../../../protocol/quantities.ts";
import type { Check, Finding } from "../../../../protocol/wire/upkeep.ts";
import { jobs } from "../../../../schema/jobs.ts";
import { stocktakes } from "../../../../schema/stocktakes.ts";
import { stores } from "../../../../schema/volumes.ts";
import type { Caller } from "../../caller.ts";
import type { Context } from "../../context.ts";
import { type Database, fromNow, only, rows, transact } from "../../database.ts";
import { enqueue, newJob, STUCK_AFTER_FAILURES } from "../../jobs/queue.ts";
import { downStores, probeStore } from "../../stores.ts";
import { explainRemoved, removedStores } from "../../volumes/removed-stores.ts";
import { checkTables } from "./tables.ts";

const KEEP_CHECKS_MS = 7 * 86_400_000;

/** Each store has its stocktake in a job, since it can take hours, and only the store's own region may reach it. */
export async function startCheck(ctx: Context, { accountId }: Caller, isDeep: boolean): Promise<Check> {
  const checkId = randomUUID();
  const names = [...ctx.stores.keys()];
  // A store that has just come back is not to be reported as down.
  await Promise.all(
    (await downStores(ctx.db)).flatMap((name) => ctx.stores.get(name) ?? []).map((store) => probeStore(ctx, store)),
  );
  await transact(ctx, async (tx) => {
    await tx
      .insert(stocktakes)
      .values(names.map((store) => ({ checkId, store, isDeep, cursor: { at: "objects" as const } })));
    await enqueue(
      tx,
      names.map((store) => newJob("stocktake", { checkId, store }, { accountId, store })),
    );
  });
  return showCheck(ctx, checkId);
}

export async function showCheck({ db, configuration }: Context, id: string): Promise<Check> {
  const parts = await db
    .select({ stocktake: stocktakes, problem: sql<string | null>`coalesce(${stores.problem}, ${jobs.problem})` })
    .from(stocktakes)
    .innerJoin(stores, eq(stores.name, stocktakes.store))
    .leftJoin(
      jobs,
      and(
        eq(jobs.key, sql`'stocktake:' || ${id} || ':' || ${stocktakes.store}`),
        gte(jobs.failures, STUCK_AFTER_FAILURES),
      ),
    )
    .where(eq(stocktakes.checkId, id))
    .orderBy(stocktakes.store);
  if (parts.length === 0) throw new WarmstartError("not_found", `There is no check ${id}.`);
  const unfinished = parts.filter(({ stocktake }) => stocktake.cursor.at !== "end");
  const done = unfinished.every(({ problem }) => problem !== null);
  const findings = parts.flatMap(({ stocktake }) => stocktake.findings);
  if (done) {
    // A check that could not look must not pass.
    findings.push(
      ...unfinished.map(
        ({ stocktake, problem }): Finding => ({
          level: "broken",
          message: `"${stocktake.store}" could not be checked. ${problem}`,
        }),
      ),
    );
    for (const store of await removedStores(db, configuration))
      findings.push({ level: "warning", message: explainRemoved(store) });
    findings.push(...(await checkTables(db)));
  }
  const toRead = sql`select coalesce(sum(size), 0)::float8 as bytes from copies where state in ('ready', 'damaged') and object is null`;
  return {
    id,
    done,
    findings,
    objects: sum(parts, ({ stocktake }) => stocktake.objects),
    copies: sum(parts, ({ stocktake }) => stocktake.copies),
    bytesRead: sum(parts, ({ stocktake }) => stocktake.bytesRead),
    bytesToRead: parts[0]?.stocktake.isDeep ? only(await rows<{ bytes: number }>(db, toRead)).bytes : 0,
  };
}

export async function forgetOldChecks(db: Database): Promise<void> {
  await db.delete(stocktakes).where(lt(stocktakes.createdAt, fromNow(-KEEP_CHECKS_MS)));
}
