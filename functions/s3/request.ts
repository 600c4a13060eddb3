import { MAX_PATH_BYTES } from "../../protocol/limits.ts";
import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { type Exchange, targetOf, tryDecode } from "../http.ts";
import { S3Error } from "./errors.ts";

/** A request as it was sent and signed. */
export interface RawRequest {
  method: string;
  /** Still percent-encoded. */
  rawPath: string;
  pairs: [string, string][];
  query: Map<string, string>;
  headers: Headers;
  header(name: string): string | undefined;
}

/** Who signed a request, and what else its signature proves. */
export interface Signer {
  caller: Caller;
  /** The region that the request was signed for. */
  region?: string;
  /** When it was signed, by the client's clock. Not for a presigned URL, which serves many requests. */
  sentAt?: number;
  /** Checks each next signature of a chunked body. */
  chain?: SignatureChain;
}

export type SignatureChain = (kind: "PAYLOAD" | "TRAILER", hash: string, given: string) => void;

export interface S3Request extends RawRequest, Signer {
  c: Exchange;
  ctx: Context;
  bucket: string;
  key: string;
}

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

export function decoded(text: string): string {
  const plain = tryDecode(text);
  if (plain === undefined) throw new S3Error("InvalidURI", "The address is not percent-encoded UTF-8, or holds a NUL.");
  return plain;
}

export function rawRequestOf(c: Exchange): RawRequest {
  const [, rawPath = "/", search = ""] = /^([^?]*)\??(.*)$/s.exec(targetOf(c)) ?? [];
  const pairs = search
    .split("&")
    .filter(Boolean)
    .map((pair): [string, string] => {
      const [name = "", ...value] = pair.replaceAll("+", " ").split("=");
      return [decoded(name), decoded(value.join("="))];
    });
  const { method, headers } = c.req.raw;
  return { method, rawPath, pairs, query: new Map(pairs), headers, header: (name) => headers.get(name) ?? undefined };
}

/** Restores the headers that a presigner moved into the query, except for the empty body's checksum that the SDK adds. */
export function withHoistedHeaders(sent: RawRequest): RawRequest {
  const headers = new Headers(sent.headers);
  for (const [name, value] of sent.pairs) {
    const isHeader = /^(x-amz-[\w-]+|content-md5|content-type)$/.test(name) && /^[ -~]*$/.test(value);
    if (isHeader && !headers.has(name) && !(name.includes("checksum") && /^A+=*$/.test(value)))
      headers.set(name, value);
  }
  return { ...sent, headers, header: (name) => headers.get(name) ?? undefined };
}

export function bucketAndKey(rawPath: string): { bucket: string; key: string } {
  const [, bucket = "", key = ""] = /^\/?([^/]*)\/?(.*)$/s.exec(decoded(rawPath)) ?? [];
  if (Buffer.byteLength(key) > MAX_PATH_BYTES)
    throw new S3Error("KeyTooLongError", `A key holds ${MAX_PATH_BYTES} bytes at most.`);
  return { bucket, key };
}

export function wholeNumberIn({ query }: RawRequest, name: string, otherwise: number): number {
  const text = query.get(name) || String(otherwise);
  if (/^\d{1,10}$/.test(text)) return Number(text);
  throw new S3Error("InvalidArgument", `${name} must be a whole number.`);
}

export function quotedEtag(etag: string): string {
  return `"${etag}"`;
}
