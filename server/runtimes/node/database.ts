import { existsSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { sql } from "drizzle-orm";
import type { PostgresJsDatabase } from "drizzle-orm/postgres-js";
import { migrate } from "drizzle-orm/postgres-js/migrator";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { Database } from "../../core/database.ts";
import type { Log } from "../../core/log.ts";
import type { OutageState } from "../../core/memory/outage-state.ts";
import { Breaker } from "../postgres/breaker.ts";
import { type Connected, connectPostgres, openPool } from "../postgres/connect.ts";
import { lockDataFolder } from "./folder-lock.ts";

const POOL_CONNECTIONS = 10;
const EMBEDDED_FOLDER = "database";
/** Any number that all Warmstart processes agree on. */
const MIGRATION_LOCK = 0x7761726d;

const migrationsFolder = join(dirname(createRequire(import.meta.url).resolve("warmstart/package.json")), "migrations");

/** The Postgres at `url`, or else the embedded one in `data`, with all migrations applied. */
export async function openDatabase(url: string | undefined, data: string): Promise<Connected> {
  if (!url?.trim()) return openEmbedded(data, { migrates: true });
  const connected = connect(url);
  try {
    await migratePostgres(connected.db);
  } catch (error) {
    await connected.close();
    throw unusable(error);
  }
  return connected;
}

/** The same database, with nothing made or migrated. Nothing if it would be an embedded one, and there is none yet. */
export async function openUnmigrated(url: string | undefined, data: string): Promise<Connected | undefined> {
  if (url?.trim()) return connect(url);
  return existsSync(join(data, EMBEDDED_FOLDER)) ? openEmbedded(data, { migrates: false }) : undefined;
}

/** The Postgres at `url`, for a process that outlives its outages. Nothing is connected or migrated yet. */
export function openBreaker(url: string, outage: OutageState, log: Log): Breaker {
  try {
    return new Breaker({ open: (options) => openPool(url, POOL_CONNECTIONS, options), outage, log });
  } catch (error) {
    throw unusable(error);
  }
}

export function unusable(error: unknown): WarmstartError {
  const hint = "It reads like postgres://USER:PASSWORD@HOST:5432/DATABASE.";
  return new WarmstartError("unavailable", `Cannot use the Postgres at DATABASE_URL: ${messageOf(error)}`, hint);
}

function connect(url: string): Connected {
  try {
    return connectPostgres(url.trim(), POOL_CONNECTIONS);
  } catch (error) {
    throw unusable(error);
  }
}

/**
 * Postgres compiles a statement whose cost it overestimates, which takes ten times as long as running ours. A pooler
 * passes no setting on, so this makes `off` the role's default in this database. It leaves a choice that the operator
 * made there or in DATABASE_URL.
 */
const TURN_OFF_JIT = sql`
  do $$ begin
    if exists (select from pg_settings where name = 'jit' and setting = 'on' and source not in ('database user', 'client')) then
      execute format('alter role session_user in database %I set jit = off', current_database());
      set jit = off;
    end if;
  exception when insufficient_privilege or read_only_sql_transaction then null;
  end $$`;

/** One transaction does all of it, since a pooler keeps a connection for no longer. */
export function migratePostgres(db: Database): Promise<void> {
  return db.transaction(
    async (tx) => {
      // Processes that start together take turns.
      await tx.execute(sql`select pg_advisory_xact_lock(${MIGRATION_LOCK})`);
      await tx.execute(TURN_OFF_JIT);
      await migrate(tx as Database as PostgresJsDatabase, { migrationsFolder });
    },
    // Whatever the database's default, each must see what the one before it did.
    { isolationLevel: "read committed" },
  );
}

async function openEmbedded(data: string, { migrates }: { migrates: boolean }): Promise<Connected> {
  const unlock = await lockDataFolder(data);
  const [{ PGlite }, embedded, migrator] = await Promise.all([
    import("@electric-sql/pglite"),
    import("drizzle-orm/pglite"),
    import("drizzle-orm/pglite/migrator"),
  ]);
  const folder = join(data, EMBEDDED_FOLDER);
  if (!existsSync(folder)) {
    // The first start takes seconds. Stopping it must not leave half a database under the real name.
    const draft = `${folder}.new`;
    await rm(draft, { recursive: true, force: true });
    await (await PGlite.create(draft)).close();
    await rename(draft, folder);
  }
  const client = await PGlite.create(folder);
  const db = embedded.drizzle(client, { casing: "snake_case" });
  if (migrates) await migrator.migrate(db, { migrationsFolder });
  return { db, close: () => client.close().finally(unlock) };
}
