// The program of a decoding thread. It answers each block in turn, with its CRC32.

import { parentPort } from "node:worker_threads";
import { decodeBlockSync } from "../../../protocol/compact/decode.ts";
import { tryOrUndefined } from "../../../protocol/errors.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { codedBlockOf, type Decoding } from "./decoders.ts";

parentPort?.on("message", (job: Decoding) => {
  const crc = tryOrUndefined(() => {
    decodeBlockSync(codedBlockOf(job), job.plain);
    return fastCrc32(job.plain);
  });
  parentPort?.postMessage(crc);
});
