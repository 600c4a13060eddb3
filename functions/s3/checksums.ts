import { createHash } from "node:crypto";
import { Crc32c, Crc64Nvme } from "@aws-sdk/checksums/crc";
import { CRC_BYTES } from "../../protocol/checksums.ts";
import type { S3Checksum, WantedChecksum } from "../../protocol/s3-checksums.ts";
import type { Context } from "../../server/core/context.ts";
import { notImplemented, S3Error } from "./errors.ts";
import type { S3Request, Sent } from "./request.ts";

interface Hasher {
  update(bytes: Uint8Array): unknown;
  digest(): Uint8Array | Promise<Uint8Array>;
}

export const CHECKSUM_HEADER = "x-amz-checksum-";
/** These share the prefix, and are not checksums. */
const SETTINGS = ["algorithm", "mode", "type"];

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

/** The algorithm that a copy, or an upload in parts, asks the service to use. */
export function algorithmAskedIn({ ctx, header }: S3Request): string | undefined {
  const algorithm = header(`${CHECKSUM_HEADER}algorithm`)?.toLowerCase();
  // This refuses one that is not known.
  if (algorithm) hasherFor(ctx, algorithm);
  return algorithm || undefined;
}

export function typeOf({ value }: S3Checksum): WantedChecksum["type"] {
  return value.includes("-") ? "COMPOSITE" : "FULL_OBJECT";
}

export function checksumHeader(checksum?: S3Checksum | null): Record<string, string> {
  return checksum ? { [CHECKSUM_HEADER + checksum.algorithm]: checksum.value } : {};
}

export function checksumElement(checksum?: S3Checksum | null): Record<string, string> {
  return checksum ? { [`Checksum${checksum.algorithm.toUpperCase()}`]: checksum.value } : {};
}

/** An object's checksum comes with its type, and a part's does not. */
export function objectChecksumHeaders(checksum?: S3Checksum | null): Record<string, string> {
  return checksum ? { ...checksumHeader(checksum), [`${CHECKSUM_HEADER}type`]: typeOf(checksum) } : {};
}

export function objectChecksumElements(checksum?: S3Checksum | null): Record<string, string> {
  return checksum ? { ...checksumElement(checksum), ChecksumType: typeOf(checksum) } : {};
}
