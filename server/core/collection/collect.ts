// A round of collection, as the job runs it and as `warmstart gc` does.

import { type SQL, sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import type { Amount, CollectionRequest, CollectionRound } from "../../../protocol/wire/upkeep.ts";
import { forgetOldChanges } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { forgetSpareParts } from "../copies/fill-parts.ts";
import { forgetOldReaders } from "../copies/fill-readers.ts";
import { discardSparePieces, PIECES_AT_ONCE } from "../copies/pieces.ts";
import { BLOBS_AT_ONCE, dueCopies, forgetCopies, OWNERS_AT_ONCE, sweepBlobs } from "../copies/references.ts";
import { type Database, isoOf, only, rows, type Transaction, transact, withRollback } from "../database.ts";
import { forgetOldEvents } from "../events/listing.ts";
import { type Commit, jobKey, newJob, nudge, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { forgetOldChecks } from "../reporting/check.ts";
import { explainRemoved } from "../volumes/removed-stores.ts";
import { applyRetentionRules, dropExpiredReleases, expireUploads, forgetOldActivity, purgeVersions } from "./expiry.ts";

type Collected = Pick<CollectionRound, "versions" | "publishes" | "unreferenced" | "more">;

/** A dry run holds its locks to the end, so it looks only so far. */
const DRY_ROUNDS = 100;

/** One bounded round of all that collection does in the database. The `delete` jobs then remove the objects. */
export async function collectRound(ctx: Context, db: Database, commit: Commit): Promise<Collected> {
  const publishes = await commit((tx) => expireUploads(ctx, tx));
  const releases = await commit(dropExpiredReleases);
  const hasRules = await applyRetentionRules(ctx, db, commit);
  const versions = await commit(purgeVersions);
  // Objects in users' buckets are their owners', so only the rows go (invariant 7).
  await commit(async (tx) => forgetCopies(tx, await dueCopies(tx, null, sql`now()`, BLOBS_AT_ONCE)));
  const { blobs, ...unreferenced } = await commit((tx) => sweepBlobs(ctx, tx));
  const sparePieces = await discardSparePieces(ctx, db);
  await forgetSpareParts(db);
  await forgetOldReaders(db);
  const hasActivity = await forgetOldActivity(db, ctx.now());
  await forgetOldChecks(db);
  await forgetOldChanges(ctx, db);
  await forgetOldEvents(db);
  const more =
    hasRules ||
    hasActivity ||
    sparePieces === PIECES_AT_ONCE ||
    blobs === BLOBS_AT_ONCE ||
    [publishes, releases, versions].includes(OWNERS_AT_ONCE);
  return { versions, publishes, unreferenced, more };
}

export async function collectNow(
  ctx: Context,
  { accountId }: Caller,
  request: CollectionRequest,
): Promise<CollectionRound> {
  const { dryRun, dueBy } = request;
  if (dryRun) return withRollback(ctx, async (tx) => withBacklog(ctx, tx, await dryRounds(ctx, tx), dueBy));
  const round = await collectRound(ctx, ctx.db, (work) => transact(ctx, work));
  const report = await withBacklog(ctx, ctx.db, round, dueBy);
  // Only at the first call, so that a store which fails is given its backoff.
  for (const store of dueBy === undefined ? ctx.stores.keys() : [])
    await nudge(ctx.db, newJob("delete", { store }, { accountId, store }));
  ctx.wake();
  return report;
}

function total(amounts: Amount[]): Amount {
  return { copies: sum(amounts, ({ copies }) => copies), bytes: sum(amounts, ({ bytes }) => bytes) };
}

async function dryRounds(ctx: Context, tx: Transaction): Promise<Collected> {
  const rounds: Collected[] = [];
  do rounds.push(await collectRound(ctx, tx, (work) => work(tx)));
  while (rounds.at(-1)?.more && rounds.length < DRY_ROUNDS);
  return {
    versions: sum(rounds, ({ versions }) => versions),
    publishes: sum(rounds, ({ publishes }) => publishes),
    unreferenced: total(rounds.map(({ unreferenced }) => unreferenced)),
    more: rounds.at(-1)?.more ?? false,
  };
}

/** Why nothing can be deleted from a store now, if that is so, as a subquery. */
function problemOf(store: SQL | string): SQL {
  return sql`(
    select coalesce(s.problem, j.problem) from stores s
    left join jobs j on j.key = ${jobKey("delete", { store: sql`s.name` })} and j.failures >= ${STUCK_AFTER_FAILURES}
    where s.name = ${store})`;
}

/** Adds to a round what is still to be deleted from the stores. */
async function withBacklog(ctx: Context, db: Database, round: Collected, asked?: string): Promise<CollectionRound> {
  const dueBy = asked ?? only(await rows<{ now: string }>(db, sql`select ${isoOf(sql`now()`)} as now`)).now;
  // No store's objects are deleted while the global store's records cannot be compared with the database.
  const groups = await rows<Amount & { isDue: boolean; store: string; problem: string | null }>(
    db,
    sql`
      select c.delete_at <= ${dueBy}::timestamptz as "isDue", c.store_name as store,
        coalesce(${problemOf(sql`c.store_name`)}, ${problemOf(ctx.configuration.globalStore)}) as problem,
        count(*)::int as copies, sum(c.size)::float8 as bytes
      from (
        select store_name, size, delete_at from copies where state = 'deleting' and store_name is not null
        union all select store, size, delete_at from pieces where delete_at is not null
      ) c group by 1, c.store_name`,
  );
  const due = groups.filter(({ isDue }) => isDue);
  const problems = due.flatMap(({ store, problem }) =>
    ctx.stores.has(store) ? (problem ?? []) : explainRemoved(store),
  );
  return { ...round, dueBy, due: total(due), waiting: total(groups.filter(({ isDue }) => !isDue)), problems };
}
