// Gets the standby's states into the global store, and marks the objects that they outdate.

import { and, eq, isNotNull, isNull, type SQL, sql } from "drizzle-orm";
import { inPages, inParallel } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { standbyObjects } from "../../../schema/standby.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { currentSecret } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, fromNow, only, rows, type Transaction } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { STANDBY_FOLDER, sealObject } from "./layout.ts";

/** Between two looks at the database. */
const STATES_AT_ONCE = 60;

export interface NewState {
  subject: string;
  /** Null for a subject that has been deleted. That state stays for good, so that no earlier one can come back. */
  value: object | null;
  endpointId?: string;
  pages?: string[];
}

/** Later than every object of these subjects, even if the database's clock has been set back. */
export async function nextMicrosecond(db: Database, subjects: string[]): Promise<number> {
  const query = sql`
    select greatest((extract(epoch from clock_timestamp()) * 1000000)::bigint, max(made_at) + 1)::float8 as next
    from standby_objects where subject = any(${arrayOf(subjects, "text")})`;
  return only(await rows<{ next: number }>(db, query)).next;
}

/** The caller holds the lock under which it read the values, so the order of states is the order of changes. */
export async function addStates(ctx: Context, tx: Transaction, accountId: string, states: NewState[]): Promise<void> {
  if (states.length === 0) return;
  const secret = await currentSecret(ctx, tx);
  const subjects = states.map(({ subject }) => subject);
  const madeAt = await nextMicrosecond(tx, subjects);
  const added = states.map(({ subject, value, endpointId, pages = [] }) => {
    const object = sealObject(secret, { subject, madeAt, isPage: false }, JSON.stringify(value));
    return { ...object, subject, madeAt, accountId, endpointId, pages };
  });
  for (const page of inPages(added, PAGE_FILES)) await tx.insert(standbyObjects).values(page);
}

export async function putObject(ctx: Context, { key, body }: { key: string; body: string }): Promise<void> {
  await storeNamed(ctx, ctx.configuration.globalStore).putBytes(key, Buffer.from(body));
  ctx.memory.standby.owed.delete(key);
}

/** Readers may still be using what is outdated, so it stays as long as a discarded copy does. */
export async function outdate({ configuration }: Context, db: Database, where: SQL): Promise<void> {
  const outdated = { body: null, deleteAt: fromNow(configuration.policy.deleteAfterMs) };
  await db
    .update(standbyObjects)
    .set(outdated)
    .where(and(isNull(standbyObjects.deleteAt), where));
}

export function hasUnwrittenStates(accountId: string): SQL {
  return sql`exists (select from standby_objects where account_id = ${accountId} and body is not null)`;
}

/**
 * The next states that an account has to write, the latest first. The process holds those of keys and endpoints meanwhile.
 * With no account, it takes those alone, of all accounts.
 */
export async function takeUnwritten(
  { db, memory }: Context,
  accountId?: string,
): Promise<{ key: string; body: string }[]> {
  const next = await db
    .select({ key: standbyObjects.key, body: sql<string>`body` })
    .from(standbyObjects)
    .where(
      and(
        accountId ? eq(standbyObjects.accountId, accountId) : sql`subject not like 'versions/%'`,
        isNotNull(standbyObjects.body),
      ),
    )
    .orderBy(sql`made_at desc`)
    .limit(STATES_AT_ONCE);
  for (const { key, body } of next)
    if (!key.startsWith(`${STANDBY_FOLDER}versions/`)) memory.standby.owed.set(key, body);
  return next;
}

/** Every writer of a state writes the same bytes. False if it stopped early. */
export async function writeStates(ctx: Context, accountId: string, shouldStop: () => boolean): Promise<boolean> {
  do {
    const next = await takeUnwritten(ctx, accountId);
    if (next.length === 0) return true;
    await inParallel(next, STORE_CALLS_AT_ONCE, (state) => putObject(ctx, state));
    const keys = next.map(({ key }) => key);
    const isWritten = sql`key = any(${arrayOf(keys, "text")})`;
    const isEarlier = sql`key in (
      select earlier.key from (select * from standby_objects where ${isWritten}) written
      join standby_objects earlier on earlier.subject = written.subject and earlier.made_at < written.made_at
      where not written.pages @> to_jsonb(earlier.key))`;
    await outdate(ctx, ctx.db, isEarlier);
    await ctx.db.update(standbyObjects).set({ body: null }).where(isWritten);
    if (next.length < STATES_AT_ONCE) return true;
  } while (!shouldStop());
  return false;
}
