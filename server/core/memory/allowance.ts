/** A token bucket. It counts what has been used, so a new one is full whatever the rate. */
export class Allowance {
  #used = 0;
  #seenAt = 0;

  /** Takes one request's share and gives 0, or takes nothing and gives the milliseconds until there is one. */
  take(now: number, perSecond: number, burstMs: number): number {
    const burst = (perSecond * burstMs) / 1000;
    // Neither a clock that is set back nor a limit that is lowered may lock the key out for long.
    const regained = (Math.max(0, now - this.#seenAt) * perSecond) / 1000;
    this.#used = Math.max(0, Math.min(this.#used, burst) - regained);
    this.#seenAt = now;
    const lacking = this.#used + 1 - burst;
    if (lacking > 0) return (lacking * 1000) / perSecond;
    this.#used += 1;
    return 0;
  }
}
