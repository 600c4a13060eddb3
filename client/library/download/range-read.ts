import {
  BLOCK_BYTES,
  type ByteRange,
  bytesOfRun,
  isRightBlock,
  pieceOf,
  type Run,
} from "../../../protocol/checksums.ts";
import type { Connections } from "../../../protocol/net/connections.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { Head } from "../../../protocol/net/reply-parser.ts";
import type { Source } from "../../../protocol/wire/plans.ts";
import { checkReply, Fault, rangeHeader } from "./faults.ts";
import type { Item, Span } from "./spans.ts";
import type { ReadProgress } from "./tuning.ts";

const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
/** A read's rate is that of about this much of its recent past. */
const RATE_MEMORY_MS = 300;
/** Less than this is a trickle, and counts as silence. */
const SIGN_OF_LIFE_BYTES = 16 * 1024;

/** Lends a read its buffers, and takes each back once it holds a checked block. */
export interface BlockTaker {
  borrow(): Buffer;
  take(block: number, buffer: Buffer, length: number): void;
}

/** As much of a span as a reading thread has. */
type BareSpan = Run & { item: Pick<Item, "file" | "blockSums"> };

/** One request for a span. It gathers the reply into blocks, and hands each on once it has been checked. */
export class RangeRead<S extends BareSpan = Span> {
  /** The first block that has not been handed on. */
  next: number;
  received = 0;
  /** It began while the region's replica was still being made. */
  readonly beganWhileFilling: boolean;
  latencyMs: number | undefined;
  /** Since its last sign of life. Like its age, this leaves out the time for which the sockets were paused. */
  silentMs = 0;
  #ageMs = 0;
  readonly #abort = new AbortController();
  readonly #startedAt = performance.now();
  readonly #range: ByteRange;
  #buffer: Buffer | undefined;
  #filled = 0;
  #redirect: string | undefined;
  #rate = 0;
  #receivedAtTick = 0;
  #receivedWhenHeard = 0;

  constructor(
    readonly span: S,
    readonly source: Source,
    private readonly blocks: BlockTaker,
  ) {
    this.next = span.from;
    this.beganWhileFilling = span.item.file.filling === true;
    this.#range = bytesOfRun(span.item.file.size, span);
  }

  async run(connections: Connections): Promise<void> {
    const headers = { ...this.source.headers, range: rangeHeader(this.#range) };
    const receiver = {
      head: (head: Head) => this.#onHead(head),
      body: (bytes: Buffer) => this.#onBody(bytes),
      space: () => this.#space(),
    };
    try {
      for (let url = new URL(this.source.url), hops = 0; ; hops++) {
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
    return this.received / Math.max(1, performance.now() - this.#startedAt - (this.latencyMs ?? 0));
  }

  #onHead(head: Head): void {
    // A user's bucket does not get to send workers elsewhere.
    const isRedirect = REDIRECTS.includes(head.status) && this.source.kind !== "external";
    this.#redirect = isRedirect ? head.headers.get("location") : undefined;
    if (this.#redirect !== undefined) return;
    checkReply(head, this.source, this.#range, this.span.item.file.size);
    this.latencyMs = performance.now() - this.#startedAt;
  }

  /** The rest of the block in progress. The socket reads straight into it. */
  #space(): Buffer | undefined {
    if (this.#redirect !== undefined || this.next === this.span.to) return undefined;
    this.#buffer ??= this.blocks.borrow();
    return this.#buffer.subarray(this.#filled);
  }

  #onBody(bytes: Buffer): void {
    if (this.#redirect !== undefined) return;
    const { item } = this.span;
    this.received += bytes.length;
    if (this.received > this.#range.length) throw new Fault("wrong", "it sent more than was asked for");
    for (let at = 0; at < bytes.length; ) {
      const { offset, length } = pieceOf(item.file.size, BLOCK_BYTES, this.next);
      this.#buffer ??= this.blocks.borrow();
      const taken = Math.min(bytes.length - at, length - this.#filled);
      if (bytes.buffer !== this.#buffer.buffer) bytes.copy(this.#buffer, this.#filled, at, at + taken);
      at += taken;
      this.#filled += taken;
      if (this.#filled < length) return;
      // Only a volume's file that the service has not summed comes with no sums. A plan's never does.
      const block = this.#buffer.subarray(0, length);
      if (item.blockSums.length > 0 && !isRightBlock(item.blockSums, this.next, block, fastCrc32))
        throw new Fault("wrong", `the block at byte ${offset} failed its checksum`);
      this.blocks.take(this.next++, this.#buffer, length);
      this.#buffer = undefined;
      this.#filled = 0;
    }
  }
}
