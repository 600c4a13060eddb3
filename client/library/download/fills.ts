// What a pull, or a call of `tensors`, knows of the fills that it reads behind. It outlasts each of their downloads.

import { randomUUID } from "node:crypto";
import { BLOCK_BYTES, blockCount, bytesOfRun, type Run } from "../../../protocol/checksums.ts";
import { sum } from "../../../protocol/quantities.ts";
import {
  FILLS_AT_ONCE,
  type FillProgress,
  type FillsProgress,
  type FillsRequest,
  type Piece,
} from "../../../protocol/wire/fills.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { enter, type LoneSample, nextLone, triesAtOnce } from "./lone.ts";
import { isUsable } from "./sources.ts";
import type { KnownPiece } from "./spans.ts";

/** The service holds an answer for a second at most, and a worker must be reading from home within three. */
export const FILL_PATIENCE_MS = 2500;

/**
 * A fill that has stopped this often is not waited for until it brings a piece. On a narrow link the reads from home can be
 * what stops it, and to give those up whenever it moves again would leave the reader with nothing.
 */
const MOST_STOPS = 3;

/**
 * The workers of a burst all turn to the home volume at once when a fill stops. Each adds a connection for so many bytes that
 * it has lately got from there, which leaves the fill enough of the link to be seen to move again.
 */
const FALLBACK = { bytesEach: 128 * 1024, latelyMs: 1000 };

const NO_ANSWER: FillsProgress = { region: "", isAlone: false, canWait: false, fills: [] };

/** Sends one request, and does not try again. */
export type AskFills = (request: FillsRequest, signal: AbortSignal) => Promise<FillsProgress>;

/** Cuts a run wherever its blocks change from one piece to another, or to none. */
export function splitByPieces<P>({ from, to }: Run, pieces: readonly (P | undefined)[]): (Run & { piece?: P })[] {
  const parts: (Run & { piece?: P })[] = [];
  for (let block = from; block < to; block++) {
    const last = parts.at(-1);
    if (last && last.piece === pieces[block]) last.to++;
    else parts.push({ from: block, to: block + 1, piece: pieces[block] });
  }
  return parts;
}

/** The blocks that a piece holds, unless it does not fit the file. */
export function runOfPiece({ offset, length }: Omit<Piece, "url">, size: number): Run | undefined {
  const run = { from: offset / BLOCK_BYTES, to: blockCount(offset + length) };
  const fits = Number.isInteger(run.from) && run.from >= 0 && length > 0 && bytesOfRun(size, run).length === length;
  return fits ? run : undefined;
}

/** One file's fill. */
export class Fill {
  /** By block. */
  readonly pieces: (KnownPiece | undefined)[];
  /** Unset while the last request has left it out. */
  state: FillProgress["state"] | undefined;
  /** Since its last piece. */
  stops = 0;
  /** Its pieces have changed since its spans were last sorted. */
  hasNews = false;
  /** By block: 1 if the reader lacks it. */
  readonly #lacking: Uint8Array;

