import { chunkCount, partCount } from "../../../protocol/checksums.ts";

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
