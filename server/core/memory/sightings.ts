/** A worker's word that it runs a release. */
export interface Sighting {
  endpointId: string;
  worker: string;
  release: string;
  region?: string;
  at: number;
  /** From a follower: whether it goes on following. The report of a pull leaves it out. */
  follows?: boolean;
}

/** By endpoint and worker, the releases that each has told of, in order. */
export type Sightings = Map<string, Sighting[]>;

/** Ids and releases are not checked until the flush, so made-up ones could otherwise fill the memory. */
const MOST_WORKERS = 20_000;
const MOST_RELEASES_EACH = 4;

export function addSighting(all: Sightings, sighting: Sighting): void {
  const key = `${sighting.endpointId} ${sighting.worker}`;
  if (!all.has(key) && all.size >= MOST_WORKERS) return;
  const earlier = all.get(key) ?? [];
  const same = earlier.at(-1)?.release === sighting.release ? earlier.pop() : undefined;
  all.set(key, [...earlier, { ...sighting, follows: sighting.follows ?? same?.follows }].slice(-MOST_RELEASES_EACH));
}
