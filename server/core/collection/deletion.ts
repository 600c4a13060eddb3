// Invariant 7: nothing is deleted on the word of a database that may be older than the records. A runner that reaches
// the global store compares the two itself. One that does not relies on a runner that does, through the database:
//
//   the global store's job   reads the time T ── finds no unknown record ── notes T
//   a region's job                                                          deletes what was due by T
//
// A backup holds only a T from before it was made, so a restored database clears nothing that it has itself discarded.

import { and, eq, inArray, lte, type SQL, sql } from "drizzle-orm";
import { codeOf } from "../../../protocol/errors.ts";
import { settings } from "../../../schema/accounts.ts";
import type { CopyRow } from "../../../schema/blobs.ts";
import { strays } from "../../../schema/records.ts";
import { standbyObjects } from "../../../schema/standby.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "../accounts/accounts.ts";
import type { Context } from "../context.ts";
import { objectKey } from "../copies/copies.ts";
import { duePieceIds, forgetPieces, pieceKey } from "../copies/pieces.ts";
import { dueCopies, forgetCopies } from "../copies/references.ts";
import { arrayOf, rows, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { checkIsNotBehind } from "../records/reading.ts";
import { recordAccounts } from "../records/writing.ts";

const CLEARED_UNTIL = "deletions_cleared_until";

/** The time T above, in SQL. */
const CLEARED = sql`least(now(), coalesce((select value::timestamptz from settings where name = ${CLEARED_UNTIL}), '-infinity'))`;

/** How long a step that is to delete spends on records that are late. Their own jobs do the rest. */
const CATCH_UP_MS = 5000;

const HAS_DUE_HOME = sql`id in (
  select v.account_id from stores s, copies c join volumes v on v.id = c.volume_id
  where c.store_name = s.name and c.state = 'deleting' and c.delete_at <= now() and c.role = 'home')`;

/** Throws if the database is behind the records. False while the records lag, and so may still name a copy that is due. */
async function agreesWithRecords(ctx: Context): Promise<boolean> {
  await checkIsNotBehind(ctx);
  const endsAt = ctx.now() + CATCH_UP_MS;
  return recordAccounts(ctx, HAS_DUE_HOME, () => ctx.now() > endsAt);
}

/** The time up to which this process may delete what is due in a store. Throws if the database is behind. */
async function deletableUntil(ctx: Context, store: string): Promise<SQL> {
  try {
    return (await agreesWithRecords(ctx)) ? sql`now()` : CLEARED;
  } catch (error) {
    if (store === ctx.configuration.globalStore || codeOf(error) !== "unavailable") throw error;
    return CLEARED;
  }
}

/** An object to delete: a discarded copy's, a piece, or else a stray or an outdated one of the standby. */
interface Deletable {
  key: string;
  copy?: Pick<CopyRow, "id" | "blobId">;
  pieceId?: string;
}

function isDueStray(store: string, until: SQL): SQL | undefined {
  return and(eq(strays.store, store), lte(strays.deleteAt, until));
}

async function dueIn({ db, configuration }: Context, store: string, until: SQL, most: number): Promise<Deletable[]> {
  const due: Deletable[] = (await dueCopies(db, store, until, most)).map((copy) => ({ key: objectKey(copy.id), copy }));
  for (const pieceId of await duePieceIds(db, store, until, most - due.length))
    due.push({ key: pieceKey(pieceId), pieceId });
  const room = most - due.length;
  const unnamed = await db.select({ key: strays.key }).from(strays).where(isDueStray(store, until)).limit(room);
  if (store !== configuration.globalStore) return [...due, ...unnamed];
  const outdated = db
    .select({ key: standbyObjects.key })
    .from(standbyObjects)
    .where(lte(standbyObjects.deleteAt, until));
  return [...due, ...unnamed, ...(await outdated.limit(room - unnamed.length))];
}

/** What this process may delete from a store now. The records are asked only if something is due. */
export async function deletableIn(ctx: Context, store: string, most: number): Promise<Deletable[]> {
  if ((await dueIn(ctx, store, sql`now()`, 1)).length === 0) return [];
  return dueIn(ctx, store, await deletableUntil(ctx, store), most);
}

export async function forgetDeleted(tx: Transaction, store: string, deleted: Deletable[]): Promise<void> {
  const gone = deleted.flatMap(({ copy }) => copy ?? []);
  await forgetCopies(tx, gone);
  const pieceIds = deleted.flatMap(({ pieceId }) => pieceId ?? []);
  await forgetPieces(tx, pieceIds);
  const keys = deleted.flatMap(({ key, copy, pieceId }) => (copy || pieceId ? [] : key));
  if (keys.length === 0) return;
  await tx.delete(standbyObjects).where(inArray(standbyObjects.key, keys));
  await tx.delete(strays).where(and(isDueStray(store, sql`now()`), inArray(strays.key, keys)));
}

/** Clears what is due in the regions' stores, and wakes their jobs. For a process that reaches the global store. */
export async function clearRegionalDeletions(ctx: Context): Promise<void> {
  const { db, configuration } = ctx;
  const regional = [...ctx.stores.keys()].filter((name) => name !== configuration.globalStore);
  const awaitsClearance = sql`delete_at > ${CLEARED} and delete_at <= now()`;
  const waiting = await rows<{ store: string; time: string }>(
    db,
    sql`
      select name as store, to_json(now()) #>> '{}' as time from unnest(${arrayOf(regional, "text")}) name
      where exists (select from copies where store_name = name and state = 'deleting' and ${awaitsClearance} offset 0)
        or exists (select from pieces where store = name and ${awaitsClearance} offset 0)
        or exists (select from strays where store = name and ${awaitsClearance} offset 0)`,
  );
  const value = waiting[0]?.time;
  if (value === undefined || !(await agreesWithRecords(ctx))) return;
  await db
    .insert(settings)
    .values({ name: CLEARED_UNTIL, value })
    .onConflictDoUpdate({ target: settings.name, set: { value } });
  const accountId = await requireAccountId(db, DEFAULT_ACCOUNT);
  for (const { store } of waiting) await nudge(db, newJob("delete", { store }, { accountId, store }));
}
