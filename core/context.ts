import type { Store } from "../stores/store.ts";
import type { Configuration } from "./configuration/configuration.ts";
import type { Database } from "./database.ts";
import type { Memory } from "./memory/memory.ts";
import type { SharedRuns } from "./memory/shared-runs.ts";
import type { Resolved } from "./plans/plan.ts";

export type Log = (level: "info" | "warn" | "error", message: string, fields?: Record<string, unknown>) => void;

/** Everything that the rules need from the outside. A runtime makes one, and it is passed to all. */
export interface Context {
  db: Database;
  configuration: Configuration;
  stores: ReadonlyMap<string, Store>;
  secret: string;
  operatorKey: string;
  /** Milliseconds since the epoch, for signing and caches. Leases and deadlines in rows use the database's clock. */
  now(): number;
  log: Log;
  /** Tells the runners that a job may be due. */
  wake(): void;
  memory: Memory;
  /** Resolves in progress. The edge runtime cannot share I/O between requests, so there each has its own. */
  resolves: SharedRuns<Resolved>;
}
