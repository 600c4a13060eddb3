import { createHash } from "node:crypto";
import { Crc32c, Crc64Nvme } from "@aws-sdk/checksums/crc";
import type { Context } from "../../core/context.ts";
import { CRC_BYTES } from "../../protocol/checksums.ts";
import { notImplemented, S3Error } from "./errors.ts";
import type { Sent } from "./request.ts";

interface Hasher {
  update(bytes: Uint8Array): unknown;
  digest(): Uint8Array | Promise<Uint8Array>;
}

export const CHECKSUM_HEADER = "x-amz-checksum-";
/** These share the prefix, and are not checksums. */
const SETTINGS = ["algorithm", "mode", "type"];

/** Each CRC's polynomial, with its bits reversed. */
const POLYNOMIALS: Record<string, bigint> = { crc32: 0xedb88320n, crc32c: 0x82f63b78n, crc64nvme: 0x9a6c9329ac4bc9b5n };

export function hasherFor({ crc32 }: Context, algorithm: string): Hasher {
  if (["md5", "sha1", "sha256", "sha512"].includes(algorithm)) return createHash(algorithm);
  if (algorithm === "crc32c") return new Crc32c();
  if (algorithm === "crc64nvme") return new Crc64Nvme();
  if (algorithm !== "crc32") throw notImplemented(`the checksum ${algorithm}`);
  const sum = Buffer.alloc(CRC_BYTES);
  return { update: (bytes) => sum.writeUInt32BE(crc32(bytes, sum.readUInt32BE())), digest: () => sum };
}

/** The algorithm of the one checksum that a request has, in a header or a trailer. */
export function algorithmIn({ headers, header }: Sent): string | undefined {
  const names = [...headers.keys(), header("x-amz-trailer")?.toLowerCase() ?? ""].filter((name) =>
    name.startsWith(CHECKSUM_HEADER),
  );
  const [algorithm, another] = new Set(
    names.map((name) => name.slice(CHECKSUM_HEADER.length)).filter((name) => !SETTINGS.includes(name)),
  );
  if (another) throw new S3Error("InvalidRequest", "A request has one x-amz-checksum- header at most.");
  return algorithm;
}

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
