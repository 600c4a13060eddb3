import type { Sides } from "../../../protocol/canaries.ts";
import type { SeenTimes } from "./standby-reads.ts";

/** An endpoint, as the followers with one key ask for it. */
export interface WatchQuery {
  accountId: string;
  name: string;
  endpointId?: string;
  keyId: string;
}

export interface WatchedEndpoint extends Sides<string>, SeenTimes {
  id: string;
  hasKeyEnded: boolean;
}

export interface Look {
  number: number;
  /** Nothing if there is no such endpoint. */
  found: WatchedEndpoint | undefined;
}

type Read = (queries: WatchQuery[]) => Promise<Map<number, WatchedEndpoint>>;

const LOOK_EVERY_MS = 500;
/** Waiting followers ask several times in this long, so an endpoint that is not asked for has none. */
const FORGET_AFTER_MS = 5000;

/**
 * Lets all of a process's followers share one statement. Whichever finds that a look is due makes it for all, and the
 * others find the result here. They share no promise or timer, which the edge runtime does not allow between requests.
 */
export class Watches {
  /** How many looks have begun. Only one with a higher number can be trusted by a request that arrives now. */
  looksBegun = 0;
  /** The process is stopping, so no request is to be held. */
  isClosed = false;
  /** How many requests are being held, and how many may be. A runtime that rations connections sets the second. */
  held = 0;
  mostHeld = Number.POSITIVE_INFINITY;
  readonly #watched = new Map<string, { query: WatchQuery; askedAt: number; last?: Look }>();
  #lookedAt = 0;

  /** The last look at an endpoint, which stays watched for as long as this is called. */
  async latest(query: WatchQuery, now: number, read: Read): Promise<Look | undefined> {
    const key = `${query.keyId} ${query.name}`;
    const entry = this.#watched.get(key) ?? { query, askedAt: now };
    entry.askedAt = now;
    this.#watched.set(key, entry);
    // A clock that is set back must not stop the looks.
    if (Math.abs(now - this.#lookedAt) >= LOOK_EVERY_MS) await this.#look(now, read);
    return entry.last;
  }

  async #look(now: number, read: Read): Promise<void> {
    this.#lookedAt = now;
    const number = ++this.looksBegun;
    for (const [key, { askedAt }] of this.#watched) if (now - askedAt > FORGET_AFTER_MS) this.#watched.delete(key);
    const entries = [...this.#watched.values()];
    const found = await read(entries.map(({ query }) => query));
    for (const [place, entry] of entries.entries())
      if (number > (entry.last?.number ?? 0)) entry.last = { number, found: found.get(place) };
  }
}
