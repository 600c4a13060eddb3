import { range } from "../../../protocol/batches.ts";
import { bytesOfRun } from "../../../protocol/checksums.ts";
import type { CodedBlock } from "../../../protocol/compact/block-index.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import type { Observer } from "../observer.ts";
import { Decoders, HAS_CORES_TO_SPARE } from "./decoders.ts";
import { Fault } from "./faults.ts";
import { Pacing, type Totals } from "./pacing.ts";
import { RangeRead } from "./range-read.ts";
import { BlockPool, BlockWriter } from "./sinks.ts";
import { identityOf, type Renew, Renewal } from "./sources.ts";
import { type FileRequest, type Item, newSpan, restOf, type Span, SpanQueue } from "./spans.ts";
import { type OnBadSource, type Target, Targets } from "./targets.ts";
import { type Assignment, ReadingThreads } from "./threads.ts";
import { blocksPerRequest, type Form, isWorthTakingOver } from "./tuning.ts";

export interface DownloadOptions extends Omit<Observer, "onProgress"> {
  renew: Renew;
  /** Told of each block that has passed its check, with the file's own bytes in it. */
  onBlock(bytes: number, source: Source, file: PlanFile): void;
  /** Told of all that was read from stores, in whichever form, and whether or not it was of use. */
  onWire?(bytes: number): void;
  onBadSource?: OnBadSource;
  /** This many reading threads from the start, and as many for decoding, in place of what the load calls for. */
  threads?: number;
  /** This form wherever it can be had, in place of whichever is faster. */
  form?: Form;
}

