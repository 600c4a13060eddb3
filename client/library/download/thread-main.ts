// The program of a reading thread. It reads and checks the spans that it is given, and leaves every decision to its parent.

import { closeSync, constants, openSync, writeSync } from "node:fs";
import { parentPort } from "node:worker_threads";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { Connections } from "../../../protocol/net/connections.ts";
import { type BlockTaker, RangeRead } from "./range-read.ts";
import type { ThreadResult, ThreadTask } from "./threads.ts";

/** Its spans are short on a link that needs threads. One that takes this long is given back. */
const MOST_MS = 2000;

const connections = new Connections();
const buffers: Buffer[] = [];

async function read({ id, location, file, source, from, to }: ThreadTask): Promise<ThreadResult> {
  const item = { file, blockSums: Buffer.from(file.crc32, "base64") };
  const descriptor = openSync(location, constants.O_WRONLY);
  let next = from;
  const blocks: BlockTaker = {
    borrow: () => buffers.pop() ?? Buffer.allocUnsafeSlow(BLOCK_BYTES),
    take(block, buffer, length) {
      for (let done = 0; done < length; )
        done += writeSync(descriptor, buffer, done, length - done, block * BLOCK_BYTES + done);
      buffers.push(buffer);
      next = block + 1;
    },
  };
  const reading = new RangeRead({ item, from, to }, source, blocks);
  const timer = setTimeout(() => reading.stop(new Error(`its read took more than ${MOST_MS / 1000} s`)), MOST_MS);
  const failure = await reading.run(connections).then(() => undefined, messageOf);
  clearTimeout(timer);
  closeSync(descriptor);
  return { id, next, failure };
}

parentPort?.on("message", async (task: ThreadTask) => parentPort?.postMessage(await read(task)));
