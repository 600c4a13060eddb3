// The download's decisions, as pure functions. Rates are in bytes a millisecond.
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { clamp } from "../../../protocol/quantities.ts";

/** Each connection holds a block, so the most also bounds memory. */
export const CONNECTIONS = { least: 2, first: 8, most: 64 };
const BLOCKS_PER_REQUEST = { least: 2, most: 64 };
const REQUEST = { leastMs: 800, latencies: 10 };
/** More connections must have bought this much speed for still more to be tried. */
const WORTHWHILE_GAIN = 1.15;
/** A link's capacity changes, so a settled number is put to the test again after this many windows. */
const WINDOWS_BETWEEN_PROBES = 6;
/** A takeover throws away a connection and part of a block, so it has to promise a clear gain. */
const TAKEOVER = { timesFaster: 2.5, leastGainMs: 250 };

/**
 * A request is long enough to spend little of its time on latency, and no longer, since its share of the link falls as
 * connections are added. Near the end requests shrink, so that all connections finish together.
 */
export function blocksPerRequest(blocksQueued: number, connections: number, usual: Pace): number {
  const inTime = (usual.rate * Math.max(REQUEST.leastMs, REQUEST.latencies * usual.latencyMs)) / BLOCK_BYTES;
  return clamp(
    Math.ceil(Math.min(inTime, blocksQueued / (2 * connections))),
    BLOCKS_PER_REQUEST.least,
    BLOCKS_PER_REQUEST.most,
  );
}

export interface Concurrency {
  connections: number;
  /** The rate just before the number last grew. Left out once it has settled. */
  rateBefore?: number;
  settledWindows: number;
}

export const FIRST_CONCURRENCY: Concurrency = { connections: CONNECTIONS.first, rateBefore: 0, settledWindows: 0 };

export interface Window {
  rate: number;
  /** A store said 429 or 503. */
  wasThrottled: boolean;
  /** The disk or the processor was the limit, or there was too little left to do. */
  wasBusy: boolean;
  /** The store is on or beside this machine, and the cores are full. More connections then only fill sockets' buffers. */
  wasCrowded?: boolean;
}

/** Doubles the connections for as long as that pays, and halves them when a store or the processor asks for less. */
export function adapt(state: Concurrency, { rate, wasThrottled, wasBusy, wasCrowded }: Window): Concurrency {
  const { connections, rateBefore, settledWindows } = state;
  const fewer = Math.max(CONNECTIONS.least, Math.ceil(connections / 2));
  if (wasThrottled) return { connections: fewer, settledWindows: 0 };
  if (wasCrowded) return { connections: fewer, rateBefore: 0, settledWindows: 0 };
  // Such a window says nothing about the link, so the question stays open.
  if (wasBusy) return state;
  const shouldGrow =
    rateBefore === undefined ? settledWindows >= WINDOWS_BETWEEN_PROBES : rate >= rateBefore * WORTHWHILE_GAIN;
  if (!shouldGrow) return { connections, settledWindows: settledWindows + 1 };
  return { connections: Math.min(CONNECTIONS.most, connections * 2), rateBefore: rate, settledWindows: 0 };
}

/** How fast one connection goes. */
export interface Pace {
  rate: number;
  latencyMs: number;
}

export interface ReadProgress {
  ageMs: number;
  rate: number;
  bytesLeft: number;
  /** What it has of the block in progress, which a takeover would fetch again. */
  bytesUnchecked: number;
}

/** Whether an idle connection, going at the usual pace, should take over the rest of a read. */
export function isWorthTakingOver({ ageMs, rate, bytesLeft, bytesUnchecked }: ReadProgress, usual: Pace): boolean {
  if (ageMs < TAKEOVER.leastGainMs + 2 * usual.latencyMs) return false;
  const stayMs = bytesLeft / rate;
  const moveMs = usual.latencyMs + (bytesLeft + bytesUnchecked) / usual.rate;
  return stayMs > moveMs * TAKEOVER.timesFaster && stayMs - moveMs > TAKEOVER.leastGainMs;
}

export function median(values: readonly number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}
