import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import type { Item } from "./spans.ts";

/** With this many blocks waiting for the disk the sockets pause, and with half as many they go on. */
const MOST_PENDING = 24;

export interface WriterEvents {
  onBacklog(isFull: boolean): void;
  onWritten(blocks: number): void;
  onError(error: unknown): void;
}

/** Lends out block buffers, writes the filled ones to their sinks, and takes them back. */
export class BlockWriter {
  readonly #free: Buffer[] = [];
  readonly #pending = new Set<Promise<void>>();
  isFull = false;

  constructor(private readonly events: WriterEvents) {}

  borrow(): Buffer {
    return this.#free.pop() ?? Buffer.allocUnsafeSlow(BLOCK_BYTES);
  }

  write(item: Item, block: number, buffer: Buffer, length: number): void {
    const writing = item.sink.write(buffer.subarray(0, length), block * BLOCK_BYTES);
    this.count(
      item,
      1,
      writing.finally(() => this.#free.push(buffer)),
    );
  }

  /** Counts blocks once they are written, here or on another thread, and closes the sink after its last. */
  count(item: Item, blocks: number, writing = Promise.resolve()): void {
    const written: Promise<void> = writing
      .then(() => {
        item.blocksLeft -= blocks;
        return item.blocksLeft === 0 ? item.sink.close() : undefined;
      })
      .catch((error: unknown) => this.events.onError(error))
      .finally(() => {
        this.#pending.delete(written);
        if (this.#pending.size <= MOST_PENDING / 2) this.#setFull(false);
        this.events.onWritten(blocks);
      });
    this.#pending.add(written);
    if (this.#pending.size >= MOST_PENDING) this.#setFull(true);
  }

  async drained(): Promise<void> {
    await Promise.all(this.#pending);
  }

  #setFull(isFull: boolean): void {
    if (this.isFull !== isFull) this.events.onBacklog(isFull);
    this.isFull = isFull;
  }
}