const TICK_MS = 50;
/** A read that is silent for this long has failed. Most are taken over well before. */
const STALL_MS = 10_000;
/** If fresh connections get no further with a span, it is not the connection that is slow. */
const MAX_TAKEOVERS = 2;
/** A thread is added when the event loop is this busy, and there is enough left to repay its start. */
const THREAD = { busy: 0.85, leastBlocksLeft: 384, leastBlocksToDecode: 64, blocksPerSpan: 48, asConnections: 4 };
const WRONG_FORM = new Fault("superseded", "a plain read takes over");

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
  readonly #reads = new Map<RangeRead, Promise<void>>();
  readonly #decodings = new Set<Promise<void>>();
  readonly #ending = new AbortController();
  readonly #queue: SpanQueue;
  readonly #renewal: Renewal;
  readonly #targets: Targets;
  readonly #writer: BlockWriter;
  readonly #decoders: Decoders;
  readonly #pacing: Pacing;
  readonly #threads: ReadingThreads;
  /** The threads have work, so the connections leave the last file to them. */
  #isSharing = false;
  #isBacklogged = false;
  #loop = performance.eventLoopUtilization();
  #receivedByEnded = 0;
  #delivered = 0;
  #tickedAt = performance.now();
  #failure: unknown;

  constructor(
    private readonly items: Item[],
    private readonly options: DownloadOptions,
  ) {
    const { renew, onBadSource, onNote, threads, form } = options;
    this.#queue = new SpanQueue(items);
    this.#renewal = new Renewal(items, renew, this.#ending.signal);
    this.#targets = new Targets(this.#renewal, onBadSource);
    const writing = { onFullOrNot: () => this.#regulate(), onEnd: (error?: unknown) => this.#end(error) };
    this.#writer = new BlockWriter(this.#queue.blocks, this.#pool, writing);
    this.#decoders = new Decoders(this.#pool, onNote, threads);
    const compactBlocks = sum(items, ({ file, blocksLeft }) => (file.compact ? blocksLeft : 0));
    this.#pacing = new Pacing(this.#decoders, compactBlocks, form);
    const work = { take: () => this.#takeForThread(), onEnd: this.#onThreadEnd.bind(this), onNote };
    this.#threads = new ReadingThreads(work, threads);
  }

  async run(): Promise<void> {
    if (this.#queue.blocks === 0) return;
    const { signal, threads } = this.options;
    const onAbort = (): void => this.#end(signal?.reason);
    const ended = new Promise((resolve) => this.#ending.signal.addEventListener("abort", resolve));
    signal?.addEventListener("abort", onAbort);
    const crews = this.items.some(({ file }) => file.compact) ? [this.#threads, this.#decoders] : [this.#threads];
    if (threads) await Promise.all(crews.flatMap((crew) => range(0, threads).map(() => crew.add())));
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    this.#dispatch();
    await ended;

    signal?.removeEventListener("abort", onAbort);
    clearInterval(ticker);
    for (const read of this.#reads.keys()) read.stop(new Error("the download has ended"));
    await Promise.all([...this.#reads.values(), this.#threads.stop()]);
    this.#connections.close();
    await Promise.all(this.#decodings);
    await Promise.all([this.#decoders.stop(), this.#writer.drained(), ...this.#targets.reports]);
    if (this.#failure) throw this.#failure;
  }

  #end(failure?: unknown): void {
    this.#failure ??= failure;
    this.#ending.abort();
  }

  get #totals(): Totals {
    const received = this.#receivedByEnded + sum(this.#reads.keys(), (read) => read.received);
    return { received, delivered: this.#delivered, queued: this.#queue.blocks };
  }

  /** Gives work to every connection that there is room for. */
  #dispatch(): void {
    const now = performance.now();
    const { connections, form } = this.#pacing;
    while (!this.#ending.signal.aborted && this.#reads.size + this.#queue.waiting(now) < connections) {
      const span = this.#queue.take(this.#pacing.blocksPerRequest(this.#queue.blocks), now, this.#isSharing);
      if (!span) return;
      const read: RangeRead = new RangeRead(span, this.#targets.choose(span, form, now), {
        borrow: () => this.#pool.borrow(),
        take: (block, bytes) => this.#deliver(read, block, bytes),
        takeCoded: (block, coded) => this.#decode(read, block, coded),
        onAnswer: (latencyMs) => {
          this.#pacing.noteAnswer(latencyMs);
          this.#dispatch();
        },
        isWorthKeeping: () => this.#pacing.isWorthKeeping(read),
      });
      this.#reads.set(read, this.#follow(read));
    }
  }

  #deliver({ span: { item }, target }: RangeRead, block: number, bytes: Buffer): void {
    this.#delivered += bytes.length;
    this.#writer.write(item, block, bytes);
    this.options.onBlock(bytes.length, target.source, item.file);
  }

  #decode(read: RangeRead, block: number, coded: CodedBlock): void {
    const { item } = read.span;
    const decoding: Promise<void> = this.#decoders
      .decode(item, block, coded)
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
    const { mostBacklog } = this.#pacing;
    const isBacklogged = this.#decoders.backlog > (this.#isBacklogged ? mostBacklog / 2 : mostBacklog);
    if (isBacklogged && !this.#isBacklogged) {
      this.#pacing.noteBacklog(this.#totals);
      for (const read of this.#reads.keys()) if (this.#isInWrongForm(read)) read.stop(WRONG_FORM);
    }
    this.#isBacklogged = isBacklogged;
    this.#connections.setPaused(isBacklogged || this.#writer.isFull);
  }

  #takeForThread(): Assignment | undefined {
    const { usual, form } = this.#pacing;
    const blocks = blocksPerRequest(this.#queue.blocks, THREAD.asConnections, usual);
    const span = this.#queue.takeLast(Math.min(blocks, THREAD.blocksPerSpan));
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
    if (next < to) this.#queue.putBack(newSpan(item, { from: next, to }));
    if (next === from) return;
    const { length } = bytesOfRun(item.file.size, { from, to: next });
    this.#delivered += length;
    this.#receivedByEnded += received;
    this.#writer.count(item, next - from);
    this.options.onBlock(length, target.source, item.file);
  }

  async #follow(read: RangeRead): Promise<void> {
    await read
      .run(this.#connections)
      .catch((error: unknown) => this.#retry(restOf(read.span, read.next), read.target, error))
      .catch((error: unknown) => this.#ending.signal.aborted || this.#end(error));
    this.#reads.delete(read);
    this.#receivedByEnded += read.received;
    this.options.onWire?.(read.received);
    this.#pacing.noteRead(read);
    this.#dispatch();
  }

  /** Puts what a read has failed to get back in the queue. */
  async #retry(span: Span, target: Target, error: unknown): Promise<void> {
    if (this.#ending.signal.aborted || span.from === span.to) return;
    const kind = error instanceof Fault ? error.kind : undefined;
    if (kind === "superseded") return this.#queue.putBack(span);
    if (kind === "slow") return this.#queue.putBack({ ...span, takeovers: span.takeovers + 1 });
    if (kind === "throttled") this.#pacing.noteThrottled();
    const waitMs = await this.#targets.noteFailure(span, target, error);
    this.#queue.putBack({ ...span, notBefore: performance.now() + waitMs });
  }

  #tick(): void {
    const now = performance.now();
    const isPaused = this.#isBacklogged || this.#writer.isFull;
    // Time in which this process was stopped, or waited for its disk or its decoders, is not the connections' fault.
    const elapsedMs = isPaused ? 0 : Math.min(now - this.#tickedAt, 4 * TICK_MS);
    const reads = [...this.#reads.keys()];
    this.#pacing.tick(reads, this.#totals, isPaused);
    const hasIdle = this.#queue.blocks === 0 && reads.length < this.#pacing.connections;
    for (const read of elapsedMs > 0 ? reads : []) {
      read.tick(elapsedMs);
      const reason = this.#reasonToStop(read, hasIdle, now);
      if (reason) read.stop(reason);
    }
    this.#addThreads();
    this.#tickedAt = now;
    this.#renewal.lookForReplicas(now);
    this.#dispatch();
  }

  #addThreads(): void {
    const { backlog, idleAt, given } = this.#decoders;
    const { form, isFar } = this.#pacing;
    const isCompact = form === "compact" && (given > 0 || [...this.#reads.keys()].some(({ target }) => target.index));
    // From far away the first blocks take long enough for a thread to be ready for them.
    const needsFirst = isFar && !this.#decoders.hasThreads;
    const needsDecoder = needsFirst || (backlog > 0 && idleAt < this.#tickedAt);
    if (isCompact && needsDecoder && this.#queue.blocks > THREAD.leastBlocksToDecode) void this.#decoders.add();
    const isBusy = performance.eventLoopUtilization(this.#loop).utilization > THREAD.busy;
    this.#loop = performance.eventLoopUtilization();
    const hasFreeCores = HAS_CORES_TO_SPARE || (!isCompact && this.#decodings.size === 0);
    const isReadingTheLimit = isBusy && hasFreeCores && this.#delivered > 0;
    if (isReadingTheLimit && this.#queue.blocks > THREAD.leastBlocksLeft) void this.#threads.add();
  }

  /** A far store's connections are dear to open, so its reads end in the form in which they began. */
  #isInWrongForm({ span, target: { source, index } }: RangeRead): boolean {
    const { form, isFar } = this.#pacing;
    return index !== undefined && ((form === "plain" && !isFar) || span.item.distrusted.has(identityOf(source)));
  }

  /** `hasIdle` says that some connections have nothing to do. */
  #reasonToStop(read: RangeRead, hasIdle: boolean, now: number): Fault | undefined {
    const { span, target, silentMs, progress, beganWhileFilling } = read;
    if (silentMs > STALL_MS) return new Fault("stalled", `it sent next to nothing for ${STALL_MS / 1000} s`);
    const isReplicaReady = beganWhileFilling && !span.item.file.filling;
    if (isReplicaReady && !this.#targets.isBest(span, target.source, now))
      return new Fault("superseded", "the replica is ready");
    if (this.#isInWrongForm(read)) return WRONG_FORM;
    const mayMove = (hasIdle || this.#pacing.isLagging(read)) && span.takeovers < MAX_TAKEOVERS;
    return mayMove && isWorthTakingOver(progress, this.#pacing.usual) ? new Fault("slow", "it is slow") : undefined;
  }
}
