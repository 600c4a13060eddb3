import { range } from "../../../protocol/batches.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import { describeSource } from "../download/sources.ts";
import { countErrors, type ErrorCount, type Latencies, latenciesOf, withDeadline } from "./figures.ts";
import { readLittle } from "./small-reads.ts";

/** Its times are from a worker's start, so they include making its connections. */
export interface Burst {
  workers: number;
  bytes: number;
  resolveMs?: Latencies;
  firstBytesMs?: Latencies;
  errors: ErrorCount[];
}

interface Start {
  resolveMs?: number;
  firstBytesMs?: number;
  bytes?: number;
  error?: string;
}

/** Gets a plan over a new connection. */
export type ColdResolve = (signal: AbortSignal) => Promise<Plan>;

async function startWorker(resolve: ColdResolve, durationMs: number): Promise<Start> {
  const [connections, startedAt] = [new Connections(), performance.now()];
  const start: Start = {};
  let step = "the resolve";
  await withDeadline(durationMs, async (signal) => {
    const [largest] = (await resolve(signal)).files.toSorted((a, b) => b.size - a.size);
    start.resolveMs = performance.now() - startedAt;
    const source = largest?.sources[0];
    if (!source) return;
    step = describeSource(source);
    start.bytes = await readLittle(connections, largest, 0, signal);
    start.firstBytesMs = performance.now() - startedAt;
  }).catch((error: unknown) => {
    start.error = `${step}: ${messageOf(error)}`;
  });
  connections.close();
  return start;
}

/** Starts the workers at once. Each resolves, and reads the beginning of the largest file from its first source. */
export async function runBurst(
  resolve: ColdResolve,
  { workers, durationMs }: { workers: number; durationMs: number },
): Promise<Burst> {
  const starts = await Promise.all(range(0, workers).map(() => startWorker(resolve, durationMs)));
  return {
    workers,
    bytes: sum(starts, ({ bytes = 0 }) => bytes),
    resolveMs: latenciesOf(starts.flatMap(({ resolveMs }) => resolveMs ?? [])),
    firstBytesMs: latenciesOf(starts.flatMap(({ firstBytesMs }) => firstBytesMs ?? [])),
    errors: countErrors(starts.flatMap(({ error }) => error ?? [])),
  };
}
