import type { ByteStream } from "./store.ts";

/** Aborts a request that falls silent, or whose body fails. */
export class Watchdog extends AbortController {
  #timer: ReturnType<typeof setTimeout>;
  #heardAt = Date.now();

  constructor(private readonly silenceMs: number) {
    super();
    this.#timer = setTimeout(() => this.#look(), silenceMs);
  }

  /** Passes a body on, taking each piece as a sign of life. */
  async *watch(body: ByteStream): ByteStream {
    try {
      for await (const piece of body) {
        this.#heardAt = Date.now();
        yield piece;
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
    if (leftMs > 0) this.#timer = setTimeout(() => this.#look(), leftMs);
    else this.abort(new Error(`no answer for ${this.silenceMs / 1000} s`));
  }
}
