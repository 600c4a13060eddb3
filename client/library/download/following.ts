// Reading behind a fill: which spans are read from pieces, which from their file's sources, and which are held back.

import type { Run } from "../../../protocol/checksums.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import { Fault } from "./faults.ts";
import { FILL_PATIENCE_MS, type Fill, type Fills, splitByPieces } from "./fills.ts";
import type { Lane } from "./lane.ts";
import { enter, mostConnections } from "./lone.ts";
import { AVOID_STORE_MS, pieceFailure, type Renewal } from "./sources.ts";
import { HeldSpans, type Item, type KnownPiece, type Span } from "./spans.ts";
import type { Target } from "./targets.ts";

/** From one request to the next. The service holds its answer while a moving fill has no news. */
const ASK_EVERY_MS = { moving: 50, stopped: 400 };
/** A crowded store seems far, which would call for more connections, and the fill's writes would queue behind them. */
const PIECE_READS_IN_COMPANY = 4;
/** A shorter wait needs no explaining. */
const EXPLAIN_AFTER_MS = 2000;
const EXPLANATION = "This region is still getting these files, so they are read as they arrive there.";

interface Followed {
  fill: Fill;
  /** Its blocks that are in no piece are held back. */
  isAwaited: boolean;
  /** Of the plan, once the fill is done. */
  renewal?: "running" | "ended";
}

interface FollowingParts {
  sources: Lane;
  pieces: Lane;
  renewal: Renewal;
  ending: AbortSignal;
  /** Spans may have come into the lanes. */
  onReady(): void;
  /** The download has stood waiting for a while. Told once. */
  onWait?(explanation: string): void;
}

export class Following {
  readonly #followed = new Map<Item, Followed>();
  readonly #held: HeldSpans;
  #askAt = 0;
  /** The region's store has failed this reader, so until then its pieces are passed over. */
  #avoidedUntil = 0;
  #busyAt = performance.now();
  /** The bytes from the files' own sources that the fills have been told of. */
  #homeBytes = 0;
  /** The bytes from pieces so far, and when the last of them came. */
  #fromPieces = { bytes: 0, at: Number.NEGATIVE_INFINITY };
  #isPaused = false;

  constructor(
    items: readonly Item[],
    private readonly fills: Fills | undefined,
    private readonly parts: FollowingParts,
  ) {
    for (const item of items.filter(({ delta }) => !delta)) {
      const fill = fills?.want(item.file, item.runs);
      if (!fill) continue;
      // An earlier download may have learnt of pieces.
      fill.hasNews = true;
      this.#followed.set(item, { fill, isAwaited: false });
    }
    this.#held = new HeldSpans(this.#followed.keys());
    if (fills) this.#sort(fills);
  }

  /** The blocks that wait for a fill. */
  get held(): number {
    return this.#held.blocks;
  }

  mayStartRead(lane: Lane): boolean {
    const { fills, parts } = this;
    if (!fills) return true;
    if (lane === parts.pieces) return fills.isAlone || lane.reads.size < PIECE_READS_IN_COMPANY;
    const fallbacks = [...lane.reads.keys()].filter(({ span: { item } }) => item.file.fill && this.#followed.has(item));
    return lane.reads.size < mostConnections(fills.lone) && fallbacks.length < fills.mostFallbacks;
  }

  isAwaited(item: Item): boolean {
    return this.#followed.get(item)?.isAwaited ?? false;
  }

  /** Whether a fill is to bring this block, so that it need not be read from home. */
  willBring(item: Item, block: number): boolean {
    const followed = this.#followed.get(item);
    return followed?.isAwaited === true && !followed.fill.pieces[block]?.hasFailed;
  }

  noteDelivered(item: Item, run: Run): void {
    this.#followed.get(item)?.fill.setLacking(run, false);
  }

  /** Sends each part of a span where it belongs. One that `isNew` goes behind those that are there. */
  place(span: Span, isNew = false): void {
    const { item } = span;
    const followed = this.#followed.get(item);
    const hasPieces = followed && (item.file.fill || item.file.filling) && this.#avoidedUntil === 0;
    for (const { piece, ...run } of splitByPieces(span, hasPieces ? followed.fill.pieces : [])) {
      const usable = piece?.hasFailed ? undefined : piece;
      const part = { ...span, ...run, piece: usable, failures: new Map(span.failures) };
      const { queue } = usable ? this.parts.pieces : this.parts.sources;
      if (!piece && followed?.isAwaited) this.#held.add(part);
      else if (isNew && part.notBefore === 0) queue.add(part);
      else queue.putBack(part);
    }
  }

  /** Learns from a failed read, and gives how long its span should wait. Nothing, if it was an ordinary read of a source. */
  noteFailure(span: Span, { piece }: Target, error: unknown): number | undefined {
    if (piece) return this.#notePieceFailure(span, piece, error);
    if (this.willBring(span.item, span.from)) return 0;
    if (!this.fills || this.fills.lone.phase === "following" || span.failures.size === 0) return undefined;
    // A home volume that keeps failing a lone reader must not fail a download that a fill can serve.
    this.fills.lone = enter("following", 0);
    return 0;
  }

  #notePieceFailure(span: Span, piece: KnownPiece, error: unknown): number {
    const kind = error instanceof Fault ? error.kind : undefined;
    const { isLast, waitMs } = pieceFailure(span, error);
    if (isLast) piece.hasFailed = true;
    else if (kind === "refused") this.#followed.get(span.item)?.fill.forget(piece);
    // Each of its other pieces would take as long again to show that the store is failing.
    if (isLast && kind !== "wrong") this.#avoidUntil(performance.now() + AVOID_STORE_MS);
    return waitMs;
  }

