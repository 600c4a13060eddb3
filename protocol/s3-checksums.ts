import { range } from "./batches.ts";
import { BLOCK_BYTES, blockCount, CRC_BYTES, pieceOf } from "./checksums.ts";

/** A checksum of the S3 API. Its value is in base64, and ends in `-PARTS` if it is a sum of the parts' own sums. */
export interface S3Checksum {
  algorithm: string;
  value: string;
}

/** The checksum that a client asks for when it begins to send a file in parts. */
export interface WantedChecksum {
  algorithm: string;
  type: "COMPOSITE" | "FULL_OBJECT";
}

/** Each CRC's polynomial, with its bits reversed. */
const POLYNOMIALS: Record<string, bigint> = { crc32: 0xedb88320n, crc32c: 0x82f63b78n, crc64nvme: 0x9a6c9329ac4bc9b5n };

/** The CRC of parts laid end to end, from their own. Each step multiplies by x to the power of the next part's bits. */
export function combineCrcs(algorithm: string, parts: { size: number; sum: Buffer }[]): Buffer | undefined {
  const polynomial = POLYNOMIALS[algorithm];
  const bytes = parts[0]?.sum.length ?? 0;
  if (polynomial === undefined) return undefined;
  const one = 1n << BigInt(8 * bytes - 1);
  const times = (a: bigint, b: bigint): bigint => {
    let product = 0n;
    for (let bit = one, term = b; bit > 0n; bit >>= 1n, term = (term >> 1n) ^ (term & 1n ? polynomial : 0n))
      if (a & bit) product ^= term;
    return product;
  };
  const shifts = new Map([
    [0, one],
    [1, one >> 8n],
  ]);
  const shiftBy = (size: number): bigint => {
    const shift = shifts.get(size) ?? times(shiftBy(Math.floor(size / 2)), shiftBy(Math.ceil(size / 2)));
    shifts.set(size, shift);
    return shift;
  };
  const whole = parts.reduce(
    (before, { size, sum }) => times(before, shiftBy(size)) ^ BigInt(`0x${sum.toString("hex")}`),
    0n,
  );
  return Buffer.from(whole.toString(16).padStart(2 * bytes, "0"), "hex");
}

/** The CRC32 of a whole file, from those of its blocks. */
export function crc32OfBlocks(size: number, blockSums: Buffer): Buffer | undefined {
  const sumOf = (block: number): Buffer => blockSums.subarray(block * CRC_BYTES, (block + 1) * CRC_BYTES);
  return combineCrcs(
    "crc32",
    range(0, blockCount(size)).map((block) => ({ size: pieceOf(size, BLOCK_BYTES, block).length, sum: sumOf(block) })),
  );
}