  /** `file` is kept up to date by the download, since a renewal may bring a ticket or take it away. */
  constructor(public file: PlanFile) {
    this.#lacking = new Uint8Array(blockCount(file.size));
    this.pieces = new Array(this.#lacking.length);
  }

  setLacking({ from, to }: Run, isLacking: boolean): void {
    this.#lacking.fill(Number(isLacking), from, to);
  }

  /** The first runs that the reader lacks and has no piece for. */
  get wanted(): Run[] {
    const runs: Run[] = [];
    for (let block = 0; block < this.#lacking.length; block++) {
      if (!this.#lacking[block] || this.pieces[block]) continue;
      const last = runs.at(-1);
      if (last?.to === block) last.to++;
      else if (runs.length < FILLS_AT_ONCE.ranges) runs.push({ from: block, to: block + 1 });
      else break;
    }
    return runs;
  }

  add(piece: Piece, region: string): void {
    const source: Source = { kind: "network", region, url: piece.url };
    const run = runOfPiece(piece, this.file.size);
    if (!run || !isUsable(source)) return;
    this.pieces.fill({ ...run, source }, run.from, run.to);
    [this.hasNews, this.stops] = [true, 0];
  }

  /** Its blocks are wanted again, so the next answer has a new URL for it. */
  forget(piece: KnownPiece): void {
    if (this.pieces[piece.from] === piece) this.pieces.fill(undefined, piece.from, piece.to);
  }
}

export class Fills {
  readonly #reader = randomUUID();
  /** By path, in the order in which they are needed. */
  readonly #fills = new Map<string, Fill>();
  /** The last request failed, or its fills had all stopped. That is then assumed of those that it left out. */
  isStopped = false;
  lone = enter("following");
  /** As of the last answer. */
  #standing: Omit<LoneSample, "ms" | "homeBytes"> | undefined;
  #judgedAt = performance.now();
  #lateHomeBytes = 0;
  /** The reader has been told why it waits. */
  hasExplained = false;

  constructor(private readonly askService: AskFills) {}

  /** Says that these blocks will be read, now or by a later download. Gives the file's fill, if it may get one. */
  want(file: PlanFile, runs: Run[]): Fill | undefined {
    if (!file.fill && !file.filling) return undefined;
    const fill = this.#fills.get(file.path) ?? new Fill(file);
    this.#fills.set(file.path, fill);
    for (const run of runs) fill.setLacking(run, true);
    return fill;
  }

  get isAlone(): boolean {
    return this.#standing?.isAlone ?? false;
  }

  /** How many reads from home there may be of files whose fills it would rather follow. */
  get mostFallbacks(): number {
    const isByChoice = this.lone.phase !== "following";
    return isByChoice ? Number.POSITIVE_INFINITY : 1 + Math.floor(this.#lateHomeBytes / FALLBACK.bytesEach);
  }

  stateOf({ state }: Fill): FillProgress["state"] {
    return state ?? (this.isStopped ? "stopped" : "moving");
  }

  /** Decides anew whether to read from home, given the bytes that have come from there since the last time. */
  judge(homeBytes: number, wasPaused: boolean): void {
    const now = performance.now();
    // A wait for the decoders, as they start, says nothing of the link.
    const ms = wasPaused ? 0 : now - this.#judgedAt;
    if (this.#standing) this.lone = nextLone(this.lone, { ...this.#standing, ms, homeBytes });
    this.#lateHomeBytes = this.#lateHomeBytes * Math.exp(-ms / FALLBACK.latelyMs) + homeBytes;
    this.#judgedAt = now;
  }

  /** Asks about the first fills that have wanted blocks, if there are any. It never fails. */
  ask(ending: AbortSignal): Promise<void> | undefined {
    const asked: Fill[] = [];
    const fills: FillsRequest["fills"] = [];
    for (const each of this.#fills.values()) {
      const { fill, size } = each.file;
      const wanted = fill && each.state !== "done" ? each.wanted.map((run) => bytesOfRun(size, run)) : [];
      if (!fill || wanted.length === 0) continue;
      fills.push({ fill, wanted });
      if (asked.push(each) === FILLS_AT_ONCE.fills) break;
    }
    if (asked.length === 0) return undefined;
    const bytesLeft = sum(fills, ({ wanted }) => sum(wanted, ({ length }) => length));
    return this.askService({ reader: this.#reader, home: this.#home(bytesLeft), fills }, ending)
      .then((answer) => this.#note(asked, answer, bytesLeft))
      .catch(() => (ending.aborted ? undefined : this.#note([], NO_ANSWER, bytesLeft)));
  }

  /** The first request speaks for a trial that may follow, so that the fills do not start before it. */
  #home(bytesLeft: number): FillsRequest["home"] {
    const { phase } = this.lone;
    if (phase === "trying" || (!this.#standing && triesAtOnce(this.lone, bytesLeft))) return "trying";
    return phase === "following" ? undefined : "reading";
  }

  #note(asked: Fill[], { region, isAlone, canWait, fills }: FillsProgress, bytesLeft: number): void {
    const states = new Map<Fill, FillProgress["state"]>();
    for (const [at, fill] of asked.entries()) {
      const { state = "stopped", pieces = [] } = fills[at] ?? {};
      for (const piece of pieces) fill.add(piece, region);
      states.set(fill, state === "moving" && fill.stops >= MOST_STOPS ? "stopped" : state);
    }
    this.isStopped = [...states.values()].every((state) => state === "stopped");
    for (const fill of this.#fills.values()) {
      const wasMoving = fill.state === "moving";
      if (fill.state !== "done") fill.state = states.get(fill);
      if (wasMoving && this.stateOf(fill) === "stopped") fill.stops++;
    }
    const fillRate = sum(fills, ({ bytesPerSecond }) => bytesPerSecond || 0) / 1000;
    this.#standing = { isAlone: isAlone && !this.isStopped, canWait, fillRate, bytesLeft };
  }
}
