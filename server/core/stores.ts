import { and, eq, gt, isNotNull, isNull, lt, or, sql } from "drizzle-orm";
import { messageOf } from "../../protocol/errors.ts";
import { jobs } from "../../schema/jobs.ts";
import { stores } from "../../schema/volumes.ts";
import { type Store, unavailable } from "../stores/store.ts";
import { regionOfStore } from "./configuration/configuration.ts";
import type { Context } from "./context.ts";
import { type Database, fromNow, only, rows } from "./database.ts";

export const PROBE_EVERY_MS = 3000;
/** A store counts as reached for this long after a probe that succeeded, so one missed probe changes nothing. */
export const SEEN_LATELY_MS = 3 * PROBE_EVERY_MS;

export function storeNamed(ctx: Context, name: string | null): Store {
  const store = ctx.stores.get(name ?? "");
  if (!store) throw unavailable(String(name), "it is not in the configuration");
  return store;
}

/** The id that a directory store's folder must hold. The first process to propose one sets it. */
export async function storeMarker(db: Database, name: string, proposed?: string): Promise<string | undefined> {
  if (proposed)
    await db
      .update(stores)
      .set({ marker: proposed })
      .where(and(eq(stores.name, name), isNull(stores.marker)));
  const [store] = await db.select().from(stores).where(eq(stores.name, name));
  return store?.marker ?? undefined;
}

export interface ProbingRunner {
  region?: string;
  /** How much longer it counts as alive, if it probes less often than `PROBE_EVERY_MS`. */
  staysMs?: number;
}

/**
 * Tries a store from this process and records the result; returns the problem, if there is one. A regional store may
 * be out of reach for all but its own region, so it is unhealthy only when nobody has reached it lately.
 * A process that runs jobs says so. One with no region counts as the global store's own runner.
 */
export async function probeStore(ctx: Context, store: Store, runner?: ProbingRunner): Promise<string | undefined> {
  const problem = await store.probe().then(() => undefined, messageOf);
  const named = eq(stores.name, store.name);
  if (problem === undefined) {
    const isLocal = runner !== undefined && runner.region === regionOfStore(ctx.configuration, store.name);
    const seen = { seenAt: sql`now()`, runnerSeenAt: isLocal ? fromNow(runner.staysMs ?? 0) : undefined };
    const recovered = await ctx.db
      .update(stores)
      .set({ problem: null })
      .where(and(named, isNotNull(stores.problem)))
      .returning();
    // Whatever failed meanwhile, as a source or a destination, need not wait out its backoff.
    const hasFailed = and(gt(jobs.failures, 0), isNull(jobs.lease));
    if (recovered.length > 0)
      await ctx.db.update(jobs).set({ failures: 0, problem: null, dueAt: sql`now()` }).where(hasFailed);
    await ctx.db.update(stores).set(seen).where(named);
  } else {
    const unseen = or(isNull(stores.seenAt), lt(stores.seenAt, fromNow(-SEEN_LATELY_MS)));
    await ctx.db.update(stores).set({ problem }).where(and(named, unseen));
  }
  return problem;
}

/** The names of the stores that fail their health probe, as a subquery. */
export const DOWN_STORES = sql`(select coalesce(json_agg(name), '[]') from stores where problem is not null)`;

export async function downStores(db: Database): Promise<string[]> {
  return only(await rows<{ down: string[] }>(db, sql`select ${DOWN_STORES} as down`)).down;
}
