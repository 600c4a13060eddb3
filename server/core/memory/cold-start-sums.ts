import { sum } from "../../../protocol/quantities.ts";
import type { PullReport, Span } from "../../../protocol/wire/monitoring.ts";

export const SOURCES = ["disk", "network", "global", "external"] as const;

/** No duration is then more than 4.5% from its bucket's. Stored rows depend on this number. */
const BUCKETS_PER_DOUBLING = 8;
/** Clients count in milliseconds. */
const LEAST_SECONDS = 0.001;

/**
 * A histogram, since percentiles cannot be added up. Bucket n counts the durations nearest to
 * `2 ** (n / BUCKETS_PER_DOUBLING)` seconds.
 */
type Durations = Record<string, number>;

/** What workers' reports of their pulls are summed by. */
export interface Origin {
  endpointId: string;
  release: string;
  /** Empty for every region that the configuration lacks. */
  region: string;
  /** They are of followers' updates, and not of cold starts. */
  isUpdate?: boolean;
}

/** Ends the `span` of the rows that sum updates. Stored rows depend on it. */
export const OF_UPDATES = " of updates";

/** The sum of some reports. The seconds are those of the pulls that succeeded. */
export type Sums = PullReport["sources"] & {
  count: number;
  failures: number;
  slowest: number;
  durations: Durations;
  /** The bytes that were fetched, less those on the wire. */
  saved: number;
};

export type SumsByOrigin = Map<string, Origin & Sums>;

/** A report's release is not checked until the flush, so made-up ones could otherwise fill the memory. */
const MOST_ORIGINS = 10_000;

export function noSums(): Sums {
  return { count: 0, failures: 0, slowest: 0, durations: {}, disk: 0, network: 0, global: 0, external: 0, saved: 0 };
}

export function bytesFetchedIn({ network, global, external }: PullReport["sources"]): number {
  return network + global + external;
}

export function addReport(all: SumsByOrigin, origin: Origin, report: PullReport): void {
  const { seconds, sources, bytesOnWire, failed } = report;
  const key = JSON.stringify(origin);
  if (!all.has(key) && all.size >= MOST_ORIGINS) return;
  const sums = all.get(key) ?? { ...origin, ...noSums() };
  all.set(key, sums);
  for (const source of SOURCES) sums[source] += sources[source];
  if (bytesOnWire !== undefined) sums.saved += bytesFetchedIn(sources) - bytesOnWire;
  if (failed) {
    sums.failures += 1;
    return;
  }
  const bucket = Math.round(Math.log2(Math.max(seconds, LEAST_SECONDS)) * BUCKETS_PER_DOUBLING);
  sums.count += 1;
  sums.slowest = Math.max(sums.slowest, seconds);
  sums.durations[bucket] = (sums.durations[bucket] ?? 0) + 1;
}

/** The least duration that `share` of all do not exceed. Nothing if there are none. */
export function percentile(durations: Durations, share: number): number | undefined {
  let left = share * sum(Object.values(durations), Number);
  for (const [bucket, count] of Object.entries(durations).sort(([a], [b]) => Number(a) - Number(b))) {
    left -= count;
    if (left <= 0) return 2 ** (Number(bucket) / BUCKETS_PER_DOUBLING);
  }
  return undefined;
}

/**
 * Each span has rows of its own, one a step. So an endpoint has under 200 rows for each region and release, however
 * many workers report, and a chart reads only the rows that it draws.
 */
export const SPANS: Record<Span, { stepSeconds: number; steps: number }> = {
  "1h": { stepSeconds: 60, steps: 60 },
  "24h": { stepSeconds: 1800, steps: 48 },
  "7d": { stepSeconds: 3 * 3600, steps: 56 },
  "30d": { stepSeconds: 86_400, steps: 30 },
};
