/** Upper bounds, in seconds. A resolve takes a few milliseconds beside its database, and more in a burst. */
const RESOLVE_BOUNDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

export type Surface = "api" | "s3" | "hub" | "runpod" | "store" | "other";

/** What this process has answered since it started. */
export class Traffic {
  /** By surface, then by status. */
  readonly requests = new Map<Surface, Map<number, number>>();
  /** `within` counts those that took no longer than each of the bounds. */
  readonly resolves = { count: 0, seconds: 0, within: RESOLVE_BOUNDS.map((bound) => ({ bound, count: 0 })) };

  answered(surface: Surface, status: number): void {
    const counts = this.requests.get(surface) ?? new Map<number, number>();
    this.requests.set(surface, counts.set(status, (counts.get(status) ?? 0) + 1));
  }

  resolved(seconds: number): void {
    this.resolves.count++;
    this.resolves.seconds += seconds;
    for (const bucket of this.resolves.within) if (seconds <= bucket.bound) bucket.count++;
  }
}
