import { messageOf } from "../../../protocol/errors.ts";
import type { Database } from "../../core/database.ts";
import type { Log } from "../../core/log.ts";
import type { OutageState } from "../../core/memory/outage-state.ts";
import { DatabaseAway } from "../../core/outage.ts";
import type { Pool } from "./connect.ts";
import { databaseOn } from "./session.ts";
import { WatchedPool } from "./watched-pool.ts";

interface BreakerOptions {
  /** Makes a pool, which connects when its first statement comes. */
  open(options: { isProbe: boolean }): Pool;
  outage: OutageState;
  log: Log;
}

/**
 * A circuit breaker. From the moment that the database is found away until `connect` succeeds, statements fail at once.
 * Those of `db` also do while it is in doubt, which its next answer ends.
 */
export class Breaker {
  readonly db: Database;
  readonly patientDb: Database;
  /** The one that `db` uses, and the one that `connect` is trying. */
  #pool: WatchedPool | undefined;
  #trial: WatchedPool | undefined;

  constructor(private readonly options: BreakerOptions) {
    this.#pool = this.#newPool();
    this.db = databaseOn({
      run: async (statement) => this.#usablePool(false).runUrgently(statement),
      begin: async (work) => this.#usablePool(false).begin(work),
    });
    this.patientDb = databaseOn({
      run: async (statement) => this.#usablePool(true).run(statement),
      begin: async (work) => this.#usablePool(true).begin(work),
    });
  }

  /** Runs `prepare` on new connections, which nothing else may use until it has succeeded. That ends an outage. */
  async connect(prepare: (db: Database) => Promise<void>): Promise<void> {
    const { outage } = this.options;
    const pool = this.#newPool();
    this.#trial = pool;
    pool.isStarting = !outage.current;
    try {
      await pool.reach();
      await prepare(databaseOn(pool));
    } catch (error) {
      pool.abandon(new DatabaseAway(messageOf(error)));
      if (outage.current) this.trip(messageOf(error));
      throw error;
    } finally {
      this.#trial = undefined;
    }
    pool.isStarting = false;
    void this.#pool?.close();
    this.#pool = pool;
    this.#endOutage();
  }

  /** Takes the database for away. */
  trip(problem: string): void {
    const { outage, log } = this.options;
    if (!outage.current?.isCertain) log("error", "the database is away", { problem });
    outage.current = { since: outage.current?.since ?? Date.now(), problem, isCertain: true };
  }

  async close(): Promise<void> {
    this.#trial?.abandon(new DatabaseAway("the process is stopping"));
    await this.#pool?.close();
  }

  #endOutage(): void {
    const { outage, log } = this.options;
    if (outage.current?.isCertain)
      log("info", "the database is back", { seconds: Math.round((Date.now() - outage.current.since) / 1000) });
    outage.current = undefined;
  }

  #usablePool(isPatient: boolean): WatchedPool {
    const { current } = this.options.outage;
    if (current && (current.isCertain || !isPatient)) throw new DatabaseAway(current.problem);
    // On the edge runtime, another request may have ended the outage.
    this.#pool ??= this.#newPool();
    return this.#pool;
  }

  #newPool(): WatchedPool {
    const { open, outage, log } = this.options;
    const pool = new WatchedPool(open({ isProbe: false }), open({ isProbe: true }), {
      onDoubt: (problem) => {
        if (this.#pool !== pool || outage.current) return;
        outage.current = { since: Date.now(), problem, isCertain: false };
        log("warn", "the database is slow to answer, so workers start from the standby");
      },
      onAnswer: () => {
        if (this.#pool === pool && !outage.current?.isCertain) this.#endOutage();
      },
      onAway: (problem) => {
        if (this.#pool !== pool) return;
        this.#pool = undefined;
        this.trip(problem);
      },
    });
    return pool;
  }
}
