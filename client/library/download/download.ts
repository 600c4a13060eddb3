import { range } from "../../../protocol/batches.ts";
import { bytesOfRun, type Run } from "../../../protocol/checksums.ts";
import type { CodedBlock } from "../../../protocol/compact/block-index.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import type { Observer } from "../observer.ts";
import { Decoders, HAS_CORES_TO_SPARE } from "./decoders.ts";
import { Fault } from "./faults.ts";
import type { Fills } from "./fills.ts";
import { Following } from "./following.ts";
import { Lane } from "./lane.ts";
import { Pacing } from "./pacing.ts";
import { RangeRead } from "./range-read.ts";
import { BlockPool, BlockWriter } from "./sinks.ts";
import { type Renew, Renewal } from "./sources.ts";
import { type FileRequest, type Item, newSpan, restOf, type Span, SpanQueue } from "./spans.ts";
import { isInWrongForm, reasonToStop, WRONG_FORM } from "./stopping.ts";
import { type OnBadSource, type Target, Targets } from "./targets.ts";
import { type Assignment, ReadingThreads } from "./threads.ts";
import { blocksPerRequest, type Form } from "./tuning.ts";

export interface DownloadOptions extends Omit<Observer, "onProgress"> {
  renew: Renew;
  /** Told of each block that has passed its check, with the file's own bytes in it. */
  onBlock(bytes: number, source: Source, file: PlanFile): void;
  /** Told of all that was read from stores, in whichever form, and whether or not it was of use. */
  onWire?(bytes: number): void;
  onBadSource?: OnBadSource;
  /** Without it, no fill is followed. */
  fills?: Fills;
  /** Told once, if there has been nothing to read for a while because of a fill. */
  onWait?(explanation: string): void;
  /** This many reading threads from the start, and as many for decoding, in place of what the load calls for. */
  threads?: number;
  /** This form wherever it can be had, in place of whichever is faster. */
  form?: Form;
}

const TICK_MS = 50;
/** A thread is added when the event loop is this busy, and there is enough left to repay its start. */
const THREAD = { busy: 0.85, leastBlocksLeft: 384, leastBlocksToDecode: 64, blocksPerSpan: 48, asConnections: 4 };

/** Fetches the requested blocks, checks each, and writes it to its sink. When it ends, nothing of it is still running. */
export async function download(requests: readonly FileRequest[], options: DownloadOptions): Promise<void> {
  options.signal?.throwIfAborted();
  const items = requests.map(
    (each): Item => ({
      ...each,
      blockSums: Buffer.from(each.file.crc32, "base64"),
      blocksLeft: sum(each.runs, ({ from, to }) => to - from),
      distrusted: new Set(),
    }),
  );
  try {
    await new Download(items, options).run();
  } finally {
    await Promise.allSettled(items.filter(({ blocksLeft }) => blocksLeft > 0).map(({ sink }) => sink.close()));
  }
}

/** Hands spans to connections and threads, and decides at each tick which reads to stop and how many to have. */
class Download {
  readonly #connections = new Connections();
  readonly #pool = new BlockPool();
  readonly #decodings = new Set<Promise<void>>();
  readonly #ending = new AbortController();
  readonly #sources: Lane;
  readonly #pieces: Lane;
  readonly #lanes: Lane[];
  readonly #following: Following;
  readonly #renewal: Renewal;
  readonly #targets: Targets;
  readonly #writer: BlockWriter;
  readonly #decoders: Decoders;
  readonly #threads: ReadingThreads;
  /** The threads have work, so the connections leave the last file to them. */
  #isSharing = false;
  #isBacklogged = false;
  #loop = performance.eventLoopUtilization();
  #tickedAt = performance.now();
  #failure: unknown;

