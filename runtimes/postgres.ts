// The driver is `pg` because its clients never reconnect. A transaction that loses its connection must fail, and
// not go on in a new one, where it would write half of its changes or roll back another's.

import { drizzle, NodePgSession } from "drizzle-orm/node-postgres";
import { PgDialect } from "drizzle-orm/pg-core";
import pg from "pg";
import type { Database } from "../core/database.ts";

export interface Connected {
  db: Database;
  close(): Promise<void>;
}

const CONNECT_MS = 10_000;
/** How long closing waits for the statements in progress. */
const CLOSE_MS = 5000;
const NAMING = { casing: "snake_case" } as const;
const DIALECT = new PgDialect(NAMING);

class Connection extends pg.Client {
  constructor(settings?: pg.ClientConfig) {
    // Given to the pool, this would also limit the wait for a free connection.
    super({ ...settings, connectionTimeoutMillis: CONNECT_MS, keepAlive: true });
    // Its statements fail with the same error. Unheard, the event would end the process.
    this.on("error", () => {});
  }
}

function settingsFor(url: string): pg.ClientConfig {
  // The driver would read any other text as a database on a host of its own choosing.
  if (!/^postgres(ql)?:\/\//.test(url)) throw new Error("it does not start with postgres://");
  // So that `sslmode` means what it means to psql.
  return { connectionString: `${url}${url.includes("?") ? "&" : "?"}uselibpqcompat=true` };
}

/** Runs `work` on one connection of its own. */
export async function withConnection<T>(url: string, work: (client: pg.Client) => Promise<T>): Promise<T> {
  const client = new Connection(settingsFor(url));
  await client.connect();
  return work(client).finally(() => client.end());
}

/**
 * As the pool's own `query` does, this drops a connection whose statement failed. But it first lets Postgres finish
 * its answer: `wrangler dev` falls over if the rest of one finds the socket closed.
 */
async function queryOn(pool: pg.Pool, statement: pg.QueryConfig, values?: unknown[]): Promise<pg.QueryResult> {
  const client = await pool.connect();
  try {
    const result = await client.query(statement, values);
    client.release();
    return result;
  } catch (error) {
    await client.query("").catch(() => {});
    client.release(true);
    throw error;
  }
}

export function connectPostgres(url: string, connections: number): Connected {
  const pool = new pg.Pool({ ...settingsFor(url), Client: Connection, max: connections, idleTimeoutMillis: 0 });
  const open = new Set<pg.Client>();
  pool.on("connect", (client) => open.add(client));
  pool.on("remove", (client) => open.delete(client));
  // An idle connection has been lost, and the pool has dropped it.
  pool.on("error", () => {});

  const db: Database = drizzle(Object.assign(pool, { query: queryOn.bind(null, pool) }), NAMING);
  // Drizzle's own keeps its place in the pool for ever if `begin` fails, as it does at every restart of Postgres.
  db.transaction = async (work, config) => {
    const client = await pool.connect();
    const session = new NodePgSession<Record<string, never>, Record<string, never>>(client, DIALECT, undefined);
    return session.transaction(work, config).finally(() => client.release());
  };
  const close = async (): Promise<void> => {
    const deadline = setTimeout(() => {
      for (const client of open) void client.end();
    }, CLOSE_MS);
    await pool.end().finally(() => clearTimeout(deadline));
  };
  return { db, close };
}
