// Compares the standby in the store with its rows, for `check` and `recover`.

import { isNull, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { Finding } from "../../../protocol/wire/upkeep.ts";
import { standbyObjects, standbyVersions } from "../../../schema/standby.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "../accounts/accounts.ts";
import type { Context } from "../context.ts";
import { arrayOf, rows, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { renewStandby } from "./changes.ts";
import { endpointSubject, keySubject, NOTES, parseName, STANDBY_FOLDER, versionSubject } from "./layout.ts";
import { addStates, outdate } from "./objects.ts";

/** True of the row `o` if it is a state that the store should have, or a page that such a state names. */
const IS_EXPECTED = sql`o.delete_at is null and exists (
  select from standby_objects state where state.subject = o.subject and state.body is null and state.delete_at is null
    and (state.key = o.key and state.pages is not null or state.pages @> to_jsonb(o.key)))`;

/** Looks for objects that a page of the global store's listing lacks, and has the standby written again if there are any. */
export async function findMissingStandby(
  ctx: Context,
  after: string,
  listed: string[],
  isLast: boolean,
): Promise<Finding[]> {
  const isInPage = sql`key > ${after} and ${isLast ? sql`true` : sql`key <= ${listed.at(-1)}`}`;
  const unlisted = sql`
    select key from standby_objects o where ${isInPage} and key <> all(${arrayOf(listed, "text")}) and ${IS_EXPECTED} limit 20`;
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  for (const { key } of await rows<{ key: string }>(ctx.db, unlisted)) {
    // It may have been written since the listing.
    if ((await store.sizeOf(key)) !== undefined) continue;
    await renewStandby(ctx.db);
    const message = `The standby lacks ${key}, so workers could not all start without the database. It is being written again.`;
    return [{ level: "warning", message }];
  }
  return [];
}

/** Gives rows to the standby's objects that have none, and says how many those were. */
async function adoptObjects(ctx: Context, accountId: string): Promise<number> {
  const found: (typeof standbyObjects.$inferInsert)[] = [];
  for await (const key of storeNamed(ctx, ctx.configuration.globalStore).list("", STANDBY_FOLDER)) {
    const name = parseName(key);
    if (name && !name.subject.startsWith(NOTES))
      found.push({ key, subject: name.subject, madeAt: name.madeAt, accountId, pages: name.isPage ? null : [] });
  }
  let count = 0;
  for (const page of inPages(found, PAGE_FILES))
    count += (await ctx.db.insert(standbyObjects).values(page).onConflictDoNothing().returning()).length;
  return count;
}

/** The subjects that the database has. */
async function subjectsIn({ db }: Context): Promise<Set<string>> {
  const keys = await rows<{ name: string }>(db, sql`select unnest(array[hash, access_key_id]) as name from keys`);
  const endpoints = await rows<{ account: string; name: string }>(
    db,
    sql`select a.name as account, e.name from endpoints e join accounts a on a.id = account_id`,
  );
  const versions = await rows<{ account: string; model: string; version: string }>(
    db,
    sql`
      select a.name as account, m.name as model, v.hash as version from versions v join models m on m.id = v.model_id
      join accounts a on a.id = m.account_id where v.id in (select version_id from release_versions)`,
  );
  return new Set([
    ...keys.map(({ name }) => keySubject(name)),
    ...endpoints.map(({ account, name }) => endpointSubject(account, name)),
    ...versions.map((each) => versionSubject(each.account, each)),
  ]);
}

/**
 * After a replay the standby may be ahead of the database or behind it, so all of it gets a new state. The service's
 * jobs write that, since a backup that is only being tried out must change nothing in the store.
 */
export async function recoverStandby(ctx: Context, hasReplayed: boolean): Promise<void> {
  const accountId = await requireAccountId(ctx.db, DEFAULT_ACCOUNT);
  if ((await adoptObjects(ctx, accountId)) === 0 && !hasReplayed) return;
  const alive = await subjectsIn(ctx);
  await transact(ctx, async (tx) => {
    const known = await tx
      .selectDistinct({ subject: standbyObjects.subject })
      .from(standbyObjects)
      .where(isNull(standbyObjects.deleteAt));
    const ended = known.map(({ subject }) => subject).filter((subject) => !alive.has(subject));
    const versions = ended.filter((subject) => subject.startsWith("versions/"));
    const isOfEndedVersion = sql`subject = any(${arrayOf(versions, "text")})`;
    await tx.delete(standbyVersions).where(isOfEndedVersion);
    await outdate(ctx, tx, isOfEndedVersion);
    await tx.update(standbyVersions).set({ pages: null, draft: null, isStale: true, step: sql`step + 1` });
    const deletions = ended.flatMap((subject) => (subject.startsWith("versions/") ? [] : { subject, value: null }));
    await addStates(ctx, tx, accountId, deletions);
    await renewStandby(tx);
  });
}
