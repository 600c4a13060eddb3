import { join } from "node:path";
import { sql } from "drizzle-orm";
import { afterAll, beforeAll, expect, inject, onTestFinished, test } from "vitest";
import journal from "../../migrations/meta/_journal.json" with { type: "json" };
import { range } from "../../protocol/batches.ts";
import { preparedRows, rows } from "../../server/core/database.ts";
import { isServiceRunning } from "../../server/core/recovery/recover.ts";
import { openDatabase } from "../../server/runtimes/node/database.ts";
import { connectPostgres } from "../../server/runtimes/postgres/connect.ts";
import { startPgBouncer } from "../support/pgbouncer.ts";
import { createDatabase, query } from "../support/servers.ts";

let pooler;
beforeAll(async () => {
  const { root, postgres } = inject("shared");
  pooler = await startPgBouncer(join(root, "own-pgbouncer"), postgres);
});
afterAll(() => pooler?.stop());

function connect(url, connections) {
  const { db, close } = connectPostgres(url, connections);
  onTestFinished(close);
  return db;
}

test("starts that come at once through PgBouncer migrate once, and leave no lock behind", async () => {
  const url = await createDatabase(pooler.url);
  await query(url, `alter database ${new URL(url).pathname.slice(1)} set default_transaction_isolation = serializable`);
  const opened = await Promise.all(range(0, 4).map(() => openDatabase(url, "unused")));
  await Promise.all(opened.map(({ close }) => close()));
  expect(await query(url, "select from drizzle.__drizzle_migrations")).toHaveLength(journal.entries.length);
  const locks = "select from pg_locks join pg_database d on d.oid = database and datname = current_database()";
  expect(await query(url, `${locks} where locktype = 'advisory'`)).toEqual([]);
});

test("a start through PgBouncer turns JIT off, on its own connection and on later ones", async () => {
  const url = await createDatabase(pooler.url);
  await query(inject("shared").postgres, `alter database ${new URL(url).pathname.slice(1)} set jit = on`);
  const { db, close } = await openDatabase(url, "unused");
  onTestFinished(close);
  // The transaction holds one connection, so the other statement gets a new one.
  await db.transaction(async (tx) => {
    for (const each of [tx, db]) expect(await rows(each, sql`show jit`)).toEqual([{ jit: "off" }]);
  });
});

test("a prepared statement works when PgBouncer changes the connection, and is then no longer prepared", async () => {
  const url = await createDatabase(pooler.url);
  const db = connect(url, 1);
  const echo = (n) => preparedRows(db, sql`select ${n}::int as n`);
  expect(await echo(1)).toEqual([{ n: 1 }]);
  // This takes the one connection that has the statement.
  await connect(url, 1).transaction(async (tx) => {
    expect(await rows(tx, sql`select from pg_prepared_statements`)).toHaveLength(1);
    for (const n of [2, 3, 4]) expect(await echo(n)).toEqual([{ n }]);
    expect(await rows(db, sql`select from pg_prepared_statements`)).toHaveLength(0);
    expect(await preparedRows(tx, sql`select ${5}::int as n`)).toEqual([{ n: 5 }]);
  });
});

test("a running service is noticed even if it shares PgBouncer's only connection with the one who asks", async () => {
  const db = connect(await createDatabase(pooler.url), 1);
  await db.execute(sql`create table stores as select now() as seen_at`);
  // With a pool of one, the next probe waits for the first look.
  const isRunning = isServiceRunning(db);
  await db.execute(sql`update stores set seen_at = now()`);
  expect(await isRunning).toBe(true);
});
