import { LRUCache } from "lru-cache";
import type { Caller } from "../caller.ts";

export const MOST_CALLERS = 10_000;

export interface FoundKey {
  caller: Caller;
  sealedSecret: string;
  /** From before the look-up, so that a slow one cannot prolong a revoked key. */
  readAt: number;
  /** Its S3 secret, once that has been unsealed. */
  secret?: string;
}

/**
 * The last look-up of each key, by its hash or its access key id. A key is *proven* once a request has been admitted
 * with it. The rest, such as revoked keys and ids sent with wrong signatures, are kept apart and push out only each other.
 */
export class RememberedKeys {
  readonly #proven = new LRUCache<string, FoundKey>({ max: MOST_CALLERS });
  readonly #others = new LRUCache<string, FoundKey>({ max: MOST_CALLERS });

  get(name: string): FoundKey | undefined {
    return this.#proven.get(name) ?? this.#others.get(name);
  }

  isProven(name: string): boolean {
    return this.#proven.has(name);
  }

  set(name: string, key: FoundKey | undefined, now: number): void {
    const works = key !== undefined && now < (key.caller.end?.byOwnClock ?? Number.POSITIVE_INFINITY);
    if (!works) this.#proven.delete(name);
    // Setting `undefined` deletes.
    (this.isProven(name) ? this.#proven : this.#others).set(name, key);
  }

  prove(name: string): void {
    const key = this.#others.peek(name);
    if (this.#others.delete(name)) this.#proven.set(name, key);
  }
}
