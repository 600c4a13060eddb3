import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import {
  type IndexColumn,
  type PgDatabase,
  PgDialect,
  type PgInsertValue,
  type PgQueryResultHKT,
  type PgTable,
  type PgUpdateSetSource,
} from "drizzle-orm/pg-core";
import { sha256Hex } from "../../protocol/checksums.ts";
import { codeOf } from "../../protocol/errors.ts";
import type { Page, PageQuery } from "../../protocol/wire/common.ts";

/** Postgres or PGlite, inside a transaction or not. */
export type Database = PgDatabase<PgQueryResultHKT>;

/** Marks the functions that take row locks or make several changes. */
export type Transaction = Parameters<Parameters<Database["transaction"]>[0]>[0];

/** The part of a `Context` that a transaction needs. */
export interface DatabaseContext {
  db: Database;
  /** Tells the runners that a job may be due. */
  wake(): void;
}

const DEADLOCK = "40P01";
const DEADLOCK_TRIES = 4;

/**
 * Runs `work` in a transaction, then wakes the runners for any job that it queued. `work` makes no network call
 * (invariant 8), so it is safe to repeat after a deadlock. To keep those rare, take locks in this order:
 * account, publish, volume, blobs by id, jobs.
 */
export async function transact<T>(ctx: DatabaseContext, work: (tx: Transaction) => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      const result = await ctx.db.transaction(work);
      ctx.wake();
      return result;
    } catch (error) {
      if (codeOf(error) !== DEADLOCK || tries === DEADLOCK_TRIES) throw error;
    }
  }
}

/** Runs `work` and then rolls it back, to see what it would do. */
export async function withRollback<T>(ctx: DatabaseContext, work: (tx: Transaction) => Promise<T>): Promise<T> {
  const undo = new Error("dry run");
  const results: T[] = [];
  await transact(ctx, async (tx) => {
    results.push(await work(tx));
    throw undo;
  }).catch((error: unknown) => {
    if (error !== undo) throw error;
  });
  return only(results);
}

/** Runs plain SQL. The drivers disagree on `bigint`, so select such values as `float8`. */
export async function rows<Row>(db: Database, query: SQL): Promise<Row[]> {
  return unwrap(await db.execute(query));
}

const DIALECT = new PgDialect();

/** The same for a statement so frequent that planning it each time would cost more than running it. */
export async function preparedRows<Row>(db: Database, query: SQL): Promise<Row[]> {
  const statement = DIALECT.sqlToQuery(query);
  // A name stands for one text, and has 63 bytes at most.
  const name = sha256Hex(statement.sql).slice(0, 32);
  return unwrap(await db._.session.prepareQuery(statement, undefined, name, false).execute());
}

function unwrap<Row>(reply: unknown): Row[] {
  const result = reply as Row[] | { rows: Row[] };
  return "rows" in result ? result.rows : result;
}

/** The row of a statement that always gives one. */
export function only<Row>([row]: Row[]): Row {
  if (row === undefined) throw new Error("A statement that must give a row gave none.");
  return row;
}

/** Inserts a row or, if `target` matches one that exists, gives that the values in `set`. Returns the row. */
export async function upsert<Table extends PgTable>(
  db: Database,
  table: Table,
  target: IndexColumn | IndexColumn[],
  { values, set }: { values: PgInsertValue<Table>; set: PgUpdateSetSource<Table> },
): Promise<Table["$inferSelect"]> {
  return only(await db.insert(table).values(values).onConflictDoUpdate({ target, set }).returning());
}

/** A list as one parameter, however long it is. */
export function arrayOf(values: Iterable<string>, type: "uuid" | "text"): SQL {
  const literal = `{${Array.from(values, (value) => `"${value.replace(/["\\]/g, "\\$&")}"`).join(",")}}`;
  // With a cast from text, Postgres would parse it again for each row that a condition is tried on.
  return sql`${literal}::${sql.raw(type)}[]`;
}

/** True where a column of UUIDs has one of these ids, or the id of one of these rows. */
export function isAnyOf(column: SQLWrapper, listed: readonly (string | { id: string })[]): SQL {
  const ids = listed.map((each) => (typeof each === "string" ? each : each.id));
  return sql`${column} = any(${arrayOf(ids, "uuid")})`;
}

export function asJson(value: unknown): SQL {
  return sql`${JSON.stringify(value)}::text::jsonb`;
}

/** A moment as the API writes it. The drivers disagree on times too. */
export function isoOf(moment: SQL): SQL {
  return sql`to_char((${moment}) at time zone 'utc', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;
}

/** A moment on the database's clock. */
export function fromNow(ms: number): SQL {
  return sql`now() + ${ms}::float8 * interval '1 millisecond'`;
}

/** A column of bytes as base64. Encoding it there saves the service two copies of it. */
export function inBase64(column: string): SQL {
  return sql.raw(`replace(encode(${column}, 'base64'), chr(10), '')`);
}

/** Makes a page of rows that were fetched with a limit of one more than it holds. */
export function toPage<T>(found: T[], { limit }: PageQuery, cursorOf: (last: T) => string): Page<T> {
  const last = found.length > limit ? found[limit - 1] : undefined;
  return { items: found.slice(0, limit), cursor: last && cursorOf(last) };
}

export function mapPage<T, U>(page: Page<T>, change: (item: T) => U): Page<U> {
  return { ...page, items: page.items.map(change) };
}
