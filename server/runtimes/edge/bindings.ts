/** A message only wakes a runner. Those that are sent for a backlog are numbered. */
export type Message = "wake" | number;

/** What wrangler.toml and the Worker's secrets provide. Other secrets can be named in the configuration. */
export interface Bindings extends Record<string, unknown> {
  HYPERDRIVE: { connectionString: string };
  JOBS: { send(message: Message, options?: { delaySeconds: number }): Promise<unknown> };
  /** Connects straight to this Postgres, in place of Hyperdrive. */
  DATABASE_URL?: string;
  WARMSTART_CONFIG?: string;
  WARMSTART_SECRET?: string;
  WARMSTART_OLD_SECRET?: string;
  WARMSTART_ADMIN_KEY?: string;
  WARMSTART_METRICS_KEY?: string;
  WARMSTART_LOG_LEVEL?: string;
}

export interface Invocation {
  waitUntil(work: Promise<unknown>): void;
}
