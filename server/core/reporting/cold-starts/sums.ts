import type { PullReport } from "../../../../protocol/wire/monitoring.ts";
import { bucketOf, type Durations } from "./durations.ts";

export const SOURCES = ["disk", "network", "global", "external"] as const;

/** What reports are summed by. */
export interface Origin {
  endpointId: string;
  release: string;
  /** Empty for every region that the configuration lacks. */
  region: string;
}

/** The sum of some reports. The seconds are those of the pulls that succeeded. */
export type Sums = PullReport["sources"] & { count: number; failures: number; slowest: number; durations: Durations };

export type SumsByOrigin = Map<string, Origin & Sums>;

/** A report's release is not checked until the flush, so made-up ones could otherwise fill the memory. */
const MOST_ORIGINS = 10_000;

export function noSums(): Sums {
  return { count: 0, failures: 0, slowest: 0, durations: {}, disk: 0, network: 0, global: 0, external: 0 };
}

export function addReport(all: SumsByOrigin, origin: Origin, { seconds, sources, failed }: PullReport): void {
  const key = JSON.stringify(origin);
  if (!all.has(key) && all.size >= MOST_ORIGINS) return;
  const sums = all.get(key) ?? { ...origin, ...noSums() };
  all.set(key, sums);
  for (const source of SOURCES) sums[source] += sources[source];
  if (failed) {
    sums.failures += 1;
    return;
  }
  const bucket = bucketOf(seconds);
  sums.count += 1;
  sums.slowest = Math.max(sums.slowest, seconds);
  sums.durations[bucket] = (sums.durations[bucket] ?? 0) + 1;
}
