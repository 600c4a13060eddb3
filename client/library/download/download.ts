import { range } from "../../../protocol/batches.ts";
import { bytesOfRun } from "../../../protocol/checksums.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { clamp, sum } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import type { Observer } from "../observer.ts";
import { Fault } from "./faults.ts";
import { Pacing } from "./pacing.ts";
import { RangeRead } from "./range-read.ts";
import { BlockWriter } from "./sinks.ts";
import { Failover, identityOf, type Renew, Renewal } from "./sources.ts";
import { type FileRequest, type Item, newSpan, type Span, SpanQueue } from "./spans.ts";
import { type Assignment, ReadingThreads } from "./threads.ts";
import { blocksPerRequest, isWorthTakingOver, type Pace } from "./tuning.ts";

export interface DownloadOptions extends Omit<Observer, "onProgress"> {
  renew: Renew;
  /** Told of each block that has passed its check. */
  onBlock(bytes: number, source: Source, file: PlanFile): void;
  /** Told once of each source that gave a wrong block or lacked the file. The download waits for this before it ends. */
  onBadSource?(source: Source, file: PlanFile, block: number, reason: string): unknown;
  /** This many reading threads from the start, in place of as many as the load calls for. */
  threads?: number;
}

const TICK_MS = 50;
/** A read that is silent for this long has failed. Most are taken over well before. */
const STALL_MS = 10_000;
/** If fresh connections get no further with a span, it is not the connection that is slow. */
const MAX_TAKEOVERS = 2;
/** A thread is added when the event loop is this busy, and there is enough left to repay its start. */
const THREAD = { busy: 0.85, leastBlocksLeft: 384, blocksPerSpan: 48 };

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
  readonly #failover = new Failover();
  readonly #pacing = new Pacing();
  readonly #reads = new Map<RangeRead, Promise<void>>();
  readonly #ending = new AbortController();
  readonly #reports: unknown[] = [];
  readonly #queue: SpanQueue;
  readonly #renewal: Renewal;
  readonly #writer: BlockWriter;
  readonly #threads: ReadingThreads;
  /** The threads have work, so the connections leave the last file to them. */
  #isSharing = false;
  #loop = performance.eventLoopUtilization();
  #usual = this.#pacing.usual([]);
  #receivedByEnded = 0;
  #tickedAt = performance.now();
  #failure: unknown;

  constructor(
    items: Item[],
    private readonly options: DownloadOptions,
  ) {
    this.#queue = new SpanQueue(items);
    this.#renewal = new Renewal(items, options.renew, this.#ending.signal);
    this.#writer = new BlockWriter(this.#queue.blocks, this.#connections, (error) => this.#end(error));
    const work = { take: () => this.#takeForThread(), onEnd: this.#onThreadEnd.bind(this), onNote: options.onNote };
    this.#threads = new ReadingThreads(work, options.threads);
  }

  async run(): Promise<void> {
    if (this.#queue.blocks === 0) return;
    const { signal, threads } = this.options;
    const onAbort = (): void => this.#end(signal?.reason);
    const ended = new Promise((resolve) => this.#ending.signal.addEventListener("abort", resolve));
    signal?.addEventListener("abort", onAbort);
    if (threads) await Promise.all(range(0, threads).map(() => this.#threads.add()));
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    this.#dispatch();
    await ended;

    signal?.removeEventListener("abort", onAbort);
    clearInterval(ticker);
    for (const read of this.#reads.keys()) read.stop(new Error("the download has ended"));
    await Promise.all([...this.#reads.values(), this.#threads.stop()]);
    this.#connections.close();
    await Promise.all([this.#writer.drained(), ...this.#reports]);
    if (this.#failure) throw this.#failure;
  }

  #end(failure?: unknown): void {
    this.#failure ??= failure;
    this.#ending.abort();
  }

  /** Gives work to every connection that there is room for. */
  #dispatch(): void {
    const now = performance.now();
    const { connections } = this.#pacing;
    while (!this.#ending.signal.aborted && this.#reads.size + this.#queue.waiting(now) < connections) {
      const blocks = blocksPerRequest(this.#queue.blocks, connections, this.#usual);
      const span = this.#queue.take(blocks, now, this.#isSharing);
      if (!span) return;
      const source = this.#failover.choose(span, now);
      const read = new RangeRead(span, source, {
        borrow: () => this.#writer.borrow(),
        take: (block, buffer, length) => {
          this.#writer.write(span.item, block, buffer, length);
          this.options.onBlock(length, source, span.item.file);
        },
      });
      this.#reads.set(read, this.#follow(read));
    }
  }

  #takeForThread(): Assignment | undefined {
    const span = this.#queue.takeLast(clamp(Math.ceil(this.#queue.blocks / 8), 2, THREAD.blocksPerSpan));
    this.#isSharing = span !== undefined;
    if (!span) return undefined;
    try {
      return { span, source: this.#failover.choose(span, performance.now()), location: span.item.sink.share?.() ?? "" };
    } catch (error) {
      this.#end(error);
      return undefined;
    }
  }

  #onThreadEnd({ span: { item, from, to }, source }: Assignment, next: number): void {
    if (next < to) this.#queue.putBack(newSpan(item, { from: next, to }));
    if (next === from) return;
    this.#writer.count(item, next - from);
    this.options.onBlock(bytesOfRun(item.file.size, { from, to: next }).length, source, item.file);
  }

  async #follow(read: RangeRead): Promise<void> {
    await read
      .run(this.#connections)
      .catch((error: unknown) => this.#recover(read, error))
      .catch((error: unknown) => this.#ending.signal.aborted || this.#end(error));
    this.#reads.delete(read);
    this.#receivedByEnded += read.received;
    this.#pacing.noteRead(read);
    this.#dispatch();
  }

  /** Puts the rest of a failed read back in the queue, from its last good block. */
  async #recover({ span: tried, next, source }: RangeRead, error: unknown): Promise<void> {
    if (this.#ending.signal.aborted || next === tried.to) return;
    const { item } = tried;
    const span: Span = next > tried.from ? newSpan(item, { from: next, to: tried.to }) : tried;
    const fault = error instanceof Fault ? error : undefined;
    if (fault?.kind === "superseded") return this.#queue.putBack(span);
    if (fault?.kind === "slow") return this.#queue.putBack({ ...span, takeovers: span.takeovers + 1 });
    if (fault?.kind === "throttled") this.#pacing.noteThrottled();

    const distrusted = item.distrusted.size;
    const waitMs = this.#failover.noteFailure(span, source, error, performance.now());
    if (item.distrusted.size > distrusted)
      this.#reports.push(this.options.onBadSource?.(source, item.file, next, fault?.message ?? ""));
    // Once all sources have failed, the service may know of others.
    const needsSources = fault?.kind === "refused" || (fault?.kind === "wrong" && waitMs > 0);
    if (needsSources && item.file.sources.includes(source)) await this.#renewal.refresh(item);
    this.#queue.putBack({ ...span, notBefore: performance.now() + waitMs });
  }

  #tick(): void {
    const now = performance.now();
    // Time in which this process was stopped, or waited for its disk, is not the connections' fault.
    const elapsedMs = this.#writer.isFull ? 0 : Math.min(now - this.#tickedAt, 4 * TICK_MS);
    this.#tickedAt = now;
    const reads = [...this.#reads.keys()];
    this.#usual = this.#pacing.usual(reads);
    const hasIdle = this.#queue.blocks === 0 && reads.length < this.#pacing.connections;
    for (const read of elapsedMs > 0 ? reads : []) {
      read.tick(elapsedMs);
      const reason = this.#reasonToStop(read, hasIdle ? this.#usual : undefined, now);
      if (reason) read.stop(reason);
    }
    const received = this.#receivedByEnded + sum(reads, (read) => read.received);
    this.#pacing.tick(received, this.#usual.latencyMs, this.#writer.isFull || this.#queue.blocks === 0);
    const isBusy = performance.eventLoopUtilization(this.#loop).utilization > THREAD.busy;
    this.#loop = performance.eventLoopUtilization();
    if (isBusy && received > 0 && this.#queue.blocks > THREAD.leastBlocksLeft) void this.#threads.add();
    this.#renewal.lookForReplicas(now);
    this.#dispatch();
  }

  /** `idlePace` is that of the connections which have nothing to do, if there are any. */
  #reasonToStop(read: RangeRead, idlePace: Pace | undefined, now: number): Fault | undefined {
    const { span, source, silentMs, progress, beganWhileFilling } = read;
    if (silentMs > STALL_MS) return new Fault("stalled", `it sent next to nothing for ${STALL_MS / 1000} s`);
    const isReplicaReady = beganWhileFilling && !span.item.file.filling;
    if (isReplicaReady && identityOf(this.#failover.choose(span, now)) !== identityOf(source))
      return new Fault("superseded", "the replica is ready");
    if (idlePace && span.takeovers < MAX_TAKEOVERS && isWorthTakingOver(progress, idlePace))
      return new Fault("slow", "it is slow");
    return undefined;
  }
}
