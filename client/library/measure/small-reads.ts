import { messageOf } from "../../../protocol/errors.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import type { Receiver } from "../../../protocol/net/reply-parser.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import { checkBinding, checkHead } from "../download/faults.ts";
import { countErrors, type ErrorCount, type Latencies, latenciesOf, withDeadline } from "./figures.ts";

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

/**
 * Reads a little of a file from its first source, `share` of the way through it, and gives how much. That is less than
 * a block, which has the checksum, so only the reply's status, range and length are checked.
 */
export async function readLittle(
  connections: Connections,
  { size, sources: [source] }: PlanFile,
  share: number,
  signal: AbortSignal,
): Promise<number> {
  if (!source) throw new Error("the plan gives no source");
  const length = Math.min(size, SMALL_READ_BYTES);
  const first = Math.floor(share * (size - length));
  const last = first + length - 1;
  let received = 0;
  const receiver: Receiver = {
    head(head) {
      checkBinding(head, source);
      checkHead(head, first, last, size);
    },
    body(bytes) {
      received += bytes.length;
      if (received > length) throw new Error("it sent more than was asked for");
    },
  };
  await connections.get(new URL(source.url), { ...source.headers, range: `bytes=${first}-${last}` }, receiver, signal);
  if (received < length) throw new Error("the reply ended early");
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
        readLittle(connections, file, (turn * GOLDEN_RATIO) % 1, signal),
      );
      times.push(performance.now() - startedAt);
    } catch (error) {
      errors.push(messageOf(error));
    }
  }
  connections.close();
  return { reads: times.length + errors.length, bytes, latencyMs: latenciesOf(times), errors: countErrors(errors) };
}
