import { EventEmitter, once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { codeOf, messageOf } from "../../../protocol/errors.ts";
import { FOLLOWER_AWAY_MS } from "../../../protocol/limits.ts";
import { backoffMs } from "../../../protocol/waiting.ts";
import type { Observer } from "../observer.ts";
import { PATIENCE_MS } from "../pull/offline.ts";
import type { PlanService } from "../pull/plans.ts";

/** The service answers within 25 s. */
const SILENCE_MS = 45_000;
/** A follower that stops says so, and waits no longer than this for the service to hear it. */
const LEAVING_MS = 1000;

/** Whether an error is of a kind that passes by itself. */
export function isOutage(error: unknown): boolean {
  return ["unavailable", "internal", "rate_limited"].includes(codeOf(error) ?? "");
}

/** Keeps a request open at the service, which tells it what this worker runs and learns what it should run. */
export class Watcher {
  /** Nothing until the service has answered. */
  wanted: string | undefined;
  /** Whether the last request met an outage. */
  isAway = false;
  #running: string | undefined;
  #refusal: unknown;
  #asking = new AbortController();
  readonly #changes = new EventEmitter();

  constructor(
    private readonly service: PlanService,
    private readonly observer: Observer,
  ) {
    void this.#watch(this.#asking.signal);
  }

  /** Tells the service at once that the worker now runs this release. */
  report(release: string): void {
    this.#running = release;
    this.#asking.abort();
    this.#asking = new AbortController();
    void this.#watch(this.#asking.signal);
  }

  /** Waits up to `ms` for `isMet`, and says whether it is. It throws if the service has refused, or the caller has given up. */
  async until(isMet: () => boolean, ms: number): Promise<boolean> {
    const over = new AbortController();
    const late = setTimeout(ms, true, { signal: over.signal }).catch(() => true);
    const giveUp = (): boolean => this.#changes.emit("change");
    this.observer.signal?.addEventListener("abort", giveUp, { signal: over.signal });
    try {
      for (let isLate = false; ; ) {
        this.observer.signal?.throwIfAborted();
        if (this.#refusal) throw this.#refusal;
        if (isMet() || isLate) return isMet();
        const changed = once(this.#changes, "change", { signal: over.signal }).catch(() => {});
        isLate = (await Promise.race([late, changed])) === true;
      }
    } finally {
      over.abort();
    }
  }

  async close(): Promise<void> {
    this.#asking.abort();
    if (this.#running === undefined || this.#refusal) return;
    const request = { release: this.#running, leaving: true };
    await this.service.watch(request, LEAVING_MS, AbortSignal.timeout(LEAVING_MS)).catch(() => {});
  }

  async #watch(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted && !this.#refusal; ) {
      let release: string | undefined;
      let isTurnedAway = false;
      try {
        release = await this.#ask(signal);
        if (signal.aborted) return;
        [this.wanted, this.isAway, failures] = [release ?? this.wanted, false, 0];
      } catch (error) {
        if (signal.aborted) return;
        if (!isOutage(error)) this.#refusal = error;
        else if (!this.isAway) this.observer.onNote?.(`Waiting for the service. ${messageOf(error)}`);
        [this.isAway, failures] = [true, failures + 1];
        isTurnedAway = this.wanted !== undefined && codeOf(error) === "rate_limited";
      }
      this.#changes.emit("change");
      const pauseMs = isTurnedAway ? FOLLOWER_AWAY_MS * (1 + Math.random()) : backoffMs(Math.max(1, failures));
      // A service that is stopping answers at once, and with no news.
      if (!release) await setTimeout(pauseMs, undefined, { signal }).catch(() => {});
    }
  }

  /** A worker that is starting resolves like any other, which is quicker, and works while the database is away. */
  async #ask(signal: AbortSignal): Promise<string | undefined> {
    if (this.wanted === undefined) return this.service.currentRelease(PATIENCE_MS, signal);
    return (await this.service.watch({ release: this.#running, known: this.wanted }, SILENCE_MS, signal)).release;
  }
}
