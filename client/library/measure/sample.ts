// What a bench reads, as pure functions of a plan.
import { groupBy } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount, type Run } from "../../../protocol/checksums.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { needsBytes } from "../pull/plans.ts";

/** Enough for a resolve to cost what a usual model's does, and within a plan's one page. */
const MOST_FILES = { large: 500, small: 30 };

/**
 * The largest files that hold `bytes`, and some small ones. A resolve starts the fill of every file that it misses,
 * so asking for all of a lazy endpoint's library would evict what its workers use.
 */
export function chooseFiles(files: PlanFile[], bytes: number): PlanFile[] {
  const rest = files.filter(needsBytes).sort((a, b) => a.size - b.size);
  const large: PlanFile[] = [];
  for (let left = bytes; left > 0 && large.length < MOST_FILES.large; ) {
    const file = rest.pop();
    if (!file) break;
    large.push(file);
    left -= file.size;
  }
  return [...large, ...rest.filter(({ size }) => size <= BLOCK_BYTES).slice(0, MOST_FILES.small)];
}

/** A kind of volume and its region, with the files that it has. Each file has no source but that one. */
export interface Offer extends Pick<Source, "kind" | "region"> {
  files: PlanFile[];
}

function isFrom(offer: Pick<Source, "kind" | "region">, { kind, region }: Source): boolean {
  return kind === offer.kind && region === offer.region;
}

/** The nearest first. A region's second tier is left out where its first has the file. */
export function offersOf(files: PlanFile[]): Offer[] {
  const ranked = files.flatMap(({ sources }) => sources.map((source, rank) => ({ ...source, rank })));
  ranked.sort((a, b) => Number(b.kind === "network") - Number(a.kind === "network") || a.rank - b.rank);
  return [...groupBy(ranked, ({ kind, region }) => `${kind} ${region}`).values()].map(([{ kind, region }]) => ({
    kind,
    region,
    files: onlyFrom({ kind, region }, files),
  }));
}

export function onlyFrom(offer: Pick<Source, "kind" | "region">, files: PlanFile[]): PlanFile[] {
  return files.flatMap((file) => {
    const source = file.sources.find((each) => isFrom(offer, each));
    return source ? [{ ...file, sources: [source], filling: undefined }] : [];
  });
}

/** The first blocks of the largest files, `bytes` at most in all. */
export function runsWithin(files: PlanFile[], bytes: number): { file: PlanFile; run: Run }[] {
  let left = bytes;
  return files
    .toSorted((a, b) => b.size - a.size)
    .flatMap((file) => {
      const to = file.size <= left ? blockCount(file.size) : Math.floor(left / BLOCK_BYTES);
      left -= Math.min(file.size, to * BLOCK_BYTES);
      return to > 0 ? [{ file, run: { from: 0, to } }] : [];
    });
}
