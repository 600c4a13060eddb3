// Chooses the files that a bench reads, and measures how fast each source gives them.

import { devNull } from "node:os";
import { groupBy } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount } from "../../../protocol/checksums.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { sum, totalSize } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { download } from "../download/download.ts";
import type { Renew } from "../download/sources.ts";
import { bytesIn, type FileRequest, type Sink } from "../download/spans.ts";
import { type Observer, track } from "../observer.ts";
import { needsBytes } from "../pull/plans.ts";
import { countErrors, type ErrorCount } from "./latency.ts";

/** Enough for a resolve to cost what a usual model's does, and within a plan's one page. */
const MOST_FILES = { large: 500, small: 30 };

/**
 * The largest files that hold `bytes`, and some small ones. A resolve starts the fill of every file that it misses,
 * so asking for all of a lazy endpoint's library would evict what its workers use.
 */
export function chooseFiles(files: PlanFile[], bytes: number): PlanFile[] {
  const rest = files.filter(needsBytes).sort((a, b) => a.size - b.size);
  const large: PlanFile[] = [];
  while (rest.length > 0 && large.length < MOST_FILES.large && totalSize(large) < bytes) large.push(...rest.splice(-1));
  return [...large, ...rest.filter(({ size }) => size <= BLOCK_BYTES).slice(0, MOST_FILES.small)];
}

/** A kind of volume and its region, with the files that it has. Each file has no source but that one. */
export interface SourceGroup extends Pick<Source, "kind" | "region"> {
  files: PlanFile[];
}

/** The nearest first. A region's second tier is left out where its first has the file. */
export function groupBySource(files: PlanFile[]): SourceGroup[] {
  const ranked = files.flatMap(({ sources }) => sources.map((source, rank) => ({ ...source, rank })));
  ranked.sort((a, b) => Number(b.kind === "network") - Number(a.kind === "network") || a.rank - b.rank);
  const stores = [...groupBy(ranked, ({ kind, region }) => `${kind} ${region}`).values()];
  return stores.map(([{ kind, region }]) => ({ kind, region, files: onlyFrom({ kind, region }, files) }));
}

function onlyFrom({ kind, region }: Pick<Source, "kind" | "region">, files: PlanFile[]): PlanFile[] {
  return files.flatMap((file) => {
    const source = file.sources.find((each) => each.kind === kind && each.region === region);
    return source ? [{ ...file, sources: [source], filling: undefined }] : [];
  });
}

/** It can be shared, so that the download starts more threads where a pull would. */
const NOWHERE: Sink = { write: async () => {}, close: async () => {}, share: () => devNull };

/** The first blocks of the largest files, `bytes` at most in all. */
function requestsWithin(files: PlanFile[], bytes: number): FileRequest[] {
  let left = bytes;
  return files
    .toSorted((a, b) => b.size - a.size)
    .flatMap((file) => {
      const to = file.size <= left ? blockCount(file.size) : Math.floor(left / BLOCK_BYTES);
      left -= Math.min(file.size, to * BLOCK_BYTES);
      return to > 0 ? [{ file, runs: [{ from: 0, to }], sink: NOWHERE }] : [];
    });
}

export interface LargeRead {
  /** In the blocks that passed their check. */
  bytes: number;
  seconds: number;
  bytesPerSecond: number;
  errors: ErrorCount[];
}

/** Downloads as a pull does, but from one source and to nowhere, until it has `size` bytes or the time is up. */
export async function readLarge(
  group: SourceGroup,
  renew: Renew,
  { size, durationMs, ...observer }: Observer & { size: number; durationMs: number },
): Promise<LargeRead> {
  const requests = requestsWithin(group.files, size);
  const advance = track(observer, `reading ${group.region ?? group.kind}`, sum(requests, bytesIn));
  const [signal, startedAt] = [AbortSignal.timeout(durationMs), performance.now()];
  const errors: string[] = [];
  let bytes = 0;
  await download(requests, {
    signal,
    form: "plain",
    onNote: observer.onNote,
    renew: async (paths, ending) => onlyFrom(group, await renew(paths, ending)),
    onBlock(length) {
      bytes += length;
      advance(length);
    },
    onBadSource: ({ file, reason }) => errors.push(`${JSON.stringify(file.path)}: ${reason}`),
  }).catch((error: unknown) => {
    if (error !== signal.reason) errors.push(messageOf(error));
    else if (bytes === 0) errors.push(`no whole block arrived within ${durationMs / 1000} s`);
  });
  const seconds = (performance.now() - startedAt) / 1000;
  return { bytes, seconds, bytesPerSecond: Math.round(bytes / seconds), errors: countErrors(errors) };
}
