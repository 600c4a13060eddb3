import { createRequire } from "node:module";
import zlib from "node:zlib";
import { CRC_BYTES } from "../../protocol/checksums.ts";

type Crc32 = (bytes: Buffer) => number;

let crc32: Crc32 | undefined;

/** The native module is nearly three times as fast as zlib, but it is not built for every platform. */
function loadCrc32(): Crc32 {
  try {
    return (createRequire(import.meta.url)("@node-rs/crc32") as { crc32: Crc32 }).crc32;
  } catch {
    return zlib.crc32;
  }
}

export function isRightBlock(blockSums: Buffer, block: number, bytes: Buffer): boolean {
  crc32 ??= loadCrc32();
  return crc32(bytes) === blockSums.readUInt32BE(block * CRC_BYTES);
}
