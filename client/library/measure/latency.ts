// Measures latency: of small reads one after another, and of a burst of workers that start together.

import { groupBy, range } from "../../../protocol/batches.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import type { Plan, PlanFile } from "../../../protocol/wire/plans.ts";
import { readRange } from "../download/faults.ts";
import { describeSource } from "../download/sources.ts";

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

/** Runs `work` with a signal that aborts after `ms`. If that is why it fails, the error says so. */
async function withDeadline<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const signal = AbortSignal.timeout(ms);
  return work(signal).catch((error: unknown) => {
    throw signal.aborted ? new Error(`there was no answer within ${ms / 1000} s`) : error;
  });
}

export interface SmallReads {
  /** Those that failed too. */
  reads: number;
  bytes: number;
  latencyMs?: Latencies;
  errors: ErrorCount[];
}

/** About a small tensor or a header, and so little that its time is all latency. */
const SMALL_READ_BYTES = 16 * 1024;
/** Multiples of it, less their whole part, spread evenly however many are taken. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

/** Reads a little of a file from its first source, `share` of the way through it, and gives how much. */
async function readSample(
  connections: Connections,
  file: PlanFile,
  share: number,
  signal: AbortSignal,
): Promise<number> {
  const length = Math.min(file.size, SMALL_READ_BYTES);
  await readRange(connections, file, { offset: Math.floor(share * (file.size - length)), length }, signal);
  return length;
}

/** Reads from the files in turn, one read at a time on a kept connection. None is begun once the time is up. */
export async function readSmall(
  files: PlanFile[],
  { reads, durationMs }: { reads: number; durationMs: number },
): Promise<SmallReads> {
  const connections = new Connections();
  const deadline = performance.now() + durationMs;
  const [times, errors]: [number[], string[]] = [[], []];
  let bytes = 0;
  for (let turn = 0; turn < reads; turn++) {
    const [file, startedAt] = [files[turn % files.length], performance.now()];
    if (!file || (turn > 0 && startedAt >= deadline)) break;
    try {
      bytes += await withDeadline(durationMs, (signal) =>
        readSample(connections, file, (turn * GOLDEN_RATIO) % 1, signal),
      );
      times.push(performance.now() - startedAt);
    } catch (error) {
      errors.push(messageOf(error));
    }
  }
  connections.close();
  return { reads: times.length + errors.length, bytes, latencyMs: latenciesOf(times), errors: countErrors(errors) };
}

/** Its times are from a worker's start, so they include making its connections. */
export interface Burst {
  workers: number;
  bytes: number;
  resolveMs?: Latencies;
  firstBytesMs?: Latencies;
  errors: ErrorCount[];
}

/** Starts the workers at once. Each resolves, and reads the beginning of the largest file from its first source. */
export async function runBurst(
  coldResolve: (signal: AbortSignal) => Promise<Plan>,
  { workers, durationMs }: { workers: number; durationMs: number },
): Promise<Burst> {
  const [resolveMs, firstBytesMs, errors]: [number[], number[], string[]] = [[], [], []];
  let bytes = 0;
  const startWorker = async (): Promise<void> => {
    const [connections, startedAt] = [new Connections(), performance.now()];
    let step = "the resolve";
    await withDeadline(durationMs, async (signal) => {
      const [largest] = (await coldResolve(signal)).files.toSorted((a, b) => b.size - a.size);
      resolveMs.push(performance.now() - startedAt);
      if (!largest?.sources[0]) return;
      step = describeSource(largest.sources[0]);
      const length = await readSample(connections, largest, 0, signal);
      firstBytesMs.push(performance.now() - startedAt);
      bytes += length;
    }).catch((error: unknown) => errors.push(`${step}: ${messageOf(error)}`));
    connections.close();
  };
  await Promise.all(range(0, workers).map(startWorker));
  const latencies = { resolveMs: latenciesOf(resolveMs), firstBytesMs: latenciesOf(firstBytesMs) };
  return { workers, bytes, ...latencies, errors: countErrors(errors) };
}
