interface FillingReader extends ReadableStreamBYOBReader {
  readAtLeast(bytes: number, into: Uint8Array): Promise<{ value?: Uint8Array }>;
}

const PIECE_BYTES = 256 * 1024;

/** Left to itself the edge runtime hands over 4 KiB at a time, and the calls cost more than the bytes. */
export class LargeReads {
  readonly #reader: FillingReader;

  constructor(stream: ReadableStream<Uint8Array>) {
    this.#reader = stream.getReader({ mode: "byob" }) as FillingReader;
  }

  /** Waits for a large piece, or for `expected` bytes if that is less. Gives nothing at the stream's end. */
  async next(expected = PIECE_BYTES): Promise<Uint8Array | undefined> {
    const { value } = await this.#reader.readAtLeast(
      Math.max(1, Math.min(expected, PIECE_BYTES)),
      new Uint8Array(PIECE_BYTES),
    );
    return value?.length ? value : undefined;
  }

  cancel(): Promise<void> {
    return this.#reader.cancel().catch(() => {});
  }
}
