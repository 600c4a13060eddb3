// Percentiles cannot be added up, so durations are kept as counts in buckets, which can.

import { sum } from "../../../../protocol/quantities.ts";

/** Counts by bucket. Bucket n holds the durations nearest to `2 ** (n / BUCKETS_PER_DOUBLING)` seconds. */
export type Durations = Record<string, number>;

/** No duration is then more than 4.5% from its bucket's. Stored rows depend on this number. */
const BUCKETS_PER_DOUBLING = 8;
/** Clients count in milliseconds. */
const LEAST_SECONDS = 0.001;

export function bucketOf(seconds: number): string {
  return String(Math.round(Math.log2(Math.max(seconds, LEAST_SECONDS)) * BUCKETS_PER_DOUBLING));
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
