import { bytesOfRun, type Run } from "../../../protocol/checksums.ts";
import { clamp, sum } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import type { Delta } from "./deltas.ts";

/** Where a file's checked blocks go. They come in any order. */
export interface Sink {
  /** The buffer is used again once this returns. */
  write(block: Buffer, position: number): Promise<void>;
  /** Called once, when no more will be written, whether or not the file is whole. */
  close(): Promise<void>;
  /** If it is a plain file: makes sure that it is there, and says where. Other threads may then write to it too. */
  share?(): string;
}

/** A file to download: the runs of it that are lacking, and where to put them. */
export interface FileRequest {
  file: PlanFile;
  runs: Run[];
  sink: Sink;
  /** Set if this can bring all the runs, and has bytes for each of their blocks. */
  delta?: Delta;
}

export function bytesIn({ file, runs }: FileRequest): number {
  return sum(runs, (run) => bytesOfRun(file.size, run).length);
}

/** A request in progress. Its `file` is replaced whenever its sources are renewed. */
export interface Item extends FileRequest {
  blockSums: Buffer;
  /** Blocks not yet written. */
  blocksLeft: number;
  /** The sources that have given this file's bytes wrongly, or not had it. */
  distrusted: Set<string>;
}

/** Some of a file's blocks, as an object of their own in the region's store. */
export interface KnownPiece extends Run {
  source: Source;
  /** Its blocks are read from the file's own sources. */
  hasFailed?: boolean;
}

/** A run of blocks that waits for a connection, or is on one. Its failures are forgotten once it gains a block. */
export interface Span extends Run {
  item: Item;
  /** By source, weighted by how serious they were. */
  failures: Map<string, number>;
  takeovers: number;
  notBefore: number;
  /** Set if it is to be read from this piece, which holds all of it. */
  piece?: KnownPiece;
}

export function newSpan(item: Item, { from, to }: Run): Span {
  return { item, from, to, failures: new Map(), takeovers: 0, notBefore: 0 };
}

/** What is left of a span once the blocks before `next` have been read. */
export function restOf(span: Span, next: number): Span {
  return next > span.from ? newSpan(span.item, { from: next, to: span.to }) : span;
}

/** The delta that a span is to be read by, unless that has failed it. */
export function deltaFor({ item, from }: Span): Delta | undefined {
  return item.delta?.unmatched.has(from) ? undefined : item.delta;
}

function blocksIn(runs: Run[]): number {
  return sum(runs, ({ from, to }) => to - from);
}

/** Writes to one file wait for each other in the kernel, so the connections are spread over a few. */
const FILES_AT_ONCE = 4;

/** The blocks that nobody is reading yet. */
export class SpanQueue {
  /** In reverse order: the next to be read is the last. */
  #fresh: Span[];
  #returned: Span[] = [];
  #turn = 0;
  blocks = 0;

  constructor(items: readonly Item[]) {
    // Small files first: each costs a round trip, which is better spent while the large ones keep the link full.
    const bySize = items.toSorted((a, b) => a.blocksLeft - b.blocksLeft);
    this.#fresh = bySize.flatMap((item) => item.runs.map((run) => newSpan(item, run))).reverse();
    for (const { from, to } of this.#fresh) this.blocks += to - from;
  }

  /**
   * Takes up to `most` adjoining blocks, or as many bytes of a delta, from what was put back before what is fresh.
   * `isSharing` leaves the last file to the threads.
   */
  take(most: number, now: number, isSharing = false): Span | undefined {
    const due = this.#returned.findIndex(({ notBefore }) => notBefore <= now);
    const list = due >= 0 ? this.#returned : this.#fresh;
    const index =
      due >= 0 ? due : list.length - 1 - (this.#turn++ % clamp(list.length - Number(isSharing), 1, FILES_AT_ONCE));
    return this.#cut(list, index, most);
  }

  /** Takes blocks for a thread, from the last file, which the connections are least likely to be writing to. */
  takeLast(most: number): Span | undefined {
    return this.#fresh[0]?.item.sink.share ? this.#cut(this.#fresh, 0, most) : undefined;
  }

  #cut(list: Span[], index: number, most: number): Span | undefined {
    const span = list[index];
    if (!span) return undefined;
    const to = deltaFor(span)?.endOfRequest(span, most) ?? Math.min(span.to, span.from + most);
    if (to === span.to) list.splice(index, 1);
    else list[index] = { ...span, from: to, failures: new Map(span.failures) };
    this.blocks -= to - span.from;
    return { ...span, to };
  }

  /** It will be read after all that is there. */
  add(span: Span): void {
    this.#fresh.unshift(span);
    this.blocks += span.to - span.from;
  }

  /** Takes out the spans of these files, in the order in which they would have been read. */
  remove(items: ReadonlySet<Item>): Span[] {
    const removed = [...this.#returned, ...this.#fresh.toReversed()].filter(({ item }) => items.has(item));
    this.#fresh = this.#fresh.filter(({ item }) => !items.has(item));
    this.#returned = this.#returned.filter(({ item }) => !items.has(item));
    this.blocks -= blocksIn(removed);
    return removed;
  }

  putBack(span: Span): void {
    this.#returned.push(span);
    this.blocks += span.to - span.from;
  }

  /** Spans that wait out a backoff. Each keeps a connection's place, so a failing store is not asked faster. */
  waiting(now: number): number {
    return this.#returned.filter(({ notBefore }) => notBefore > now).length;
  }
}

/** The blocks that wait for a fill. */
export class HeldSpans {
  /** The files are in the order in which the fill is asked for them, and each one's spans are in order too. */
  readonly #byItem = new Map<Item, Span[]>();
  blocks = 0;

  constructor(items: Iterable<Item>) {
    for (const item of items) this.#byItem.set(item, []);
  }

  add(span: Span): void {
    const spans = this.#byItem.get(span.item) ?? [];
    spans.splice(spans.findLastIndex(({ from }) => from < span.from) + 1, 0, span);
    this.blocks += span.to - span.from;
  }

  remove(items: ReadonlySet<Item>): Span[] {
    const removed = [...items].flatMap((item) => this.#byItem.get(item)?.splice(0) ?? []);
    this.blocks -= blocksIn(removed);
    return removed;
  }
}
