import { groupBy } from "../../../protocol/batches.ts";

/** In milliseconds. */
export interface Latencies {
  p50: number;
  p90: number;
  p99: number;
  max: number;
}

export interface ErrorCount {
  message: string;
  count: number;
}

/** By nearest rank, so that each figure is one that was measured. */
export function latenciesOf(times: readonly number[]): Latencies | undefined {
  if (times.length === 0) return undefined;
  const sorted = times.toSorted((a, b) => a - b);
  const at = (percent: number): number => Number(sorted[Math.ceil((percent * sorted.length) / 100) - 1]?.toFixed(2));
  return { p50: at(50), p90: at(90), p99: at(99), max: at(100) };
}

/** The commonest first. */
export function countErrors(messages: readonly string[]): ErrorCount[] {
  return [...groupBy(messages, (message) => message)]
    .map(([message, all]) => ({ message, count: all.length }))
    .sort((a, b) => b.count - a.count);
}

/** Runs `work` with a signal that aborts after `ms`, and then fails in words whatever the work itself throws. */
export async function withDeadline<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const signal = AbortSignal.timeout(ms);
  return work(signal).catch((error: unknown) => {
    throw signal.aborted ? new Error(`there was no answer within ${ms / 1000} s`) : error;
  });
}
