// The checksum of an object that comes in parts: a CRC of all its bytes, or a composite, which sums the parts' sums.

import type { S3Checksum, WantedChecksum } from "../../protocol/s3-checksums.ts";
import { combineCrcs } from "../../protocol/s3-checksums.ts";
import type { Multipart, UploadedPart } from "../../server/core/files/multipart.ts";
import { algorithmAskedIn, algorithmIn, CHECKSUM_HEADER, hasherFor, typeOf } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import type { S3Request } from "./request.ts";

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

/** What the parts' checksums make. The full object's comes first, since only that lets an SDK verify a download. */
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
    throw new S3Error(
      "InvalidRequest",
      `A ${given.toUpperCase()} of the whole object can be checked only if every part came with one.`,
    );
  }
  const possible = await checksumsOf(request, algorithm, parts);
  const [type, expected] = [typeIn(request) ?? wanted?.type, request.header(CHECKSUM_HEADER + algorithm) ?? ""];
  const checksum = possible.find((each) =>
    given ? withoutPartCount(each.value) === withoutPartCount(expected) : typeOf(each) === (type ?? typeOf(each)),
  );
  if (checksum) return checksum;
  throw new S3Error("BadDigest", `The parts do not make the ${algorithm.toUpperCase()} of the whole object.`);
}
