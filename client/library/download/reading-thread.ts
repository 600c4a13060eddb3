// The program of a reading thread. It reads, decodes and checks the spans that it is given, and leaves every decision to its parent.

import { closeSync, constants, openSync, writeSync } from "node:fs";
import { parentPort } from "node:worker_threads";
import { BLOCK_BYTES, isRightBlock, pieceOf } from "../../../protocol/checksums.ts";
import { decodeBlockSync } from "../../../protocol/compact/decode.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { badBlock } from "./faults.ts";
import { type BlockTaker, RangeRead } from "./range-read.ts";
import { BlockPool } from "./sinks.ts";
import { indexOf } from "./targets.ts";
import type { ThreadResult, ThreadTask } from "./threads.ts";

/** Its spans are short on a link that needs threads. One that takes this long is given back. */
const MOST_MS = 2000;

const connections = new Connections();
const pool = new BlockPool();

async function read({ id, location, file, source, isCompact, piece, from, to }: ThreadTask): Promise<ThreadResult> {
  const item = { file, blockSums: Buffer.from(file.crc32, "base64") };
  const descriptor = openSync(location, constants.O_WRONLY);
  const blocks: BlockTaker = {
    borrow: () => pool.borrow(),
    take(block, bytes) {
      for (let done = 0; done < bytes.length; )
        done += writeSync(descriptor, bytes, done, bytes.length - done, block * BLOCK_BYTES + done);
      pool.giveBack(bytes);
    },
    takeCoded(block, coded) {
      const bytes = pool.borrow().subarray(0, pieceOf(file.size, BLOCK_BYTES, block).length);
      decodeBlockSync(coded, bytes);
      pool.giveBack(coded.bytes);
      if (!isRightBlock(item.blockSums, block, bytes, fastCrc32)) throw badBlock(block);
      blocks.take(block, bytes);
    },
  };
  const index = isCompact && file.compact ? indexOf(file.compact, file.size) : undefined;
  const reading = new RangeRead({ item, from, to }, { source, index, piece }, blocks);
  const timer = setTimeout(() => reading.stop(new Error(`its read took more than ${MOST_MS / 1000} s`)), MOST_MS);
  const failure = await reading.run(connections).then(() => undefined, messageOf);
  clearTimeout(timer);
  closeSync(descriptor);
  return { id, next: reading.next, received: reading.received, failure };
}

parentPort?.on("message", async (task: ThreadTask) => parentPort?.postMessage(await read(task)));
