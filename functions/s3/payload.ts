import type { z } from "zod";
import { sha256Hex } from "../../protocol/checksums.ts";
import { MAX_PUT_BYTES, MAX_XML_BYTES } from "../../protocol/limits.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Context } from "../../server/core/context.ts";
import type { CheckedBody } from "../../server/core/files/streamed.ts";
import { type ByteStream, exactly, textOf } from "../../server/stores/store.ts";
import { bodyOf } from "../http.ts";
import { unchunk } from "./aws-chunked.ts";
import { algorithmIn, CHECKSUM_HEADER, hasherFor } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import type { S3Request } from "./request.ts";
import { UNSIGNED } from "./signature.ts";
import { fromXml } from "./xml.ts";

interface Options {
  /** False where a checksum header is about the whole object, and not this request. */
  isChecksumOfBody?: boolean;
  mayLackLength?: boolean;
  /** The algorithm of the checksum to keep, in place of the one that came with the body. */
  keep?: string;
}

/** The algorithms to sum a body with, and a check of their digests, which throws if the body is wrong. */
export interface Expected {
  algorithms: (string | undefined)[];
  check(digests: Map<string, Buffer>): void;
}

/** Sums bytes as they pass. The last piece waits for the check, so that a store never gets all of a bad body. */
export function summed(
  ctx: Context,
  bytes: ByteStream,
  length: number,
  keep?: string,
  expected?: Expected,
): CheckedBody {
  const algorithms = new Set(["md5", keep, ...(expected?.algorithms ?? [])]);
  const hashers = new Map([...algorithms].flatMap((name) => (name ? [[name, hasherFor(ctx, name)]] : [])));
  const digests = new Map<string, Buffer>();
  async function* heldBack(): ByteStream {
    let held: Uint8Array | undefined;
    for await (const piece of bytes) {
      if (piece.length === 0) continue;
      for (const hasher of hashers.values()) hasher.update(piece);
      if (held) yield held;
      held = piece;
    }
    for (const [name, hasher] of hashers) digests.set(name, Buffer.from(await hasher.digest()));
    expected?.check(digests);
    if (held) yield held;
  }
  const sums: CheckedBody["sums"] = () => ({
    md5: digests.get("md5")?.toString("hex") ?? "",
    checksum: keep ? { algorithm: keep, value: digests.get(keep)?.toString("base64") ?? "" } : null,
  });
  return { length, bytes: heldBack(), sums };
}

function lengthOf({ c, header }: S3Request, isChunked: boolean, mayLackLength: boolean): number {
  const declared = header(isChunked ? "x-amz-decoded-content-length" : "content-length") ?? "";
  if (!/^\d+$/.test(declared) && mayLackLength) return Number.NaN;
  if (!/^\d+$/.test(declared)) throw new S3Error("MissingContentLength", "The request must say how long its body is.");
  const most = Math.min(MAX_PUT_BYTES, c.env.maxBodyBytes ?? MAX_PUT_BYTES);
  if (Number(declared) <= most) return Number(declared);
  const message = `One request carries ${formatSize(most, Math.floor)} at most here. Upload in smaller parts.`;
  throw new S3Error("EntityTooLarge", message, { MaxSizeAllowed: most });
}

/** A request's body, decoded, and checked against every length, signature and checksum that came with it. */
export function payloadOf(request: S3Request, options: Options = {}): CheckedBody {
  const { c, ctx, header, query, chain } = request;
  const { isChecksumOfBody = true, mayLackLength = false, keep } = options;
  const isPresigned = !header("authorization");
  const mode =
    header("x-amz-content-sha256") ?? (isPresigned ? (query.get("X-Amz-Content-Sha256") ?? UNSIGNED) : sha256Hex(""));
  const isChunked = /^STREAMING-(UNSIGNED-PAYLOAD-TRAILER|AWS4-HMAC-SHA256-PAYLOAD(-TRAILER)?)$/.test(mode);
  const isSha256 = /^[0-9a-f]{64}$/i.test(mode);
  if (!isChunked && !isSha256 && mode !== UNSIGNED)
    throw new S3Error("InvalidArgument", "x-amz-content-sha256 is neither a SHA-256 nor a known kind of payload.");
  const length = lengthOf(request, isChunked, mayLackLength);
  const contentMd5 = header("content-md5");
  if (contentMd5 !== undefined && !/^[\w+/]{22}==$/.test(contentMd5))
    throw new S3Error("InvalidDigest", "Content-MD5 is not an MD5 in base64.");

  const algorithm = isChecksumOfBody ? algorithmIn(request) : undefined;
  const trailers = new Map<string, string>();
  const check: Expected["check"] = (digests) => {
    if (isSha256 && digests.get("sha256")?.toString("hex") !== mode.toLowerCase())
      throw new S3Error("XAmzContentSHA256Mismatch", "The body does not have the SHA-256 that was signed.");
    if (contentMd5 && contentMd5 !== digests.get("md5")?.toString("base64"))
      throw new S3Error("BadDigest", "The body does not have its Content-MD5.");
    if (!algorithm) return;
    const given = header(CHECKSUM_HEADER + algorithm) ?? trailers.get(CHECKSUM_HEADER + algorithm);
    if (given === undefined)
      throw new S3Error("MalformedTrailerError", "The body lacks the trailer that the request names.");
    if (given !== digests.get(algorithm)?.toString("base64"))
      throw new S3Error("BadDigest", `The body does not have the ${algorithm.toUpperCase()} that came with it.`);
  };
  const wrongLength = (): S3Error =>
    new S3Error("IncompleteBody", `The body does not have the ${length} bytes that the request says.`);
  const decoded = isChunked ? unchunk(bodyOf(c), trailers, mode.includes("HMAC") ? chain : undefined) : bodyOf(c);
  const bytes = Number.isNaN(length) ? decoded : exactly(length, decoded, wrongLength);
  return summed(ctx, bytes, length, keep ?? algorithm, {
    algorithms: [algorithm, isSha256 ? "sha256" : undefined],
    check,
  });
}

export async function readXml<T>(request: S3Request, schema: z.ZodType<T>, isChecksumOfBody = true): Promise<T> {
  if (Number(request.header("content-length")) > MAX_XML_BYTES)
    throw new S3Error("MaxMessageLengthExceeded", `A request's XML holds ${formatSize(MAX_XML_BYTES)} at most.`);
  const text = await textOf(payloadOf(request, { isChecksumOfBody, mayLackLength: true }).bytes, MAX_XML_BYTES);
  try {
    return schema.parse(fromXml(text));
  } catch {
    throw new S3Error("MalformedXML", "The XML is not well formed, or not what this operation takes.");
  }
}
