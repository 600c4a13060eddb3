// Signature Version 2, in presigned URLs only. boto3 and aws-cli 1 still make those by default.

import { createHmac } from "node:crypto";
import { MAX_URL_LIFETIME_MS } from "../../protocol/limits.ts";
import { comparePaths } from "../../protocol/paths.ts";
import type { Context } from "../../server/core/context.ts";
import { authenticateAccessKey } from "../../server/core/keys/authentication.ts";
import { S3Error } from "./errors.ts";
import type { Sent, Signed } from "./request.ts";
import { isSameText, wrongSignature } from "./signature.ts";

/** The parameters that this version signs. A URL with any other could be changed unseen, and is refused. */
const SIGNED =
  /^(response-(content-(type|language|disposition|encoding)|cache-control|expires)|uploads|uploadId|partNumber|versionId)$/;
const OWN = /^(AWSAccessKeyId|Signature|Expires|content-type|content-md5|x-amz-meta-.*)$/;

export async function verifyOldSignature(
  ctx: Context,
  { method, rawPath, query, pairs, headers, header }: Sent,
): Promise<Signed> {
  const expires = query.get("Expires") ?? "";
  if (!(ctx.now() <= Number(expires) * 1000)) throw new S3Error("AccessDenied", "Request has expired");
  // Such a URL does not say when it was made, so the cap is on the time that it has left.
  if (Number(expires) * 1000 - ctx.now() > MAX_URL_LIFETIME_MS)
    throw new S3Error("AuthorizationQueryParametersError", "A presigned URL lasts a week at most. Sign it for less.");
  if (pairs.some(([name]) => !SIGNED.test(name) && !OWN.test(name)))
    throw new S3Error("InvalidRequest", "Presign this operation with Signature Version 4.");
  const { caller, secret } = await authenticateAccessKey(ctx, query.get("AWSAccessKeyId") ?? "");
  const inOrder = (all: Iterable<[string, string]>, names: RegExp): [string, string][] =>
    [...new Map(all)].filter(([name]) => names.test(name)).sort(([a], [b]) => comparePaths(a, b));
  const amz = inOrder([...pairs, ...headers], /^x-amz-/).map((pair) => `${pair.join(":")}\n`);
  const resource = inOrder(pairs, SIGNED)
    .map(([name, value]) => (value ? `${name}=${value}` : name))
    .join("&");
  const [md5, type] = ["content-md5", "content-type"].map((name) => header(name) ?? query.get(name) ?? "");
  const text = [method, md5, type, expires, amz.join("") + rawPath + (resource && `?${resource}`)].join("\n");
  if (!isSameText(createHmac("sha1", secret).update(text).digest("base64"), query.get("Signature") ?? ""))
    throw wrongSignature();
  return { caller };
}
