import { drizzle } from "drizzle-orm/postgres-js";
import postgres from "postgres";
import type { Database } from "../core/database.ts";

export interface Connected {
  db: Database;
  close(): Promise<void>;
}

export function postgresClient(url: string, connections: number): postgres.Sql {
  return postgres(url, { max: connections, connect_timeout: 10, fetch_types: false, onnotice: () => {} });
}

export function connectPostgres(url: string, connections: number): Connected {
  const client = postgresClient(url, connections);
  return { db: drizzle(client, { casing: "snake_case" }), close: () => client.end({ timeout: 5 }) };
}
