// The download's decisions, as pure functions. Rates are in bytes a millisecond.
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { clamp } from "../../../protocol/quantities.ts";

/**
 * Each connection holds a block, so the most also bounds memory. A far store limits each connection, and finding that
 * out by doubling would cost a twentieth of a large pull.
 */
export const CONNECTIONS = { least: 2, first: 8, far: 32, most: 64 };
export const BLOCKS_PER_REQUEST = { least: 2, most: 64 };
const REQUEST = { leastMs: 800, latencies: 20 };
/** More connections must have bought this much speed to be kept. */
const WORTHWHILE_GAIN = 1.15;
/** A link's capacity changes, so a settled number is put to the test again after this many windows. */
const WINDOWS_BETWEEN_PROBES = 12;
/** A takeover throws away a connection and part of a block, so it has to promise a clear gain. */
const TAKEOVER = { timesFaster: 2.5, leastGainMs: 150 };

/**
 * A request is long enough to spend little of its time on latency, and no longer, since its share of the link falls as
 * connections are added. Near the end requests shrink, so that all connections finish together.
 */
export function blocksPerRequest(blocksQueued: number, connections: number, usual: Pace): number {
  const inTime = (usual.rate * Math.max(REQUEST.leastMs, REQUEST.latencies * usual.latencyMs)) / BLOCK_BYTES;
  const least = connections >= CONNECTIONS.far ? 1 : BLOCKS_PER_REQUEST.least;
  return clamp(Math.ceil(Math.min(inTime, blocksQueued / (2 * connections))), least, BLOCKS_PER_REQUEST.most);
}

export interface Concurrency {
  connections: number;
  /** The number and the rate just before it last grew, until that has been judged. */
  before?: { connections: number; rate: number };
  windowsToProbe: number;
}

export const FIRST_CONCURRENCY: Concurrency = { connections: CONNECTIONS.first, windowsToProbe: 0 };
export const FAR_CONCURRENCY: Concurrency = { connections: CONNECTIONS.far, windowsToProbe: 1 };

export interface Window {
  /** Of the bytes on the wire. */
  rate: number;
  /** A store said 429 or 503. */
  wasThrottled: boolean;
  /** The disk or the processor was the limit, or there was too little left to do. */
  wasBusy: boolean;
  /** The store is on or beside this machine, and the cores are full. More connections then only fill sockets' buffers. */
  wasCrowded?: boolean;
}

/** Doubles the connections for as long as that pays, and takes back a doubling that did not. */
export function adapt(state: Concurrency, window: Window, cores: number): Concurrency {
  const { connections, before, windowsToProbe } = state;
  const { rate, wasThrottled, wasBusy, wasCrowded } = window;
  const settled = (count: number): Concurrency => ({ connections: count, windowsToProbe: WINDOWS_BETWEEN_PROBES });
  if (wasThrottled) return settled(Math.max(CONNECTIONS.least, Math.floor(connections / 2)));
  // One more than the cores, since at any time one may be waiting for its request to be answered.
  if (wasCrowded) return { connections: Math.min(connections, cores + 1), windowsToProbe: 0 };
  // Such a window says nothing about the link, so the question stays open.
  if (wasBusy) return state;
  if (before && rate < before.rate * WORTHWHILE_GAIN) return settled(before.connections);
  if (windowsToProbe > 0 || connections === CONNECTIONS.most)
    return { connections, windowsToProbe: Math.max(0, windowsToProbe - 1) };
  return { connections: Math.min(CONNECTIONS.most, 2 * connections), before: { connections, rate }, windowsToProbe: 0 };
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

export type Form = "compact" | "plain";

/**
 * For how many windows in a row the decoders must be behind before the plain form is tried. A far store's reads are
 * long and come in bursts, so a needless trial is both likelier and dearer there.
 */
const WINDOWS_BEHIND = { near: 1, far: 8, afterLostTrial: 24 };
/** The cores may have been busy with something else, so decoding is tried again once they have had room for this long. */
const WINDOWS_WITH_ROOM = 6;

export interface FormChoice {
  /** Of new spans. */
  form: Form;
  /** Those so far that speak for the other form. */
  windows: number;
  /** While plain: what was delivered when decoding was the limit. */
  decodingRate?: number;
  /** While compact: the plain form was tried, and was slower. */
  hasWonTrial?: boolean;
  /** While plain: the download began so, and its first window has not ended. */
  isOpening?: boolean;
}

const COMPACT: FormChoice = { form: "compact", windows: 0 };

/** With this many blocks that have a compact form, a few plain ones cost a slow link little. */
const LEAST_BLOCKS_TO_OPEN_PLAIN = 512;

/** A large download opens with the plain form, so that on a link that outruns the cores it never decodes. */
export function firstForm(compactBlocks: number): FormChoice {
  return compactBlocks < LEAST_BLOCKS_TO_OPEN_PLAIN ? COMPACT : { form: "plain", windows: 0, isOpening: true };
}

/** A far store ends the opening at once. It may yet prove near, so the choice itself waits for the window's end. */
export function formNow({ form, isOpening }: FormChoice, isFar: boolean): Form {
  return isOpening && isFar ? "compact" : form;
}

export interface FormWindow {
  /** Of the files' own bytes, whichever form they came in. */
  rate: number;
  /** `behind` if reading had to wait for the decoders, and `idle` if they had nothing to do. */
  decoders: "idle" | "keeping up" | "behind";
  /** The disk or the processor was the limit, or there was too little left to do. */
  wasBusy: boolean;
  isFar: boolean;
}

/** Reads the compact form while the link is the limit, and the plain one while that is faster than decoding was. */
export function chooseForm(state: FormChoice, { rate, decoders, wasBusy, isFar }: FormWindow): FormChoice {
  const { form, decodingRate = 0, hasWonTrial } = state;
  if (state.isOpening) return isFar || !wasBusy ? COMPACT : { form: "plain", windows: 0 };
  const windows = state.windows + 1;
  if (form === "compact") {
    if (decoders !== "behind") return { ...state, windows: 0 };
    const patience = WINDOWS_BEHIND[hasWonTrial ? "afterLostTrial" : isFar ? "far" : "near"];
    return windows < patience ? { ...state, windows } : { form: "plain", windows: 0, decodingRate: rate };
  }
  // Only a window of plain reads that the link has limited says how fast the link is.
  if (decoders !== "idle" || wasBusy) return state;
  if (rate < decodingRate) return { ...COMPACT, hasWonTrial: true };
  return windows < WINDOWS_WITH_ROOM ? { ...state, windows } : COMPACT;
}
