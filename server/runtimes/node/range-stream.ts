import type { ByteRange } from "../../../protocol/checksums.ts";
import type { Connections } from "../../../protocol/net/connections.ts";
import type { Flow, Head, Receiver } from "../../../protocol/net/reply-parser.ts";
import type { RangeRequest } from "../../stores/s3-transport.ts";
import { type ByteStream, isReplyFor, rangeHeader } from "../../stores/store.ts";

const PIECE_BYTES = 256 * 1024;
/** On a narrow link a piece is handed on before it is full, so that a fill is not taken to have stopped. Less is a trickle. */
const EARLY = { afterMs: 100, leastBytes: 32 * 1024 };
/** With this many pieces waiting for the reader, the socket pauses. */
const MOST_WAITING = 2;

/** One ranged GET as a stream of large pieces. With a pool, each piece goes back to it when the next is asked for. */
export class RangeStream implements Receiver {
  readonly #waiting: Buffer[] = [];
  #filling: Buffer | undefined;
  #filled = 0;
  #received = 0;
  #handedOnAt = performance.now();
  #flow: Flow | undefined;
  #notify = (): void => {};

  constructor(
    private readonly range: ByteRange,
    private readonly pool: Buffer[] | undefined,
  ) {}

  /** Gives nothing at all if the request fails before the first byte of the range. */
  async *read(connections: Connections, { url, headers, signal }: RangeRequest): ByteStream {
    const left = new AbortController();
    const leave = (): void => left.abort(signal.reason);
    let ending: { error?: unknown } | undefined;
    const end = (error?: unknown): void => {
      ending = { error };
      this.#notify();
    };
    signal.addEventListener("abort", leave);
    connections
      .get(new URL(url), { ...headers, range: rangeHeader(this.range) }, this, left.signal)
      .then(() => end(), end);
    try {
      while (!ending || this.#waiting.length > 0) {
        const piece = this.#waiting.shift();
        this.#flow?.resume();
        if (piece) {
          yield piece;
          this.pool?.push(Buffer.from(piece.buffer));
        } else await this.#change();
      }
      if (this.#received > 0 && this.#received < this.range.length)
        throw ending.error ?? new Error("its reply ended early");
    } finally {
      signal.removeEventListener("abort", leave);
      if (!ending) left.abort(new Error("the reader has left"));
    }
  }

  #change(): Promise<void> {
    return new Promise((resolve) => {
      this.#notify = resolve;
    });
  }

  connected(flow: Flow): void {
    this.#flow = flow;
  }

  head({ status, headers }: Head): void {
    if (!isReplyFor(this.range, status, headers.get("content-range"))) throw new Error("it is another reply");
  }

  space(): Buffer | undefined {
    if (this.#received === this.range.length) return undefined;
    this.#filling ??= this.pool?.pop() ?? Buffer.allocUnsafeSlow(PIECE_BYTES);
    return this.#filling.subarray(this.#filled);
  }

  body(bytes: Buffer): void {
    if (this.#received + bytes.length > this.range.length) throw new Error("it sent more than was asked for");
    for (let at = 0; at < bytes.length; ) {
      const space = this.space() as Buffer;
      const taken = bytes.buffer === space.buffer ? bytes.length : bytes.copy(space, 0, at);
      at += taken;
      this.#filled += taken;
      this.#received += taken;
      const now = performance.now();
      const isDue = this.#filled >= (now - this.#handedOnAt < EARLY.afterMs ? PIECE_BYTES : EARLY.leastBytes);
      if (!isDue && this.#received < this.range.length) return;
      if (this.#waiting.push(Buffer.from(space.buffer, 0, this.#filled)) >= MOST_WAITING) this.#flow?.pause();
      [this.#filling, this.#filled, this.#handedOnAt] = [undefined, 0, now];
      this.#notify();
    }
  }
}
