// The little that drizzle needs of a driver, and drizzle on top of it.

import { PgDialect } from "drizzle-orm/pg-core";
import { PostgresJsDatabase, PostgresJsSession } from "drizzle-orm/postgres-js";
import type postgres from "postgres";
import type { Database } from "../../core/database.ts";

export interface Statement {
  text: string;
  values: unknown[];
  /** Whether Postgres should keep its plan. */
  isPrepared: boolean;
  /** Whether each row comes as a list, and not as an object. */
  asLists: boolean;
}

/** The pool, or one transaction. */
export interface Session {
  run(statement: Statement): Promise<unknown>;
  /** A transaction, or a savepoint within one. */
  begin<T>(work: (session: Session) => Promise<T>): Promise<T>;
}

const DIALECT = new PgDialect({ casing: "snake_case" });

function clientOn(session: Session): object {
  const begin = <T>(work: (client: object) => Promise<T>): Promise<T> =>
    session.begin((inner) => work(clientOn(inner)));
  const unsafe = (text: string, values: unknown[], options?: { prepare?: boolean }): Promise<unknown> => {
    const statement: Statement = { text, values, isPrepared: options?.prepare === true, asLists: false };
    // Drizzle calls `values()` at once or never.
    const result = Promise.resolve(statement).then(session.run);
    const asLists = (): Promise<unknown> => {
      statement.asLists = true;
      return result;
    };
    return Object.assign(result, { values: asLists });
  };
  return { unsafe, begin, savepoint: begin };
}

export function databaseOn(session: Session): Database & { $client: Session } {
  type NoSchema = Record<string, never>;
  const client = clientOn(session) as postgres.Sql;
  const inDrizzle = new PostgresJsSession<postgres.Sql, NoSchema, NoSchema>(client, DIALECT, undefined);
  return Object.assign(new PostgresJsDatabase(DIALECT, inDrizzle, undefined), { $client: session });
}
