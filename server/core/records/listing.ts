// Lists the records in the global store, and finds those that the database lacks.

import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { CHANGE_FOLDER, parseRecordName } from "../../../protocol/records.ts";
import { settings } from "../../../schema/accounts.ts";
import { records } from "../../../schema/records.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { INSTALLATION_ID } from "./outbox.ts";

const COMPARED_TO = "records_compared_to";
const NAMES_AT_ONCE = 1000;
/** A record is named before its transaction commits, so one with an earlier name can still follow a recent one. */
const SETTLED_MS = 10 * 60_000;

/** The names of the store's records, in order and in pages. */
export async function* recordNames(ctx: Context, after = ""): AsyncIterable<string[]> {
  let page: string[] = [];
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  for await (const key of store.list(after && CHANGE_FOLDER + after, CHANGE_FOLDER)) {
    const name = key.slice(CHANGE_FOLDER.length);
    if (parseRecordName(name) && page.push(name) === NAMES_AT_ONCE) {
      yield page;
      page = [];
    }
  }
  if (page.length > 0) yield page;
}

/** Those of the names that the database has no row for. */
export async function unknownAmong(db: Database, names: string[]): Promise<string[]> {
  const isListed = sql`name = any(${arrayOf(names, "text")})`;
  const known = await db.select({ name: records.name }).from(records).where(isListed);
  const has = new Set(known.map(({ name }) => name));
  return names.filter((name) => !has.has(name));
}

/**
 * Invariant 7: a database that is older than the store takes the objects of later versions for garbage. This throws
 * if it is, so that a runner which starts before `warmstart recover` deletes nothing.
 */
export async function checkIsNotBehind(ctx: Context): Promise<void> {
  const known = new Map((await ctx.db.select().from(settings)).map(({ name, value }) => [name, value]));
  for await (const names of recordNames(ctx, known.get(COMPARED_TO))) {
    const ours = names.filter((name) => parseRecordName(name)?.installation === known.get(INSTALLATION_ID));
    if ((await unknownAmong(ctx.db, ours)).length > 0)
      throw new WarmstartError(
        "conflict",
        "The global store has records that the database lacks, as after a restore from a backup. Nothing is deleted until `warmstart recover` has been run.",
      );
    const value = names.findLast((name) => Number(parseRecordName(name)?.madeAtMs) < ctx.now() - SETTLED_MS);
    if (!value) continue;
    const set = { name: COMPARED_TO, value };
    await ctx.db.insert(settings).values(set).onConflictDoUpdate({ target: settings.name, set });
  }
}
