import { and, eq, type SQL, sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import type { Amount, CollectionRequest, CollectionRound } from "../../../protocol/wire/upkeep.ts";
import { models } from "../../../schema/models.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { forgetOldChanges } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { dropExpiredReleases, expirePublishes, OWNERS_AT_ONCE, purgeVersions } from "../copies/expiry.ts";
import { BLOBS_AT_ONCE, forgetExternalCopies, sweepBlobs } from "../copies/references.ts";
import { arrayOf, type Database, fromNow, only, rows, type Transaction, transact, withRollback } from "../database.ts";
import { jobKey, newJob, nudge, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { applyRetention, expiredIn } from "../models/retention.ts";
import { forgetOldChecks } from "../reporting/check.ts";
import { explainRemoved } from "../volumes/removed-stores.ts";
import { forgetOldActivity } from "./activity.ts";

type Collected = Pick<CollectionRound, "versions" | "publishes" | "unreferenced" | "more">;

/** Gives each phase a transaction. */
type Commit = <T>(work: (tx: Transaction) => Promise<T>) => Promise<T>;

/** A dry run holds its locks to the end, so it looks only so far. */
const DRY_ROUNDS = 100;
/** Retention rules are looked at in turn, some in every round, and each at least this often. */
const RULES = { atOnce: 20, everyMs: 3600_000 };

/** One bounded round of all that collection does in the database. The `delete` jobs then remove the objects. */
export async function collectRound(ctx: Context, db: Database, commit: Commit): Promise<Collected> {
  const publishes = await commit((tx) => expirePublishes(ctx, tx));
  const releases = await commit(dropExpiredReleases);
  const hasRules = await applyRetentionRules(ctx, db, commit);
  const versions = await commit(purgeVersions);
  await commit(forgetExternalCopies);
  const { blobs, ...unreferenced } = await commit((tx) => sweepBlobs(ctx, tx));
  const hasActivity = await forgetOldActivity(db, ctx.now());
  await forgetOldChecks(db);
  await forgetOldChanges(ctx, db);
  const more =
    hasRules || hasActivity || blobs === BLOBS_AT_ONCE || [publishes, releases, versions].includes(OWNERS_AT_ONCE);
  return { versions, publishes, unreferenced, more };
}

/** For the versions that a rule spared while a release needed them. Says whether more rules may be overdue. */
async function applyRetentionRules(ctx: Context, db: Database, commit: Commit): Promise<boolean> {
  const turn = await rows<{ id: string; isOverdue: boolean }>(
    db,
    sql`
      with turn as (
        select id, retained_at < ${fromNow(-RULES.everyMs)} as "isOverdue" from models where retention is not null
        order by retained_at limit ${RULES.atOnce} for no key update skip locked
      ), noted as (update models set retained_at = now() where id = any(array(select id from turn)))
      select * from turn`,
  );
  const isInTurn = sql`id = any(${arrayOf(
    turn.map(({ id }) => id),
    "uuid",
  )})`;
  const isOverfull = sql`(retention->>'keep')::bigint < (select count(*) from versions where model_id = models.id and delete_at is null)`;
  for (const model of await db.select().from(models).where(and(isInTurn, isOverfull))) {
    if ((await expiredIn(ctx, db, model)).versionIds.length === 0) continue;
    await commit(async (tx) => {
      await lockAccount(tx, model.accountId);
      for (const current of await tx.select().from(models).where(eq(models.id, model.id)))
        await applyRetention(ctx, tx, current);
    });
  }
  return turn.filter(({ isOverdue }) => isOverdue).length === RULES.atOnce;
}

export async function collectNow(
  ctx: Context,
  { accountId }: Caller,
  { dryRun, dueBy }: CollectionRequest,
): Promise<CollectionRound> {
  if (dryRun)
    return withRollback(ctx, async (tx) => ({
      ...(await rehearseRounds(ctx, tx)),
      ...(await backlog(ctx, tx, dueBy)),
    }));
  const round = await collectRound(ctx, ctx.db, (work) => transact(ctx, work));
  const left = await backlog(ctx, ctx.db, dueBy);
  // Only at the first call, so that a store which fails is given its backoff.
  for (const store of dueBy === undefined ? ctx.stores.keys() : [])
    await nudge(ctx.db, newJob("delete", { store }, { accountId, store }));
  ctx.wake();
  return { ...round, ...left };
}

async function rehearseRounds(ctx: Context, tx: Transaction): Promise<Collected> {
  const rounds: Collected[] = [];
  do rounds.push(await collectRound(ctx, tx, (work) => work(tx)));
  while (rounds.at(-1)?.more && rounds.length < DRY_ROUNDS);
  return {
    versions: sum(rounds, ({ versions }) => versions),
    publishes: sum(rounds, ({ publishes }) => publishes),
    unreferenced: {
      copies: sum(rounds, ({ unreferenced }) => unreferenced.copies),
      bytes: sum(rounds, ({ unreferenced }) => unreferenced.bytes),
    },
    more: rounds.at(-1)?.more ?? false,
  };
}

/** Why nothing can be deleted from a store now, if that is so, as a subquery. */
function problemOf(store: SQL | string): SQL {
  return sql`(
    select coalesce(s.problem, j.problem) from stores s
    left join jobs j on j.key = ${jobKey("delete", { store: sql`s.name` })} and j.failures >= ${STUCK_AFTER_FAILURES} where s.name = ${store})`;
}

async function backlog(
  ctx: Context,
  db: Database,
  asked: string | undefined,
): Promise<Omit<CollectionRound, keyof Collected>> {
  const dueBy =
    asked ??
    new Date(
      only(await rows<{ ms: number }>(db, sql`select (extract(epoch from now()) * 1000)::float8 as ms`)).ms,
    ).toISOString();
  // No store's objects are deleted while the global store's records cannot be compared with the database.
  const groups = await rows<Amount & { isDue: boolean; store: string; problem: string | null }>(
    db,
    sql`
      select c.delete_at <= ${dueBy}::timestamptz as "isDue", c.store_name as store,
        coalesce(${problemOf(sql`c.store_name`)}, ${problemOf(ctx.configuration.globalStore)}) as problem,
        count(*)::int as copies, sum(c.size)::float8 as bytes
      from copies c where c.state = 'deleting' and c.store_name is not null group by 1, c.store_name`,
  );
  const total = (chosen: Amount[]): Amount => ({
    copies: sum(chosen, ({ copies }) => copies),
    bytes: sum(chosen, ({ bytes }) => bytes),
  });
  const due = groups.filter(({ isDue }) => isDue);
  return {
    dueBy,
    due: total(due),
    waiting: total(groups.filter(({ isDue }) => !isDue)),
    problems: due.flatMap(({ store, problem }) => (ctx.stores.has(store) ? (problem ?? []) : explainRemoved(store))),
  };
}
