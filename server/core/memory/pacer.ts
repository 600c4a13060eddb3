import pLimit from "p-limit";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { sleep } from "../../../protocol/waiting.ts";

/** Roughly how much a piece of background work handles. One call to a store needs neither. */
export interface Amount {
  bytes?: number;
  files?: number;
}

/** The milliseconds for which the thread has been working, and waiting, so far. */
export type ThreadTimes = () => { active: number; idle: number };

/** After a resolve, more are expected for this long. */
const EXPECTS_MORE_MS = 2000;
/** Under a half, so that most resolves find the thread free. */
const BUSY_SHARE = 0.4;
/** Starts are spread out, since the replies to a burst of calls would all be handled in one long turn of the event loop. */
const TICK_MS = 1;
/** Busy time from before this much is forgotten. */
const MOST_OWED_MS = 100;
/** What background work gets however busy the thread is. Each rate takes about a fifth of a core. */
const LEAST_PER_MS = { calls: 0.2, bytes: 150e3, files: 20 };

/**
 * Makes background work yield to cold starts, which share its thread. While resolves are arriving, a piece of it starts
 * only once the thread has had its share of idle time. Only starts are held back, so a distant store keeps as many calls
 * in flight as before. While no resolves arrive, nothing waits.
 */
export class Pacer {
  readonly #line = pLimit(1);
  /** Large transfers join the line one by one, so that quick work never waits behind hundreds of them. */
  readonly #largeLine = pLimit(1);
  #pacesUntil = 0;
  /** The idle time that the thread lacks, as of `#seen`. */
  #owedMs = 0;
  #seen = { active: 0, idle: 0 };
  #next = { earliest: 0, latest: 0 };

  constructor(
    private readonly times: ThreadTimes,
    private readonly pause = sleep,
  ) {}

  noteResolve(): void {
    this.#pacesUntil = this.#look() + EXPECTS_MORE_MS;
  }

  /** Waits until a piece of background work may start. Equal pieces keep their order. Hold no lock meanwhile. */
  turn({ bytes = 0, files = 0 }: Amount = {}): Promise<void> {
    const longestPauseMs = 1 / LEAST_PER_MS.calls + bytes / LEAST_PER_MS.bytes + files / LEAST_PER_MS.files;
    const join = (): Promise<void> => this.#line(() => this.#waitAtFront(longestPauseMs));
    return bytes > BLOCK_BYTES ? this.#largeLine(join) : join();
  }

  async #waitAtFront(longestPauseMs: number): Promise<void> {
    let now = this.#look();
    for (; this.#mustWait(now); now = this.#look()) await this.pause(TICK_MS);
    this.#next = { earliest: now + TICK_MS / 2, latest: now + longestPauseMs };
  }

  #mustWait(now: number): boolean {
    return now < this.#pacesUntil && now < (this.#owedMs > 0 ? this.#next.latest : this.#next.earliest);
  }

  /** Brings what is owed up to date, and gives the time. */
  #look(): number {
    const { active, idle } = this.times();
    const owed = this.#owedMs + (active - this.#seen.active) * (1 / BUSY_SHARE - 1) - (idle - this.#seen.idle);
    this.#owedMs = Math.min(Math.max(0, owed), MOST_OWED_MS);
    this.#seen = { active, idle };
    return active + idle;
  }
}
