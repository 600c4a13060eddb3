// Tells a database that is away from one that is slow. A statement that takes long says nothing, since it may be waiting
// for a lock, so a probe asks on a connection of its own:
//
//   statement ──── 0.3 s ────┬──────────────────────────── goes on for as long as the probes are answered
//   probe                    └── 0.8 s with no answer, to it or to any statement: away
//
// On Node the probe's connection stays open. So asking needs no new backend from a Postgres that is busy or full, and
// after a failover it is as dead as the pool's own connections.

import { messageOf } from "../../../protocol/errors.ts";
import { DatabaseAway, isDatabaseAway } from "../../core/outage.ts";
import type { Pool } from "./connect.ts";
import type { Session, Statement } from "./session.ts";

/** Time is counted in turns of a timer, so that a process which was too busy to read an answer does not miss one. */
const TICK_MS = 100;
const TICKS = {
  beforeProbe: 3,
  /** With the ticks before the probe, this leaves a resolve almost half of its 2 s for the standby. */
  silence: 8,
  /** While nobody waits for an answer. A first connection to a distant Postgres takes many round trips. */
  patientSilence: 30,
  /** The probe's connection is dead although newer ones work, so the statements that are as old will never end. */
  deadProbe: 50,
};

const PROBE: Statement = { text: "select 1", values: [], isPrepared: false, asLists: false };
/** PgBouncer gives these the code of a broken connection. */
const POOLER_REFUSES = /authentication failed|no such (user|database)/i;

/** The error as `DatabaseAway`, if it says that a connection was lost or cannot be had. */
function asAway(error: unknown): DatabaseAway | undefined {
  const problem = messageOf(error);
  if (isDatabaseAway(error)) return new DatabaseAway(problem, POOLER_REFUSES.test(problem));
  return Object(error).severity === "FATAL" ? new DatabaseAway(problem, true) : undefined;
}

interface Waiting {
  since: number;
  reject(error: unknown): void;
}

/** A pool that gives up for good once its database is away: it fails all that waits, and drops its connections. */
export class WatchedPool implements Session {
  isPatient = false;
  /** Oldest first. */
  readonly #waiting = new Set<Waiting>();
  #timer: ReturnType<typeof setInterval> | undefined;
  #ticks = 0;
  #heardAt = 0;
  /** When the last probe began or, once it has ended, when it did. */
  #probedAt = 0;
  #probing: Promise<void> | undefined;
  #isClosing = false;
  #away: DatabaseAway | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly prober: Pool,
    private readonly onAway: (away: DatabaseAway) => void,
  ) {}

  readonly run = (statement: Statement): Promise<unknown> => this.#watch(() => this.pool.session.run(statement));

  begin<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.#watch(() => this.pool.session.begin(work));
  }

  /** Opens the probe's connection ahead of need. Throws if the database is away. */
  async reach(): Promise<void> {
    await this.#probe();
    if (this.#away) throw this.#away;
  }

  /** Lets a probe in progress end first, since an isolate's later requests go by what it finds. */
  async close(): Promise<void> {
    this.#isClosing = true;
    await this.#probing;
    await Promise.all([this.pool.close(), this.prober.close()]);
    this.#stopTimer();
  }

  /** Ends it at once. A transaction that has not sent its commit is rolled back. */
  abandon(away: DatabaseAway): void {
    this.#away = away;
    this.#stopTimer();
    for (const { reject } of this.#waiting) reject(away);
    this.#waiting.clear();
    void this.pool.close(0);
    void this.prober.close(0);
  }

  #watch<T>(send: () => Promise<T>): Promise<T> {
    if (this.#away) return Promise.reject(this.#away);
    this.#startTimer();
    return new Promise((resolve, reject) => {
      const waiting = { since: this.#ticks, reject };
      this.#waiting.add(waiting);
      send().then(
        (result) => {
          this.#waiting.delete(waiting);
          this.#heardAt = this.#ticks;
          resolve(result);
        },
        (error: unknown) => {
          this.#waiting.delete(waiting);
          const away = asAway(error);
          if (away) void this.#probe();
          reject(away ?? error);
        },
      );
    });
  }

  #probe(): Promise<void> | undefined {
    if (this.#probing || this.#isClosing || this.#away) return this.#probing;
    this.#startTimer();
    this.#probedAt = this.#ticks;
    const ask = (): Promise<unknown> => this.prober.session.run(PROBE);
    // Twice, since the first may only find that its own connection was cut.
    this.#probing = ask()
      .catch(ask)
      .then(() => undefined, asAway)
      .then((away) => {
        this.#probing = undefined;
        this.#probedAt = this.#ticks;
        if (away) this.#giveUp(away);
      });
    return this.#probing;
  }

  #tick(): void {
    const now = ++this.#ticks;
    const [oldest] = this.#waiting;
    if (this.#probing) {
      const patience = this.isPatient ? TICKS.patientSilence : TICKS.silence;
      const isSilent = now - Math.max(this.#probedAt, this.#heardAt) >= patience;
      if (isSilent || now - this.#probedAt >= TICKS.deadProbe)
        this.#giveUp(new DatabaseAway("it gives no answer, or has no connection to spare"));
    } else if (!oldest) this.#stopTimer();
    else if (now - Math.max(oldest.since, this.#probedAt) >= TICKS.beforeProbe) void this.#probe();
  }

  #giveUp(away: DatabaseAway): void {
    if (this.#away) return;
    this.abandon(away);
    this.onAway(away);
  }

  #startTimer(): void {
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS);
  }

  #stopTimer(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
