import { createHash } from "node:crypto";
import { Crc32c, Crc64Nvme } from "@aws-sdk/checksums/crc";
import { CRC_BYTES } from "../../protocol/checksums.ts";
import { combineCrcs, type S3Checksum, type WantedChecksum } from "../../protocol/s3-checksums.ts";
import type { Context } from "../../server/core/context.ts";
import type { Multipart, UploadedPart } from "../../server/core/files/multipart.ts";
import { notImplemented, S3Error } from "./errors.ts";
import type { RawRequest, S3Request } from "./request.ts";

interface Hasher {
  update(bytes: Uint8Array): unknown;
  digest(): Uint8Array | Promise<Uint8Array>;
}

export const CHECKSUM_HEADER = "x-amz-checksum-";
/** Three settings share the prefix, and are not checksums. */
const ALGORITHM_IN_HEADER = /^x-amz-checksum-(?!(?:algorithm|mode|type)$)(.*)$/;

export function hasherFor({ crc32 }: Context, algorithm: string): Hasher {
  if (["md5", "sha1", "sha256", "sha512"].includes(algorithm)) return createHash(algorithm);
  if (algorithm === "crc32c") return new Crc32c();
  if (algorithm === "crc64nvme") return new Crc64Nvme();
  if (algorithm !== "crc32") throw notImplemented(`the checksum ${algorithm}`);
  const sum = Buffer.alloc(CRC_BYTES);
  return { update: (bytes) => sum.writeUInt32BE(crc32(bytes, sum.readUInt32BE())), digest: () => sum };
}

/** The algorithm of the one checksum that a request has, in a header or a trailer. */
export function algorithmIn({ headers, header }: RawRequest): string | undefined {
  const names = [...headers.keys(), header("x-amz-trailer")?.toLowerCase() ?? ""];
  const [algorithm, another] = new Set(names.flatMap((name) => ALGORITHM_IN_HEADER.exec(name)?.[1] ?? []));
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

function typeOf({ value }: S3Checksum): WantedChecksum["type"] {
  return value.includes("-") ? "COMPOSITE" : "FULL_OBJECT";
}

/** An object's checksum comes with its type, and a part's does not. */
export function checksumHeaders(of: "object" | "part", checksum?: S3Checksum | null): Record<string, string> {
  if (!checksum) return {};
  const own = { [CHECKSUM_HEADER + checksum.algorithm]: checksum.value };
  return of === "part" ? own : { ...own, [`${CHECKSUM_HEADER}type`]: typeOf(checksum) };
}

export function checksumElements(of: "object" | "part", checksum?: S3Checksum | null): Record<string, string> {
  if (!checksum) return {};
  const own = { [`Checksum${checksum.algorithm.toUpperCase()}`]: checksum.value };
  return of === "part" ? own : { ...own, ChecksumType: typeOf(checksum) };
}

/** The types that S3 allows for an algorithm, its default first. */
function typesFor(algorithm: string): WantedChecksum["type"][] {
  if (algorithm === "crc64nvme") return ["FULL_OBJECT"];
  return algorithm.startsWith("crc") ? ["COMPOSITE", "FULL_OBJECT"] : ["COMPOSITE"];
}

function typeIn({ header }: S3Request): string | undefined {
  return header(`${CHECKSUM_HEADER}type`)?.toUpperCase();
}

export function wantedIn(request: S3Request): WantedChecksum | undefined {
  const [algorithm, asked] = [algorithmAskedIn(request), typeIn(request)];
  if (!algorithm) return undefined;
  const type = typesFor(algorithm).find((each) => each === (asked ?? each));
  if (type) return { algorithm, type };
  const types = typesFor(algorithm).join(" or ");
  throw new S3Error("InvalidRequest", `The type of a ${algorithm.toUpperCase()} of an upload in parts is ${types}.`);
}

/**
 * What the parts' checksums make: a CRC of the full object, and a composite, which sums the parts' sums. The CRC comes
 * first, since only that lets an SDK verify a download.
 */
async function checksumsOf({ ctx }: S3Request, algorithm: string, parts: UploadedPart[]): Promise<S3Checksum[]> {
  const sums = parts.map(({ size, checksum }) => ({ size, sum: Buffer.from(checksum?.value ?? "", "base64") }));
  const hasher = hasherFor(ctx, algorithm);
  for (const { sum } of sums) hasher.update(sum);
  const composite = `${Buffer.from(await hasher.digest()).toString("base64")}-${parts.length}`;
  const full = combineCrcs(algorithm, sums)?.toString("base64");
  return [...(full ? [full] : []), composite].map((value) => ({ algorithm, value }));
}

function withoutPartCount(value: string): string {
  return value.replace(/-\d+$/, "");
}

/** The checksum to keep, unless the parts have none in common. Throws if the completion gives one that they do not make. */
export async function checksumOfWhole(
  request: S3Request,
  { wanted }: Multipart,
  parts: UploadedPart[],
): Promise<S3Checksum | null> {
  const given = algorithmIn(request);
  const algorithm = given ?? parts[0]?.checksum?.algorithm;
  if (!algorithm || parts.some(({ checksum }) => checksum?.algorithm !== algorithm)) {
    if (!given) return null;
    const message = `A ${given.toUpperCase()} of the whole object can be checked only if every part came with one.`;
    throw new S3Error("InvalidRequest", message);
  }
  const possible = await checksumsOf(request, algorithm, parts);
  const [type, expected] = [typeIn(request) ?? wanted?.type, request.header(CHECKSUM_HEADER + algorithm) ?? ""];
  const checksum = possible.find((each) =>
    given ? withoutPartCount(each.value) === withoutPartCount(expected) : typeOf(each) === (type ?? typeOf(each)),
  );
  if (checksum) return checksum;
  throw new S3Error("BadDigest", `The parts do not make the ${algorithm.toUpperCase()} of the whole object.`);
}
