// A transaction that loses its connection must fail, and not go on in a new one, where it would write half of its
// changes or roll back another's. The driver's 3.4 line did go on; test/servers/connections.test.ts holds it to this.
// Nothing relies on a session's state, so a pooler may give each transaction another connection.

import pLimit from "p-limit";
import postgres from "postgres";
import { codeOf } from "../../../protocol/errors.ts";
import type { Database } from "../../core/database.ts";
import { databaseOn, type Session, type Statement } from "./session.ts";
import { type Settings, settingsOf } from "./settings.ts";
import type { Variables } from "./url.ts";

export interface Connected {
  db: Database;
  close(): Promise<void>;
}

export interface Pool {
  session: Session;
  close(seconds?: number): Promise<void>;
}

interface PoolOptions {
  /** The defaults for what the URL leaves out. */
  variables?: Variables;
  prepares?: boolean;
  /** It is for a `WatchedPool`'s probe, and has one connection. */
  isProbe?: boolean;
}

/** How long closing waits for the statements in progress. */
const CLOSE_SECONDS = 5;
/** Transactions may wait for locks while they hold a connection. Resolves open none, so the rest is always there for them. */
const TRANSACTIONS_SHARE = 0.7;
const OIDS = { bytea: 17, unknown: 705, date: 1082, timestamp: 1114, timestamptz: 1184 };
/** A prepared statement is missing, or is there already: a pooler has changed the connection behind ours. */
const PREPARED_NAME_LOST = ["26000", "42P05"];
/** A migration has changed what a prepared statement gives. */
const PLAN_IS_OUTDATED = "0A000";

const POOL: Settings["options"] = {
  // A statement waits for a free connection, and never behind one that may be waiting for a lock.
  max_pipeline: 1,
  max_lifetime: null,
  // The driver's own pause between attempts grows to 20 s, and fails statements long after Postgres is back.
  backoff: 0.02,
  fetch_types: false,
  onnotice: false,
  // Drizzle parses these itself.
  types: {
    moment: {
      to: OIDS.timestamptz,
      from: [OIDS.date, OIDS.timestamp, OIDS.timestamptz],
      parse: String,
      serialize: String,
    },
  },
};

/** A probe keeps trying all through an outage, which must not burden a Postgres that is out of connections. */
const PROBE_POOL: Settings["options"] = { max: 1, backoff: 0.2 };

function queryOf(sql: postgres.ISql, statement: Statement, prepare: boolean): postgres.PendingQuery<[]> {
  const { text, values, asLists } = statement;
  // For a value without a type the driver would first ask Postgres, which is a second round trip. `unknown` is the
  // type of a quoted literal: Postgres infers the real one as it runs the statement.
  const typed = values.map((value) =>
    sql.typed(value ?? null, value instanceof Uint8Array ? OIDS.bytea : OIDS.unknown),
  );
  const query = sql.unsafe<[]>(text, typed as postgres.ParameterOrJSON<never>[], { prepare });
  if (asLists) query.values();
  return query;
}

/** Nothing is prepared here, since a name that a pooler has lost would end the whole transaction. */
function inTransaction(sql: postgres.TransactionSql): Session {
  return {
    run: (statement) => queryOf(sql, statement, false),
    begin: <T>(work: (session: Session) => Promise<T>) =>
      sql.savepoint((inner) => work(inTransaction(inner))) as Promise<T>,
  };
}

/** Errors are told by their deepest cause, and that of a failed handshake on the edge runtime is "internal error". */
function rethrowPlainly(error: unknown): never {
  if (error instanceof Error && "code" in error && error.code === "TLS_HANDSHAKE_FAILED") error.cause = undefined;
  throw error;
}

function onPool(sql: postgres.Sql, prepares: boolean): Session {
  let canPrepare = prepares;
  const transactions = pLimit(Math.ceil(sql.options.max * TRANSACTIONS_SHARE));
  const run = async (statement: Statement): Promise<unknown> => {
    if (statement.isPrepared && canPrepare) {
      try {
        // Outside a batch the driver hides these errors by trying again, at three round trips every time.
        return (await sql.batch([queryOf(sql, statement, true)]))[0];
      } catch (error) {
        if (PREPARED_NAME_LOST.includes(codeOf(error) ?? "")) canPrepare = false;
        else if (codeOf(error) !== PLAN_IS_OUTDATED) throw error;
      }
    }
    return queryOf(sql, statement, false);
  };
  return {
    run: (statement) => run(statement).catch(rethrowPlainly),
    begin: <T>(work: (session: Session) => Promise<T>) =>
      transactions(() => sql.begin((tx) => work(inTransaction(tx)))).catch(rethrowPlainly) as Promise<T>,
  };
}

/** Whether a connection was never made because it had TLS, or because it had none. An untrusted certificate is not that. */
function isEncryptionRefused(error: unknown): boolean {
  const { code, severity, message } = error as Partial<postgres.PostgresError>;
  // 28000 is the answer of pg_hba.conf. Poolers say it in words.
  if (severity === "FATAL") return code === "28000" || /(SSL|TLS).* required|insecure/i.test(message ?? "");
  return /^(SSL_NOT_SUPPORTED|TLS_HANDSHAKE_FAILED|ERR_SSL_)/.test(code ?? "");
}

/** `sslmode` allow and prefer: keeps to one pool until the server turns it down, and then tries the other. */
function withFallback(first: Session, second: Session): Session {
  let current = first;
  const attempt = async <T>(use: (session: Session) => Promise<T>): Promise<T> => {
    const tried = current;
    try {
      return await use(tried);
    } catch (error) {
      if (!isEncryptionRefused(error)) throw error;
      const other = tried === first ? second : first;
      const result = await use(other).catch((next: unknown) => {
        throw isEncryptionRefused(next) && codeOf(error) !== "SSL_NOT_SUPPORTED" ? error : next;
      });
      current = other;
      return result;
    }
  };
  return {
    run: (statement) => attempt((session) => session.run(statement)),
    begin: (work) => attempt((session) => session.begin(work)),
  };
}

/** Connects when the first statement comes. */
export function openPool(
  url: string,
  connections: number,
  { variables = process.env, prepares = true, isProbe }: PoolOptions = {},
): Pool {
  const { options, encryptions, passfile } = settingsOf(url, variables);
  const own = isProbe ? PROBE_POOL : { max: connections };
  const pools = encryptions.map((ssl) => postgres({ ...POOL, ...options, ...own, ssl }));
  // The driver takes this from the environment only.
  if (passfile) for (const pool of pools) Object.assign(pool.options, { passfile });
  return {
    session: pools.map((pool) => onPool(pool, prepares)).reduce(withFallback),
    close: async (timeout = CLOSE_SECONDS) => {
      await Promise.all(pools.map((pool) => pool.end({ timeout })));
    },
  };
}

/** For a command, which waits for the database as long as the driver does. A service goes through a `Breaker`. */
export function connectPostgres(url: string, connections: number, options?: PoolOptions): Connected {
  const { session, close } = openPool(url, connections, options);
  return { db: databaseOn(session), close: () => close() };
}
