import { backoffMs, sleep } from "../../../protocol/waiting.ts";

/** After a run that missed. So a flood costs 40 statements a second, whatever its rate. */
const PAUSE_MS = 25;
/** A run that takes longer may be on a dead connection, so the next one starts beside it. */
const LONGEST_TURN_MS = 1000;
/** With the pause, that is more names a second than a process can take requests. */
const MOST_NAMES = 1000;
const POLL_MS = { first: 10, longest: 200 };

interface Asked<Result> {
  name: string;
  outcome?: PromiseSettledResult<Result | undefined>;
}

/**
 * Lets look-ups that anyone can cause share one statement at a time. A look-up joins only a run that starts after it.
 *
 * Callers take turns at running the statement, and the others poll, since the edge runtime cannot share I/O between
 * requests. Their jitter also spreads the refusals of a run, which together would hold up other requests.
 */
export class PacedBatches<Result> {
  /** Oldest first. */
  readonly #waiting = new Set<Asked<Result>>();
  #turn = { endsAt: 0 };

  get waiting(): number {
    return this.#waiting.size;
  }

  /** `work` leaves out the names that it does not find. */
  async run(name: string, work: (names: string[]) => Promise<Map<string, Result>>): Promise<Result | undefined> {
    const asked: Asked<Result> = { name };
    this.#waiting.add(asked);
    for (let polls = 1; !asked.outcome; polls++) {
      if (performance.now() >= this.#turn.endsAt) await this.#takeTurn(work);
      else await sleep(backoffMs(polls, POLL_MS.first, POLL_MS.longest));
    }
    if (asked.outcome.status === "rejected") throw asked.outcome.reason;
    return asked.outcome.value;
  }

  async #takeTurn(work: (names: string[]) => Promise<Map<string, Result>>): Promise<void> {
    const turn = { endsAt: performance.now() + LONGEST_TURN_MS };
    this.#turn = turn;
    const batch = [...this.#waiting].slice(0, MOST_NAMES);
    const names = [...new Set(batch.map(({ name }) => name))];
    const [run] = await Promise.allSettled([work(names)]);
    const hasFoundAll = run.status === "fulfilled" && run.value.size === names.length;
    turn.endsAt = hasFoundAll ? 0 : performance.now() + PAUSE_MS;
    for (const asked of batch) {
      this.#waiting.delete(asked);
      asked.outcome ??= run.status === "fulfilled" ? { ...run, value: run.value.get(asked.name) } : run;
    }
  }
}
