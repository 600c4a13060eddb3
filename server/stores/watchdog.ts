import type { ByteStream } from "./store.ts";

/** Aborts a request that falls silent, or whose body fails. */
export class Watchdog extends AbortController {
  #timer: ReturnType<typeof setTimeout>;
  #heardAt = Date.now();

  constructor(private readonly silenceMs: number) {
    super();
    this.#timer = setTimeout(() => this.#look(), silenceMs);
  }

  /** Passes a body on, taking each piece as a sign of life. Time that a `reader` takes over one is not the store's silence. */
  async *watch(body: ByteStream, taker?: "reader"): ByteStream {
    try {
      for await (const piece of body) {
        this.#heardAt = taker ? Number.POSITIVE_INFINITY : Date.now();
        yield piece;
        this.#heardAt = Date.now();
      }
    } catch (error) {
      this.abort(error);
      throw error;
    }
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #look(): void {
    const leftMs = this.#heardAt + this.silenceMs - Date.now();
    if (leftMs > 0) this.#timer = setTimeout(() => this.#look(), Math.min(leftMs, this.silenceMs));
    else this.abort(new Error(`no answer for ${this.silenceMs / 1000} s`));
  }
}
