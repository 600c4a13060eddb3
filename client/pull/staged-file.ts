import { constants, writeSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { BLOCK_BYTES, blockCount, pieceOf } from "../../protocol/checksums.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import { isRightBlock } from "../download/block-check.ts";
import type { Run, Sink } from "../download/spans.ts";
import { readAt } from "../file-sums.ts";

/** With no more cores than this there is no idle one to write on, and handing a block over only cools its cache. */
const FEW_CORES = 2;
/** A write that takes this long has waited for the disk. For a while after it, none may hold up the sockets. */
const SLOW_WRITE = { ms: 50, avoidForMs: 1000 };

let writesInPlaceFrom = availableParallelism() <= FEW_CORES ? 0 : Number.POSITIVE_INFINITY;

async function writeSome(file: FileHandle, bytes: Buffer, position: number): Promise<number> {
  const startedAt = performance.now();
  if (startedAt < writesInPlaceFrom) return (await file.write(bytes, 0, bytes.length, position)).bytesWritten;
  const written = writeSync(file.fd, bytes, 0, bytes.length, position);
  const now = performance.now();
  if (now - startedAt > SLOW_WRITE.ms) writesInPlaceFrom = now + SLOW_WRITE.avoidForMs;
  return written;
}

/** Writes blocks into a file, which is open only from its first block to its last. */
export function fileSink(location: string): Sink {
  let opened: Promise<FileHandle> | undefined;
  return {
    async write(block, position) {
      opened ??= open(location, constants.O_WRONLY | constants.O_CREAT);
      const file = await opened;
      for (let done = 0; done < block.length; ) done += await writeSome(file, block.subarray(done), position + done);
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
