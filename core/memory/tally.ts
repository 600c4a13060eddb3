import type { WriteBatch } from "../audit/file-writes.ts";
import type { Use } from "../usage/counts.ts";
import { addUse } from "../usage/counts.ts";

/** A blob on a volume, in a form that a Map can count. */
export type ReadKey = `${string} ${string}`;

export function readKey(volumeId: string, blobId: string): ReadKey {
  return `${volumeId} ${blobId}`;
}

export interface Counts {
  reads: Map<ReadKey, number>;
  /** By release. */
  pulls: Map<string, number>;
  /** By volume. */
  uses: Map<string, Use>;
  writes: Map<string, WriteBatch>;
}

function noCounts(): Counts {
  return { reads: new Map(), pulls: new Map(), uses: new Map(), writes: new Map() };
}

/** Counts what resolves have asked for since the last flush, so that a resolve itself writes nothing. */
export class Tally {
  #counts: Counts = noCounts();

  get isEmpty(): boolean {
    const { reads, pulls, uses, writes } = this.#counts;
    return reads.size + pulls.size + uses.size + writes.size === 0;
  }

  count(keys: readonly ReadKey[], pulledRelease?: string): void {
    const { reads, pulls } = this.#counts;
    for (const key of keys) reads.set(key, (reads.get(key) ?? 0) + 1);
    if (pulledRelease) pulls.set(pulledRelease, (pulls.get(pulledRelease) ?? 0) + 1);
  }

  use(volumeId: string, use: Partial<Use>): void {
    addUse(this.#counts.uses, volumeId, use);
  }

  wrote(batch: string, written: WriteBatch): void {
    const { details } = this.#counts.writes.get(batch) ?? {};
    if (!details) this.#counts.writes.set(batch, written);
    else Object.assign(details, { files: details.files + written.details.files, last: written.details.last });
  }

  take(): Counts {
    const counts = this.#counts;
    this.#counts = noCounts();
    return counts;
  }
}
