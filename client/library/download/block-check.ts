import { CRC_BYTES } from "../../../protocol/checksums.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";

export function isRightBlock(blockSums: Buffer, block: number, bytes: Buffer): boolean {
  return fastCrc32(bytes) === blockSums.readUInt32BE(block * CRC_BYTES);
}
