import { messageOf } from "../../../protocol/errors.ts";
import type { Database } from "../../core/database.ts";
import type { Log } from "../../core/log.ts";
import type { OutageState } from "../../core/memory/outage-state.ts";
import { DatabaseAway } from "../../core/outage.ts";
import type { Pool } from "./connect.ts";
import { databaseOn, type Session } from "./session.ts";
import { WatchedPool } from "./watched-pool.ts";

interface BreakerOptions {
  /** Makes a pool, which connects when its first statement comes. */
  open(options: { isProbe: boolean }): Pool;
  outage: OutageState;
  log: Log;
}

/** A circuit breaker. From the moment that the database is found away until `connect` succeeds, `db` fails at once. */
export class Breaker {
  readonly db: Database;
  /** The one that `db` uses, and the one that `connect` is trying. */
  #pool: WatchedPool | undefined;
  #trial: WatchedPool | undefined;

  constructor(private readonly options: BreakerOptions) {
    this.#pool = this.#newPool();
    const session: Session = {
      run: async (statement) => this.#usablePool().run(statement),
      begin: async (work) => this.#usablePool().begin(work),
    };
    this.db = databaseOn(session);
  }

  /** Runs `prepare` on new connections, which nothing else may use until it has succeeded. That ends an outage. */
  async connect(prepare: (db: Database) => Promise<void>): Promise<void> {
    const { outage, log } = this.options;
    const pool = this.#newPool();
    this.#trial = pool;
    pool.isPatient = true;
    try {
      await pool.reach();
      await prepare(databaseOn(pool));
    } catch (error) {
      pool.abandon(new DatabaseAway(messageOf(error)));
      if (outage.current) outage.current.problem = messageOf(error);
      throw error;
    } finally {
      this.#trial = undefined;
    }
    pool.isPatient = false;
    void this.#pool?.close();
    this.#pool = pool;
    if (!outage.current) return;
    outage.last = { since: outage.current.since, until: Date.now() };
    log("info", "the database is back", { seconds: Math.round((outage.last.until - outage.last.since) / 1000) });
    outage.current = undefined;
  }

  /** Begins an outage, unless there is one. */
  trip(problem: string): void {
    const { outage, log } = this.options;
    if (outage.current) return;
    outage.current = { since: Date.now(), problem };
    log("error", "the database is away", { problem });
  }

  async close(): Promise<void> {
    this.#trial?.abandon(new DatabaseAway("the process is stopping"));
    await this.#pool?.close();
  }

  #usablePool(): WatchedPool {
    const { current } = this.options.outage;
    if (current) throw new DatabaseAway(current.problem);
    // On the edge runtime, another request may have ended the outage.
    this.#pool ??= this.#newPool();
    return this.#pool;
  }

  #newPool(): WatchedPool {
    const { open } = this.options;
    const pool = new WatchedPool(open({ isProbe: false }), open({ isProbe: true }), ({ message }) => {
      if (this.#pool !== pool) return;
      this.#pool = undefined;
      this.trip(message);
    });
    return pool;
  }
}
