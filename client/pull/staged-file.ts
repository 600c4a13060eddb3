import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { BLOCK_BYTES, blockCount, pieceOf } from "../../protocol/checksums.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import { readAt, writeAt } from "../disk.ts";
import { isRightBlock } from "../download/block-check.ts";
import type { Run, Sink } from "../download/spans.ts";

/** Writes blocks into a file, which is open only from its first block to its last. */
export function fileSink(location: string): Sink {
  let opened: Promise<FileHandle> | undefined;
  return {
    location,
    async write(block, position) {
      opened ??= open(location, constants.O_WRONLY | constants.O_CREAT);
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
  const runs: Run[] = [];
  const file = await open(location, "r+");
  try {
    const present = (await file.stat()).size;
    if (present > size) await file.truncate(size);
    for (let block = 0; block < blockCount(size); block++) {
      const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
      if (
        offset + length <= present &&
        isRightBlock(blockSums, block, await readAt(file, buffer.subarray(0, length), offset))
      )
        continue;
      const last = runs.at(-1);
      if (last?.to === block) last.to++;
      else runs.push({ from: block, to: block + 1 });
    }
  } finally {
    await file.close();
  }
  return runs;
}