  constructor(
    private readonly items: Item[],
    private readonly options: DownloadOptions,
  ) {
    const { renew, onBadSource, onNote, threads, form, fills, onWait } = options;
    const queue = new SpanQueue(items);
    this.#renewal = new Renewal(items, renew, this.#ending.signal);
    this.#targets = new Targets(this.#renewal, onBadSource);
    const writing = { onFullOrNot: () => this.#regulate(), onEnd: (error?: unknown) => this.#end(error) };
    this.#writer = new BlockWriter(queue.blocks, this.#pool, writing);
    this.#decoders = new Decoders(this.#pool, () => this.#writer.whenNotFull(), onNote, threads);
    const compactBlocks = sum(items, ({ file, delta, blocksLeft }) => (file.compact && !delta ? blocksLeft : 0));
    const sources = new Lane(queue, new Pacing(this.#decoders, compactBlocks, form));
    const pieces = new Lane(new SpanQueue([]), new Pacing(this.#decoders, 0, "plain"));
    [this.#sources, this.#pieces, this.#lanes] = [sources, pieces, [pieces, sources]];
    const onReady = (): void => {
      this.#threads.wake();
      this.#dispatch();
    };
    const parts = { sources, pieces, renewal: this.#renewal, ending: this.#ending.signal, onReady, onWait };
    this.#following = new Following(items, fills, parts);
    const work = { take: () => this.#takeForThread(), onEnd: this.#onThreadEnd.bind(this), onNote };
    this.#threads = new ReadingThreads(work, threads);
  }

  async run(): Promise<void> {
    if (this.items.every(({ blocksLeft }) => blocksLeft === 0)) return;
    const { signal, threads } = this.options;
    const onAbort = (): void => this.#end(signal?.reason);
    const ended = new Promise((resolve) => this.#ending.signal.addEventListener("abort", resolve));
    signal?.addEventListener("abort", onAbort);
    const crews = this.items.some(({ file, delta }) => file.compact ?? delta)
      ? [this.#threads, this.#decoders]
      : [this.#threads];
    if (threads) await Promise.all(crews.flatMap((crew) => range(0, threads).map(() => crew.add())));
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    this.#following.tick(performance.now());
    this.#dispatch();
    await ended;

    signal?.removeEventListener("abort", onAbort);
    clearInterval(ticker);
    const reads = new Map(this.#lanes.flatMap((lane) => [...lane.reads]));
    for (const read of reads.keys()) read.stop(new Error("the download has ended"));
    await Promise.all([...reads.values(), this.#threads.stop()]);
    this.#connections.close();
    await Promise.all(this.#decodings);
    await Promise.all([this.#decoders.stop(), this.#writer.drained(), ...this.#targets.reports]);
    if (this.#failure) throw this.#failure;
  }

  #end(failure?: unknown): void {
    this.#failure ??= failure;
    this.#ending.abort();
  }

  #laneOf({ piece }: Target): Lane {
    return piece ? this.#pieces : this.#sources;
  }

  /** Gives work to every connection that there is room for. */
  #dispatch(): void {
    const now = performance.now();
    for (const lane of this.#lanes) {
      while (!this.#ending.signal.aborted && lane.hasRoom(now) && this.#following.mayStartRead(lane)) {
        const span = this.#take(lane, now);
        if (!span) break;
        this.#start(span, lane, now);
      }
    }
  }

  #take(lane: Lane, now: number): Span | undefined {
    const { queue, pacing } = lane;
    if (lane === this.#sources) return queue.take(pacing.blocksPerRequest(queue.blocks), now, this.#isSharing);
    // Requests shrink near the end of the download, which the end of the pieces so far is not.
    return queue.take(pacing.blocksPerRequest(queue.blocks + this.#following.held), now, this.#isSharing);
  }

  #start(span: Span, { reads, pacing }: Lane, now: number): void {
    const read: RangeRead = new RangeRead(span, this.#targets.choose(span, pacing.form, now), {
      borrow: () => this.#pool.borrow(),
      take: (block, bytes) => this.#deliver(read, block, bytes),
      takeCoded: (block, coded) => this.#decode(read, block, coded),
      onAnswer: (latencyMs) => {
        pacing.noteAnswer(latencyMs);
        this.#dispatch();
      },
      isWorthKeeping: () => pacing.isWorthKeeping(read),
    });
    reads.set(read, this.#see(read));
  }

  #deliver({ span: { item }, target }: RangeRead, block: number, bytes: Buffer): void {
    this.#writer.write(item, block, bytes);
    this.#count(item, { from: block, to: block + 1 }, target);
  }

  #count(item: Item, run: Run, target: Target): void {
    const { length } = bytesOfRun(item.file.size, run);
    this.#laneOf(target).delivered += length;
    this.#following.noteDelivered(item, run);
    this.options.onBlock(length, target.source, item.file);
  }

  #decode(read: RangeRead, block: number, coded: CodedBlock): void {
    const { item } = read.span;
    const decoding: Promise<void> = this.#decoders
      .decode(item, block, coded, read.target.delta)
      .then(
        (bytes) => this.#deliver(read, block, bytes),
        (error: unknown) => this.#retry(newSpan(item, { from: block, to: block + 1 }), read.target, error),
      )
      .catch((error: unknown) => this.#end(error))
      .finally(() => {
        this.#decodings.delete(decoding);
        this.#regulate();
      });
    this.#decodings.add(decoding);
    this.#regulate();
  }

  /** Pauses the sockets while the disk or the decoders have too much waiting, which bounds memory. */
  #regulate(): void {
    const { pacing, reads } = this.#sources;
    const { mostBacklog } = pacing;
    const isBacklogged = this.#decoders.backlog > (this.#isBacklogged ? mostBacklog / 2 : mostBacklog);
    if (isBacklogged && !this.#isBacklogged) {
      pacing.noteBacklog(this.#sources.totals);
      for (const read of reads.keys()) if (isInWrongForm(read, pacing)) read.stop(WRONG_FORM);
    }
    this.#isBacklogged = isBacklogged;
    this.#connections.setPaused(isBacklogged || this.#writer.isFull);
  }

  #takeForThread(): Assignment | undefined {
    const { queue, pacing } = this.#pieces.queue.blocks > 0 ? this.#pieces : this.#sources;
    const { usual, form } = pacing;
    const blocks = blocksPerRequest(queue.blocks, THREAD.asConnections, usual);
    const span = queue.takeLast(Math.min(blocks, THREAD.blocksPerSpan));
    this.#isSharing = span !== undefined;
    if (!span) return undefined;
    try {
      const target = this.#targets.choose(span, form, performance.now());
      return { span, target, location: span.item.sink.share?.() ?? "" };
    } catch (error) {
      this.#end(error);
      return undefined;
    }
  }

  #onThreadEnd({ span: { item, from, to }, target }: Assignment, next: number, received: number): void {
    this.options.onWire?.(received);
    if (next < to) this.#following.place(newSpan(item, { from: next, to }));
    if (next === from) return;
    this.#laneOf(target).receivedByEnded += received;
    this.#writer.count(item, next - from);
    this.#count(item, { from, to: next }, target);
  }

  /** Sees a read through to its end. */
  async #see(read: RangeRead): Promise<void> {
    await read
      .run(this.#connections)
      .catch((error: unknown) => this.#retry(restOf(read.span, read.next), read.target, error))
      .catch((error: unknown) => this.#ending.signal.aborted || this.#end(error));
    const lane = this.#laneOf(read.target);
    lane.reads.delete(read);
    lane.receivedByEnded += read.received;
    this.options.onWire?.(read.received);
    lane.pacing.noteRead(read);
    this.#dispatch();
  }

  /** Puts what a read has failed to get back in a queue. */
  async #retry(span: Span, target: Target, error: unknown): Promise<void> {
    if (this.#ending.signal.aborted || span.from === span.to) return;
    const following = this.#following;
    const kind = error instanceof Fault ? error.kind : undefined;
    if (kind === "unmatched") target.delta?.unmatched.add(span.from);
    if (kind === "superseded" || kind === "unmatched") return following.place(span);
    if (kind === "slow") return following.place({ ...span, takeovers: span.takeovers + 1 });
    if (kind === "throttled") this.#laneOf(target).pacing.noteThrottled();
    const waitMs = following.noteFailure(span, target, error) ?? (await this.#targets.noteFailure(span, target, error));
    following.place({ ...span, notBefore: performance.now() + waitMs });
  }

  #tick(): void {
    const now = performance.now();
    const isPaused = this.#isBacklogged || this.#writer.isFull;
    // Time in which this process was stopped, or waited for its disk or its decoders, is not the connections' fault.
    const elapsedMs = isPaused ? 0 : Math.min(now - this.#tickedAt, 4 * TICK_MS);
    const following = this.#following;
    following.tick(now, isPaused);
    for (const lane of this.#lanes) {
      const [reads, { totals, pacing }] = [[...lane.reads.keys()], lane];
      pacing.tick(reads, totals, isPaused);
      const hasIdle = totals.queued === 0 && reads.length < pacing.connections;
      for (const read of elapsedMs > 0 ? reads : []) {
        read.tick(elapsedMs);
        const reason = reasonToStop(read, { pacing, hasIdle, targets: this.#targets, following, now });
        if (reason) read.stop(reason);
      }
    }
    this.#addThreads();
    this.#tickedAt = now;
    this.#renewal.lookForReplicas(now, (item) => following.isAwaited(item));
    this.#dispatch();
  }

  #addThreads(): void {
    const { backlog, idleAt, given } = this.#decoders;
    const { pacing, reads, queue } = this.#sources;
    const { form, isFar } = pacing;
    const running = [...reads.keys()];
    // A delta's requests are long, so most of its blocks may have left the queue.
    const ofDeltas = sum(running, ({ target, span, next }) => (target.delta ? span.to - next : 0));
    const isCompact = ofDeltas > 0 || (form === "compact" && (given > 0 || running.some(({ target }) => target.index)));
    // From far away the first blocks take long enough for a thread to be ready for them.
    const needsFirst = isFar && !this.#decoders.hasThreads;
    const needsDecoder = needsFirst || (backlog > 0 && idleAt < this.#tickedAt);
    if (isCompact && needsDecoder && queue.blocks + ofDeltas > THREAD.leastBlocksToDecode) void this.#decoders.add();
    const isBusy = performance.eventLoopUtilization(this.#loop).utilization > THREAD.busy;
    this.#loop = performance.eventLoopUtilization();
    const hasFreeCores = HAS_CORES_TO_SPARE || (!isCompact && this.#decodings.size === 0);
    const isReadingTheLimit = isBusy && hasFreeCores && this.#lanes.some(({ delivered }) => delivered > 0);
    const queued = sum(this.#lanes, (lane) => lane.queue.blocks);
    if (isReadingTheLimit && queued > THREAD.leastBlocksLeft) void this.#threads.add();
  }
}
