import { devNull } from "node:os";
import { bytesOfRun } from "../../../protocol/checksums.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import { download } from "../download/download.ts";
import type { Renew } from "../download/sources.ts";
import type { Sink } from "../download/spans.ts";
import { type Observer, track } from "../observer.ts";
import { countErrors, type ErrorCount } from "./figures.ts";
import { type Offer, onlyFrom, runsWithin } from "./sample.ts";

export interface LargeRead {
  /** In the blocks that passed their check. */
  bytes: number;
  seconds: number;
  bytesPerSecond: number;
  errors: ErrorCount[];
}

/** It can be shared, so that the download starts more threads where a pull would. */
const NOWHERE: Sink = { write: async () => {}, close: async () => {}, share: () => devNull };

/** Downloads as a pull does, but from one source and to nowhere, until it has `size` bytes or the time is up. */
export async function readLarge(
  offer: Offer,
  renew: Renew,
  { size, durationMs, ...observer }: Observer & { size: number; durationMs: number },
): Promise<LargeRead> {
  const parts = runsWithin(offer.files, size);
  const total = sum(parts, ({ file, run }) => bytesOfRun(file.size, run).length);
  const advance = track(observer, `reading ${offer.region ?? offer.kind}`, total);
  const [signal, startedAt] = [AbortSignal.timeout(durationMs), performance.now()];
  const errors: string[] = [];
  let bytes = 0;
  await download(
    parts.map(({ file, run }) => ({ file, runs: [run], sink: NOWHERE })),
    {
      signal,
      onNote: observer.onNote,
      renew: async (paths, ending) => onlyFrom(offer, await renew(paths, ending)),
      onBlock(length) {
        bytes += length;
        advance(length);
      },
      onBadSource: (_source, { path }, _block, reason) => errors.push(`${JSON.stringify(path)}: ${reason}`),
    },
  ).catch((error: unknown) => {
    if (error !== signal.reason) errors.push(messageOf(error));
    else if (bytes === 0) errors.push(`no whole block arrived within ${durationMs / 1000} s`);
  });
  const seconds = (performance.now() - startedAt) / 1000;
  return { bytes, seconds, bytesPerSecond: Math.round(bytes / seconds), errors: countErrors(errors) };
}
