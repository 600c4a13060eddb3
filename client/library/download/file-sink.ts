import { closeSync, constants, openSync } from "node:fs";
import { type FileHandle, open, truncate } from "node:fs/promises";
import { BLOCK_BYTES, blockCount, pieceOf, type Run, runsOf } from "../../../protocol/checksums.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import { readAt, writeAt } from "../local/disk.ts";
import { isRightBlock } from "./block-check.ts";
import type { Sink } from "./spans.ts";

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
        isRightBlock(blockSums, block, await readAt(file, buffer.subarray(0, length), offset))
      )
        continue;
      missing.push(block);
    }
  } finally {
    await file.close();
  }
  return runsOf(missing);
}
