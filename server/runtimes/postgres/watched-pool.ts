// Tells a database that is away from one that is slow. A statement that takes long says nothing, since it may be waiting
// for a lock, so a probe asks on a connection of its own:
//
//   statement ──── 0.3 s ────┬──────────────────────────── goes on for as long as the probes are answered
//   probe                    ├── 0.8 s with no answer, to it or to any statement: in doubt
//                            └── 5 s with none, inside a transaction either: away
//
// A pooler that is full keeps the probe waiting too. So doubt only sends resolves to the standby, and breaks off nothing.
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
  doubt: 8,
  /** Longer than a busy pooler's queue or a first connection to a distant Postgres, and all that it adds to a failover. */
  away: 50,
  /** A process that is starting has no work to lose, and serves nobody until it knows. */
  awayAtStart: 30,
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

const SILENT = "it gives no answer, or has no connection to spare";

interface Listener {
  onDoubt(problem: string): void;
  /** Ends the doubt. */
  onAnswer(): void;
  onAway(problem: string): void;
}

interface Waiting {
  since: number;
  isUrgent: boolean;
  reject(error: unknown): void;
}

/** A pool that gives up for good once its database is away: it fails all that waits, and drops its connections. */
export class WatchedPool implements Session {
  isStarting = false;
  /** Oldest first. */
  readonly #waiting = new Set<Waiting>();
  #timer: ReturnType<typeof setInterval> | undefined;
  #ticks = 0;
  /** The last answer to a statement or a whole transaction, when the latest of those was sent, and the last of any kind. */
  #answeredAt = 0;
  #answeredSince = 0;
  #heardAt = 0;
  #isInDoubt = false;
  /** When the last probe began or, once it has ended, when it did. */
  #probedAt = 0;
  #probing: Promise<void> | undefined;
  #isClosing = false;
  #away: DatabaseAway | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly prober: Pool,
    private readonly listener: Listener,
  ) {}

  readonly run = (statement: Statement): Promise<unknown> => this.#watch(() => this.pool.session.run(statement));

  /** Fails as soon as there is doubt, though the statement may still run. */
  runUrgently(statement: Statement): Promise<unknown> {
    return this.#watch(() => this.pool.session.run(statement), true);
  }

  begin<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.#watch(() => this.pool.session.begin((session) => work(this.#listenedTo(session))));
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

  #listenedTo(session: Session): Session {
    return {
      run: async (statement) => {
        const result = await session.run(statement);
        this.#heardAt = this.#ticks;
        return result;
      },
      begin: (work) => session.begin((inner) => work(this.#listenedTo(inner))),
    };
  }

  #noteAnswer(since: number): void {
    this.#answeredAt = this.#heardAt = this.#ticks;
    this.#answeredSince = Math.max(this.#answeredSince, since);
    if (this.#isInDoubt && !this.#away) this.listener.onAnswer();
    this.#isInDoubt = false;
  }

  #watch<T>(send: () => Promise<T>, isUrgent = false): Promise<T> {
    if (this.#away) return Promise.reject(this.#away);
    this.#startTimer();
    return new Promise((resolve, reject) => {
      const waiting = { since: this.#ticks, isUrgent, reject };
      this.#waiting.add(waiting);
      send().then(
        (result) => {
          this.#waiting.delete(waiting);
          this.#noteAnswer(waiting.since);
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
        else this.#noteAnswer(0);
      });
    return this.#probing;
  }

  #tick(): void {
    const now = ++this.#ticks;
    const [oldest] = this.#waiting;
    if (this.#probing) {
      // A queue would have answered the probe before a later statement. So its connection is dead, as are those as old.
      const isOvertaken = this.#answeredSince > this.#probedAt;
      const silentSince = Math.max(this.#probedAt, isOvertaken ? 0 : this.#heardAt);
      if (now - silentSince >= (this.isStarting ? TICKS.awayAtStart : TICKS.away))
        this.#giveUp(new DatabaseAway(SILENT));
      else if (now - Math.max(this.#probedAt, this.#answeredAt) >= TICKS.doubt) this.#doubt();
    } else if (!oldest) this.#stopTimer();
    else if (now - Math.max(oldest.since, this.#probedAt) >= TICKS.beforeProbe) void this.#probe();
  }

  #doubt(): void {
    if (!this.#isInDoubt) this.listener.onDoubt(SILENT);
    this.#isInDoubt = true;
    for (const { isUrgent, reject } of this.#waiting) if (isUrgent) reject(new DatabaseAway(SILENT));
  }

  #giveUp(away: DatabaseAway): void {
    if (this.#away) return;
    this.abandon(away);
    this.listener.onAway(away.message);
  }

  #startTimer(): void {
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS);
  }

  #stopTimer(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