  #avoidUntil(time: number): void {
    this.#avoidedUntil = time;
    for (const { fill } of this.#followed.values()) fill.hasNews = true;
  }

  /** `isPaused` says that the sockets wait for the disk or the decoders. */
  tick(now: number, isPaused = false): void {
    this.#isPaused = isPaused;
    const { fills } = this;
    if (!fills || this.#followed.size === 0) return;
    const { sources, pieces, ending, onReady, onWait } = this.parts;
    if (this.#avoidedUntil > 0 && now >= this.#avoidedUntil) this.#avoidUntil(0);
    this.#judge(fills);
    if (this.#sort(fills)) onReady();
    if (this.held === 0 || sources.reads.size + pieces.reads.size > 0) this.#busyAt = now;
    if (now - this.#busyAt > EXPLAIN_AFTER_MS && !fills.hasExplained) {
      fills.hasExplained = true;
      onWait?.(EXPLANATION);
    }
    const asking = now >= this.#askAt && fills.ask(ending);
    if (!asking) return;
    this.#askAt = Number.POSITIVE_INFINITY;
    void asking.then(() => {
      if (ending.aborted) return;
      this.#askAt = now + ASK_EVERY_MS[fills.isStopped ? "stopped" : "moving"];
      this.#judge(fills);
      this.#sort(fills);
      onReady();
    });
  }

  /** Places again the spans of the files whose fill has changed, and says whether there were any. */
  #sort(fills: Fills): boolean {
    const isBusy = this.#isReadingPieces();
    const changed = new Set<Item>();
    for (const [item, followed] of this.#followed) {
      const { fill } = followed;
      if (item.blocksLeft === 0) this.#followed.delete(item);
      fill.file = item.file;
      const state = item.file.fill ? fills.stateOf(fill) : "stopped";
      if (state === "done" && !followed.renewal) void this.#renew(item, followed);
      const isComing =
        state === "moving" || followed.renewal === "running" || (state === "stopped" && followed.isAwaited && isBusy);
      const isAwaited = isComing && this.#avoidedUntil === 0 && fills.lone.phase === "following";
      if (fill.hasNews || isAwaited !== followed.isAwaited) changed.add(item);
      [followed.isAwaited, fill.hasNews] = [isAwaited, false];
    }
    if (changed.size === 0) return false;
    const { sources, pieces } = this.parts;
    for (const span of [pieces.queue, this.#held, sources.queue].flatMap((spans) => spans.remove(changed)))
      this.place(span, true);
    return true;
  }

  /**
   * A burst can keep the region's store so busy that the fill's writes seem to have stopped. A reader that is still
   * getting pieces is not waiting, so it loses little by staying.
   */
  #isReadingPieces(): boolean {
    const [bytes, now] = [this.parts.pieces.totals.received, performance.now()];
    if (bytes > this.#fromPieces.bytes) this.#fromPieces = { bytes, at: now };
    return now - this.#fromPieces.at < FILL_PATIENCE_MS;
  }

  /** Gets the plan that has the replica. Without it the file is read from its old sources. */
  async #renew(item: Item, followed: Followed): Promise<void> {
    const { renewal } = this.parts;
    followed.renewal = "running";
    // The first may join a renewal that began before the replica was ready.
    const renewing = renewal.refresh(item).then(() => (item.file.fill ? renewal.refresh(item) : undefined));
    await waitAtMost(FILL_PATIENCE_MS, renewing);
    followed.renewal = "ended";
  }

  #judge(fills: Fills): void {
    const { received } = this.parts.sources.totals;
    fills.judge(received - this.#homeBytes, this.#isPaused);
    this.#homeBytes = received;
  }
}
