// Which of an endpoint's workers get its canary.

import { sha256Hex } from "./checksums.ts";

const HASH_DIGITS = 8;

/**
 * Each id has a fixed place between 0 and 100, and a canary takes the places below its share. So it takes the same
 * workers each time, and a larger share takes them too. A worker with no id stays with the live release.
 */
export function isInCanary(worker: string | null | undefined, percent: number): boolean {
  if (!worker || percent === 0) return false;
  return (Number.parseInt(sha256Hex(worker).slice(0, HASH_DIGITS), 16) / 16 ** HASH_DIGITS) * 100 < percent;
}

/** What an endpoint serves at one moment. `canary` is left out until the next release is being served as one. */
export interface Sides<Release> {
  live: Release;
  canary?: Release | null;
  /** The canary's share of the workers. */
  percent: number;
}

/** The release that a worker gets. */
export function releaseFor<Release>(worker: string | null | undefined, sides: Sides<Release>): Release {
  return sides.canary && isInCanary(worker, sides.percent) ? sides.canary : sides.live;
}
