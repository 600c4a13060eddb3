import { createHash } from "node:crypto";
import { sha256Hex } from "../../protocol/checksums.ts";
import { MAX_PUT_BYTES } from "../../protocol/limits.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Context } from "../../server/core/context.ts";
import type { CheckedBody } from "../../server/core/files/streamed.ts";
import type { ByteStream } from "../../server/stores/store.ts";
import { unchunk } from "./aws-chunked.ts";
import { algorithmIn, CHECKSUM_HEADER, hasherFor } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import type { S3Request } from "./request.ts";
import { UNSIGNED } from "./signature.ts";

interface Options {
  /** False where a checksum header is about the whole object, and not this request. */
  isChecksumOfBody?: boolean;
  mayLackLength?: boolean;
}

/** Passes a stream on, but keeps its last piece until `check` has passed. So a store never gets all of a bad body. */
async function* heldBack(bytes: ByteStream, each: (piece: Uint8Array) => void, check: () => Promise<void>): ByteStream {
  let held: Uint8Array | undefined;
  for await (const piece of bytes) {
    if (piece.length === 0) continue;
    each(piece);
    if (held) yield held;
    held = piece;
  }
  await check();
  if (held) yield held;
}

/** Bytes that the service has read and checked itself. */
export function incomingFrom(bytes: ByteStream, length: number): CheckedBody {
  const md5 = createHash("md5");
  const sums = { md5: "", checksum: null };
  const finish = async (): Promise<void> => {
    sums.md5 = md5.digest("hex");
  };
  return { length, bytes: heldBack(bytes, (piece) => md5.update(piece), finish), sums: () => sums };
}

/** The same body, with a checksum of that algorithm in the place of any that it came with. */
export function summedWith(ctx: Context, algorithm: string | undefined, body: CheckedBody): CheckedBody {
  if (!algorithm) return body;
  const [hasher, checksum] = [hasherFor(ctx, algorithm), { algorithm, value: "" }];
  const finish = async (): Promise<void> => {
    checksum.value = Buffer.from(await hasher.digest()).toString("base64");
  };
  const bytes = heldBack(body.bytes, (piece) => hasher.update(piece), finish);
  return { length: body.length, bytes, sums: () => ({ ...body.sums(), checksum }) };
}

function lengthOf(request: S3Request, isChunked: boolean, mayLackLength: boolean): number {
  const declared = request.header(isChunked ? "x-amz-decoded-content-length" : "content-length") ?? "";
  if (!/^\d+$/.test(declared) && mayLackLength) return Number.NaN;
  if (!/^\d+$/.test(declared)) throw new S3Error("MissingContentLength", "The request must say how long its body is.");
  const most = Math.min(MAX_PUT_BYTES, request.maxBodyBytes);
  if (Number(declared) <= most) return Number(declared);
  throw new S3Error(
    "EntityTooLarge",
    `One request carries ${formatSize(most, Math.floor)} at most here. Upload in smaller parts.`,
    { MaxSizeAllowed: most },
  );
}

/** A request's body, decoded, and checked against every length, signature and checksum that came with it. */
export function payloadOf(
  request: S3Request,
  { isChecksumOfBody = true, mayLackLength = false }: Options = {},
): CheckedBody {
  const { ctx, header, query } = request;
  const isPresigned = !header("authorization");
  const mode =
    header("x-amz-content-sha256") ?? (isPresigned ? (query.get("X-Amz-Content-Sha256") ?? UNSIGNED) : sha256Hex(""));
  const isChunked = /^STREAMING-(UNSIGNED-PAYLOAD-TRAILER|AWS4-HMAC-SHA256-PAYLOAD(-TRAILER)?)$/.test(mode);
  const sha256 = /^[0-9a-f]{64}$/i.test(mode) ? createHash("sha256") : undefined;
  if (!isChunked && !sha256 && mode !== UNSIGNED)
    throw new S3Error("InvalidArgument", "x-amz-content-sha256 is neither a SHA-256 nor a known kind of payload.");
  const length = lengthOf(request, isChunked, mayLackLength);
  const contentMd5 = header("content-md5");
  if (contentMd5 !== undefined && !/^[\w+/]{22}==$/.test(contentMd5))
    throw new S3Error("InvalidDigest", "Content-MD5 is not an MD5 in base64.");

  const algorithm = isChecksumOfBody ? algorithmIn(request) : undefined;
  const [md5, checksum] = [createHash("md5"), algorithm ? hasherFor(ctx, algorithm) : undefined];
  const trailers = new Map<string, string>();
  const sums: ReturnType<CheckedBody["sums"]> = { md5: "", checksum: null };
  let seen = 0;
  const wrongLength = (): S3Error =>
    new S3Error("IncompleteBody", `The body does not have the ${length} bytes that the request says.`);
  const take = (piece: Uint8Array): void => {
    seen += piece.length;
    if (seen > length) throw wrongLength();
    for (const hash of [md5, sha256, checksum]) hash?.update(piece);
  };
  const check = async (): Promise<void> => {
    if (seen < length) throw wrongLength();
    if (sha256 && sha256.digest("hex") !== mode.toLowerCase())
      throw new S3Error("XAmzContentSHA256Mismatch", "The body does not have the SHA-256 that was signed.");
    const digest = md5.digest();
    if (contentMd5 && contentMd5 !== digest.toString("base64"))
      throw new S3Error("BadDigest", "The body does not have its Content-MD5.");
    sums.md5 = digest.toString("hex");
    if (!algorithm || !checksum) return;
    const value = Buffer.from(await checksum.digest()).toString("base64");
    const given = header(CHECKSUM_HEADER + algorithm) ?? trailers.get(CHECKSUM_HEADER + algorithm);
    if (given === undefined)
      throw new S3Error("MalformedTrailerError", "The body lacks the trailer that the request names.");
    if (given !== value)
      throw new S3Error("BadDigest", `The body does not have the ${algorithm.toUpperCase()} that came with it.`);
    sums.checksum = { algorithm, value };
  };
  const bytes = isChunked
    ? unchunk(request.body(), trailers, mode.includes("HMAC") ? request.chain : undefined)
    : request.body();
  return { length, bytes: heldBack(bytes, take, check), sums: () => sums };
}
