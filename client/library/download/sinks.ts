import { closeSync, constants, openSync } from "node:fs";
import { type FileHandle, open, truncate } from "node:fs/promises";
import { BLOCK_BYTES, blockCount, isRightBlock, pieceOf, type Run, runsOf } from "../../../protocol/checksums.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import { readAt, writeAt } from "../local/disk.ts";
import type { Item, Sink } from "./spans.ts";

/** Writes blocks into a file, which is open only from its first block to its last. */
export function fileSink(location: string): Sink {
  let opened: Promise<FileHandle> | undefined;
  let isMade = false;
  // Made only once. If it is removed meanwhile, it must not come back with holes.
  const share = (): string => {
    if (!isMade) closeSync(openSync(location, constants.O_WRONLY | constants.O_CREAT));
    isMade = true;
    return location;
  };
  return {
    share,
    async write(block, position) {
      opened ??= open(share(), constants.O_WRONLY);
      await writeAt(await opened, block, position);
    },
    close: async () => (await opened)?.close(),
  };
}

/**
 * The blocks that a file left by an interrupted pull still lacks. Its own bytes are the record of progress, so
 * there is no journal that could disagree with them after a crash.
 */
export async function missingRuns(location: string, { size, crc32 }: PlanFile): Promise<Run[]> {
  const blockSums = Buffer.from(crc32, "base64");
  const buffer = Buffer.allocUnsafeSlow(Math.min(size, BLOCK_BYTES));
  const missing: number[] = [];
  const file = await open(location);
  try {
    const present = (await file.stat()).size;
    if (present > size) await truncate(location, size);
    for (let block = 0; block < blockCount(size); block++) {
      const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
      if (
        offset + length <= present &&
        isRightBlock(blockSums, block, await readAt(file, buffer.subarray(0, length), offset), fastCrc32)
      )
        continue;
      missing.push(block);
    }
  } finally {
    await file.close();
  }
  return runsOf(missing);
}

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
