import { BLOCK_BYTES, type ByteRange, bytesOfRun, isRightBlock, type Run } from "../../../protocol/checksums.ts";
import { type CodedBlock, STORED } from "../../../protocol/compact/block-index.ts";
import type { Connections } from "../../../protocol/net/connections.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { Head } from "../../../protocol/net/reply-parser.ts";
import { badBlock, checkReply, Fault, rangeHeader } from "./faults.ts";
import type { Item, Span } from "./spans.ts";
import type { Target } from "./targets.ts";
import type { ReadProgress } from "./tuning.ts";

const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
/** A read's rate is that of about this much of its recent past. */
const RATE_MEMORY_MS = 300;
/** Less than this is a trickle, and counts as silence. */
const SIGN_OF_LIFE_BYTES = 16 * 1024;

/** Lends a read its buffers, and takes each back once it holds a block. */
export interface BlockTaker {
  borrow(): Buffer;
  /** The block has passed its check. */
  take(block: number, bytes: Buffer): void;
  /** The block has yet to be decoded and checked. */
  takeCoded(block: number, coded: CodedBlock): void;
  onAnswer?(latencyMs: number): void;
  /** Asked at the end, of the read's connection. */
  isWorthKeeping?(): boolean;
}

/** As much of a span as a reading thread has. */
type BareSpan = Run & { item: Pick<Item, "file" | "blockSums"> };

/** One request for a span. It gathers the reply into blocks, and hands each on once it is whole. */
export class RangeRead<S extends BareSpan = Span> {
  /** The first block that has not been handed on. */
  next: number;
  received = 0;
  /** It began elsewhere, while the region's replica was still being made. */
  readonly beganWhileFilling: boolean;
  latencyMs: number | undefined;
  /** Since its last sign of life. Like its age, this leaves out the time for which the sockets were paused. */
  silentMs = 0;
  #ageMs = 0;
  readonly #abort = new AbortController();
  readonly #startedAt = performance.now();
  /** Opening a connection is left out of the latency, since on a busy machine it says little about the distance. */
  #askedAt = this.#startedAt;
  readonly #range: ByteRange;
  #buffer: Buffer | undefined;
  #filled = 0;
  #redirect: string | undefined;
  #rate = 0;
  #receivedAtTick = 0;
  #receivedWhenHeard = 0;

  constructor(
    readonly span: S,
    readonly target: Target,
    private readonly blocks: BlockTaker,
  ) {
    this.next = span.from;
    this.beganWhileFilling = span.item.file.filling === true && !target.piece;
    this.#range = this.#rangeOf(span);
  }

  /** Where these blocks lie in the object that is read. */
  #rangeOf(run: Run): ByteRange {
    const { index, piece } = this.target;
    if (index) return index.rangeOf(run);
    const { offset, length } = bytesOfRun(this.span.item.file.size, run);
    return { offset: offset - (piece?.from ?? 0) * BLOCK_BYTES, length };
  }

  get #objectSize(): number {
    const { index, piece } = this.target;
    return index?.objectSize ?? (piece ? this.#rangeOf(piece).length : this.span.item.file.size);
  }

  async run(connections: Connections): Promise<void> {
    const { source } = this.target;
    const headers = { ...source.headers, range: rangeHeader(this.#range) };
    const receiver = {
      connected: () => {
        this.#askedAt = performance.now();
      },
      head: (head: Head) => this.#onHead(head),
      body: (bytes: Buffer) => this.#onBody(bytes),
      space: () => this.#space(),
      isWorthKeeping: this.blocks.isWorthKeeping,
    };
    try {
      for (let url = new URL(source.url), hops = 0; ; hops++) {
        await connections.get(url, headers, receiver, this.#abort.signal);
        if (this.#redirect === undefined) break;
        const to = new URL(this.#redirect, url);
        if (hops === MAX_REDIRECTS || ![url.protocol, "https:"].includes(to.protocol)) {
          throw new Fault("wrong", "it redirects in a loop, or away from TLS");
        }
        url = to;
      }
      if (this.next < this.span.to) throw new Error("the reply ended early");
    } catch (error) {
      // The block in progress does not go back to the pool, since a dying socket may still hold it.
      throw this.#abort.signal.reason ?? error;
    }
  }

  stop(reason: Error): void {
    this.#abort.abort(reason);
  }

  /** Brings the read's age, silence and recent rate up to date. */
  tick(elapsedMs: number): void {
    const ms = Math.min(elapsedMs, performance.now() - this.#startedAt);
    const bytes = this.received - this.#receivedAtTick;
    this.#receivedAtTick = this.received;
    this.#ageMs += ms;
    this.silentMs += ms;
    if (this.received - this.#receivedWhenHeard >= SIGN_OF_LIFE_BYTES)
      [this.silentMs, this.#receivedWhenHeard] = [0, this.received];
    if (ms > 0) this.#rate += (bytes / ms - this.#rate) * Math.min(1, ms / Math.min(this.#ageMs, RATE_MEMORY_MS));
  }

  get progress(): ReadProgress {
    const bytesLeft = this.#range.length - this.received;
    return { ageMs: this.#ageMs, rate: this.#rate, bytesLeft, bytesUnchecked: this.#filled };
  }

  /** The rate of its body from start to now. */
  get meanRate(): number {
    return this.received / Math.max(1, performance.now() - this.#askedAt - (this.latencyMs ?? 0));
  }

  #onHead(head: Head): void {
    const { source } = this.target;
    // A user's bucket does not get to send workers elsewhere.
    const isRedirect = REDIRECTS.includes(head.status) && source.kind !== "external";
    this.#redirect = isRedirect ? head.headers.get("location") : undefined;
    if (this.#redirect !== undefined) return;
    checkReply(head, source, this.#range, this.#objectSize);
    this.latencyMs = performance.now() - this.#askedAt;
    this.blocks.onAnswer?.(this.latencyMs);
  }

  get #nextLength(): number {
    return this.#rangeOf({ from: this.next, to: this.next + 1 }).length;
  }

  /** The rest of the block in progress. The socket reads straight into it. */
  #space(): Buffer | undefined {
    if (this.#redirect !== undefined || this.next === this.span.to) return undefined;
    this.#buffer ??= this.blocks.borrow();
    return this.#buffer.subarray(this.#filled, this.#nextLength);
  }

  #onBody(bytes: Buffer): void {
    if (this.#redirect !== undefined) return;
    this.received += bytes.length;
    if (this.received > this.#range.length) throw new Fault("wrong", "it sent more than was asked for");
    for (let at = 0; at < bytes.length; ) {
      const length = this.#nextLength;
      this.#buffer ??= this.blocks.borrow();
      const taken = Math.min(bytes.length - at, length - this.#filled);
      if (bytes.buffer !== this.#buffer.buffer) bytes.copy(this.#buffer, this.#filled, at, at + taken);
      at += taken;
      this.#filled += taken;
      if (this.#filled < length) return;
      this.#handOn(this.#buffer.subarray(0, length));
      this.next++;
      this.#buffer = undefined;
      this.#filled = 0;
    }
  }

  #handOn(bytes: Buffer): void {
    const { next, blocks, span } = this;
    const { blockSums } = span.item;
    const method = this.target.index?.methodOf(next) ?? STORED;
    if (method !== STORED) blocks.takeCoded(next, { method, bytes });
    // Only a volume's file that the service has not summed comes with no sums. A plan's never does.
    else if (blockSums.length === 0 || isRightBlock(blockSums, next, bytes, fastCrc32)) blocks.take(next, bytes);
    else throw badBlock(next);
  }
}
