import { chunkCount, partCount } from "../../../protocol/checksums.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import type { SumsByOrigin } from "./cold-start-sums.ts";
import type { Sightings } from "./sightings.ts";

/** A blob on a volume, in a form that a Map can count. */
type ReadKey = `${string} ${string}`;

export function readKey(volumeId: string, blobId: string): ReadKey {
  return `${volumeId} ${blobId}`;
}

/** What a plan adds to the tally. Callers who share one resolve each add it. */
export interface Counted {
  reads: ReadKey[];
  uses: Map<string, Use>;
}

export interface Resolved extends Counted {
  plan: Plan;
  /** Of an endpoint's plan, unless it is from the standby. */
  endpointId?: string;
}

/** What requests have read, written and reported since the last flush. Counting here spares each of them a write. */
export class Tally {
  readonly reads = new Map<ReadKey, number>();
  /** By release. */
  readonly pulls = new Map<string, number>();
  /** By volume. */
  readonly uses = new Map<string, Use>();
  /** The part of `uses` that was for an endpoint, by volume and endpoint with a space between. */
  readonly endpointUses = new Map<string, Use>();
  readonly coldStarts: SumsByOrigin = new Map();
  readonly workers: Sightings = new Map();
  /** The ids of the keys that were used. */
  readonly keys = new Set<string>();

  get isEmpty(): boolean {
    return Object.values(this).every(({ size }) => size === 0);
  }

  count(keys: readonly ReadKey[], pulledRelease?: string): void {
    for (const key of keys) this.reads.set(key, (this.reads.get(key) ?? 0) + 1);
    if (pulledRelease) this.pulls.set(pulledRelease, (this.pulls.get(pulledRelease) ?? 0) + 1);
  }

  use(volumeId: string, use: Partial<Use>): void {
    addUse(this.uses, volumeId, use);
  }
}

/** What is counted for a volume. */
export interface Use {
  reads: number;
  writes: number;
  plannedBytes: number;
  /** Of the bytes that workers in a network volume's region asked for, those that it had. */
  hitBytes: number;
  missBytes: number;
}

export const NO_USE: Use = { reads: 0, writes: 0, plannedBytes: 0, hitBytes: 0, missBytes: 0 };

export function addUse(uses: Map<string, Use>, volumeId: string, more: Partial<Use>): void {
  const use = uses.get(volumeId) ?? { ...NO_USE };
  for (const name of Object.keys(more) as (keyof Use)[]) use[name] += more[name] ?? 0;
  uses.set(volumeId, use);
}

/** An estimate for a read that the service does not see, such as a client's: one request for each chunk. */
export function plannedRead(size: number): Partial<Use> {
  return { reads: chunkCount(size), plannedBytes: size };
}

/** The parts, and the two calls that begin and complete the upload. */
export function requestsToWrite(size: number): number {
  return partCount(size) + 2;
}
