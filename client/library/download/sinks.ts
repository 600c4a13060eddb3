import { closeSync, constants, openSync } from "node:fs";
import { type FileHandle, open, truncate } from "node:fs/promises";
import { BLOCK_BYTES, blockCount, isRightBlock, pieceOf, type Run, runsOf } from "../../../protocol/checksums.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import { readAt, withFile, writeAt } from "../local/disk.ts";
import type { FileRequest, Item, Sink } from "./spans.ts";

/** A file of a plan, and where on this machine it is to go. */
export interface Destination {
  file: PlanFile;
  location: string;
}

export type DiskRequest = FileRequest & Destination;

/** Asks for these runs of a file, or else all of it, to be written to its location. */
export function toDisk({ file, location }: Destination, runs = [{ from: 0, to: blockCount(file.size) }]): DiskRequest {
  return { file, location, runs, sink: fileSink(location) };
}

/** Writes blocks into a file, which is open only from its first block to its last. */
export function fileSink(location: string): Sink {
  let opened: Promise<FileHandle> | undefined;
  let isMade = false;
  // The file is created only once: if it is removed meanwhile, it must not come back with holes.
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
 * The blocks that a file left by an interrupted pull still lacks. Its own bytes show how far it got, so
 * there is no journal that could disagree with them after a crash.
 */
export async function missingRuns(location: string, { size, crc32 }: PlanFile): Promise<Run[]> {
  const blockSums = Buffer.from(crc32, "base64");
  const buffer = Buffer.allocUnsafeSlow(Math.min(size, BLOCK_BYTES));
  return withFile(location, async (file) => {
    const present = (await file.stat()).size;
    if (present > size) await truncate(location, size);
    const missing: number[] = [];
    for (let block = 0; block < blockCount(size); block++) {
      const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
      const bytes = offset + length <= present && (await readAt(file, buffer.subarray(0, length), offset));
      if (!bytes || !isRightBlock(blockSums, block, bytes, fastCrc32)) missing.push(block);
    }
    return runsOf(missing);
  });
}

/**
 * Lends out buffers of a block's size, so that a download allocates only as many as it holds at one time. They are shared
 * with the decoding threads: V8 takes a buffer that is moved between threads for a new one, and keeps collecting garbage.
 */
export class BlockPool {
  readonly #free: Buffer[] = [];

  borrow(): Buffer {
    return this.#free.pop() ?? Buffer.from(new SharedArrayBuffer(BLOCK_BYTES));
  }

  /** Takes any part of a buffer that it has lent. */
  giveBack({ buffer }: Uint8Array): void {
    this.#free.push(Buffer.from(buffer));
  }
}

/** With this many blocks waiting for the disk the sockets pause, and with half as many they go on. */
const MOST_PENDING = 24;

interface WriterEvents {
  onFullOrNot(): void;
  /** All the blocks have been written, or a write has failed. */
  onEnd(error?: unknown): void;
}

/** Writes checked blocks to their sinks, and gives their buffers back. */
export class BlockWriter {
  readonly #pending = new Set<Promise<void>>();
  isFull = false;

  constructor(
    private blocksLeft: number,
    private readonly pool: BlockPool,
    private readonly events: WriterEvents,
  ) {}

  write(item: Item, block: number, bytes: Buffer): void {
    const freed = item.sink.write(bytes, block * BLOCK_BYTES).finally(() => this.pool.giveBack(bytes));
    this.count(item, 1, freed);
  }

  /** Counts blocks once they are written, here or on another thread, and closes the sink after its last. */
  count(item: Item, blocks: number, writing = Promise.resolve()): void {
    const written: Promise<void> = writing
      .then(() => {
        item.blocksLeft -= blocks;
        return item.blocksLeft === 0 ? item.sink.close() : undefined;
      })
      .catch(this.events.onEnd)
      .finally(() => {
        this.#pending.delete(written);
        if (this.#pending.size <= MOST_PENDING / 2) this.#setFull(false);
        this.blocksLeft -= blocks;
        if (this.blocksLeft === 0) this.events.onEnd();
      });
    this.#pending.add(written);
    if (this.#pending.size >= MOST_PENDING) this.#setFull(true);
  }

  /** Settles once the disk has caught up. Pausing the sockets would not hold back the many blocks of a delta's reply. */
  async whenNotFull(): Promise<void> {
    while (this.isFull) await Promise.race(this.#pending);
  }

  async drained(): Promise<void> {
    await Promise.all(this.#pending);
  }

  #setFull(isFull: boolean): void {
    this.isFull = isFull;
    this.events.onFullOrNot();
  }
}
