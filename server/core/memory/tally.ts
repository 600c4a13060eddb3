import { chunkCount, partCount } from "../../../protocol/checksums.ts";
import type { PullReport } from "../../../protocol/wire/monitoring.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import { addReport, type Origin, type SumsByOrigin } from "./cold-start-sums.ts";

/** A blob on a volume, in a form that a Map can count. */
export type ReadKey = `${string} ${string}`;

export function readKey(volumeId: string, blobId: string): ReadKey {
  return `${volumeId} ${blobId}`;
}

/** What to count for each caller who is given the files. */
export interface Counted {
  reads: ReadKey[];
  uses: Map<string, Use>;
}

export interface Resolved extends Counted {
  plan: Plan;
}

export interface Counts {
  reads: Map<ReadKey, number>;
  /** By release. */
  pulls: Map<string, number>;
  /** By volume. */
  uses: Map<string, Use>;
  coldStarts: SumsByOrigin;
  /** The ids of keys. */
  keys: Set<string>;
}

function noCounts(): Counts {
  return { reads: new Map(), pulls: new Map(), uses: new Map(), coldStarts: new Map(), keys: new Set() };
}

/** Counts what requests have asked for and told of since the last flush, so that they themselves write nothing. */
export class Tally {
  #counts: Counts = noCounts();

  get isEmpty(): boolean {
    return Object.values(this.#counts).every(({ size }) => size === 0);
  }

  count(keys: readonly ReadKey[], pulledRelease?: string): void {
    const { reads, pulls } = this.#counts;
    for (const key of keys) reads.set(key, (reads.get(key) ?? 0) + 1);
    if (pulledRelease) pulls.set(pulledRelease, (pulls.get(pulledRelease) ?? 0) + 1);
  }

  use(volumeId: string, use: Partial<Use>): void {
    addUse(this.#counts.uses, volumeId, use);
  }

  reported(origin: Origin, report: PullReport): void {
    addReport(this.#counts.coldStarts, origin, report);
  }

  usedKey(keyId: string): void {
    this.#counts.keys.add(keyId);
  }

  take(): Counts {
    const counts = this.#counts;
    this.#counts = noCounts();
    return counts;
  }
}

/** What is counted for a volume. */
export interface Use {
  reads: number;
  writes: number;
  plannedBytes: number;
  /** Of what a network volume's workers asked for. */
  hitBytes: number;
  missBytes: number;
}

export const NO_USE: Use = { reads: 0, writes: 0, plannedBytes: 0, hitBytes: 0, missBytes: 0 };

export function addUse(uses: Map<string, Use>, volumeId: string, more: Partial<Use>): void {
  const use = uses.get(volumeId) ?? { ...NO_USE };
  for (const name of Object.keys(more) as (keyof Use)[]) use[name] += more[name] ?? 0;
  uses.set(volumeId, use);
}

/** A client's read, which goes to the store unseen, or a job's for another volume. A request is about a chunk long. */
export function plannedRead(size: number): Partial<Use> {
  return { reads: chunkCount(size), plannedBytes: size };
}

/** The parts, and the two calls that begin and complete the upload. */
export function requestsToWrite(size: number): number {
  return partCount(size) + 2;
}
