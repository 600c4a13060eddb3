// Whether a lone reader goes to the home volume or follows its fills, as pure functions. Rates are in bytes a millisecond.
//
// Following is free only while the link is the limit. So a lone reader tries the link, and stays on it if it is fast.
// Its fills wait meanwhile, since they would take half of the link.

import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { clamp } from "../../../protocol/quantities.ts";

/** A fill keeps up with a slower link than this. */
const FAST_RATE = 50_000;
/** Of less than this, the first worker of a burst would read a large share before it heard of the others. */
const LEAST_BYTES_AT_ONCE = 128 * BLOCK_BYTES;
/** From the first byte on. A connection gathers speed by round trips, so a longer wait for that makes a longer trial. */
const TRIAL_MS = { least: 400, most: 1500, waits: 3 };
/** What is on its way when a trial is lost has crossed in vain, so a trial begins with few connections. */
const TRIAL_START = { connections: 8, bytes: 4 * BLOCK_BYTES };
/** A fill is slow once it has seemed so for this long. */
const SLOW_FOR_MS = 2000;
/** With less than this to go, a late trial would not be repaid. */
const LEAST_MS_TO_GO = 4000;

export interface Lone {
  /** At `home` it has the link to itself. While `outrunning` a slow fill, it does not mind sharing it. */
  phase: "following" | "trying" | "home" | "outrunning";
  /** What the last trial found. */
  homeRate?: number;
  /** For how long the fill has seemed slow, or the trial has had bytes. */
  ms: number;
  /** The trial's wait for its first byte, and its bytes. */
  waitMs: number;
  bytes: number;
}

export function enter(phase: Lone["phase"], homeRate?: number): Lone {
  return { phase, homeRate, ms: 0, waitMs: 0, bytes: 0 };
}

/** What has happened since the last one, and how things stand. */
export interface LoneSample {
  ms: number;
  homeBytes: number;
  isAlone: boolean;
  canWait: boolean;
  fillRate: number;
  bytesLeft: number;
}

export function triesAtOnce({ homeRate = FAST_RATE }: Lone, bytesLeft: number): boolean {
  return homeRate >= FAST_RATE && bytesLeft >= LEAST_BYTES_AT_ONCE;
}

export function nextLone(state: Lone, sample: LoneSample): Lone {
  const { phase, homeRate } = state;
  if (!sample.isAlone || (phase === "home" && !sample.canWait)) return enter("following", homeRate);
  if (phase === "following") return whileFollowing(state, sample);
  return phase === "trying" ? whileTrying(state, sample) : state;
}

function whileFollowing(state: Lone, { ms, canWait, fillRate, bytesLeft }: LoneSample): Lone {
  const { homeRate } = state;
  if (canWait && triesAtOnce(state, bytesLeft)) return enter("trying", homeRate);
  // A fill that takes less than half of the link leaves the reader more than it brings.
  const isSlow = homeRate === undefined ? bytesLeft > fillRate * LEAST_MS_TO_GO : 2 * fillRate < homeRate;
  const slowMs = isSlow ? state.ms + ms : 0;
  if (slowMs < SLOW_FOR_MS) return { ...state, ms: slowMs };
  return enter(homeRate === undefined ? "trying" : "outrunning", homeRate);
}

function whileTrying(state: Lone, sample: LoneSample): Lone {
  const bytes = state.bytes + sample.homeBytes;
  if (state.bytes === 0) return { ...state, bytes, waitMs: state.waitMs + sample.ms };
  const ms = state.ms + sample.ms;
  if (ms < clamp(TRIAL_MS.waits * state.waitMs, TRIAL_MS.least, TRIAL_MS.most)) return { ...state, bytes, ms };
  return enter(sample.canWait && bytes / ms >= FAST_RATE ? "home" : "following", bytes / ms);
}

export function mostConnections({ phase, bytes }: Lone): number {
  return phase === "trying" && bytes < TRIAL_START.bytes ? TRIAL_START.connections : Number.POSITIVE_INFINITY;
}
