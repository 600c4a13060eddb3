// Checks a request's signature: Version 4 in a header or a presigned URL, or Version 2 in a presigned URL.

import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import { sha256Hex } from "../../protocol/checksums.ts";
import { MAX_URL_LIFETIME_MS } from "../../protocol/limits.ts";
import { comparePaths } from "../../protocol/paths.ts";
import type { Context } from "../../server/core/context.ts";
import { authenticateAccessKey } from "../../server/core/keys/authentication.ts";
import { escapeComponent, escapeKey } from "../../server/stores/s3-location.ts";
import type { Exchange } from "../http.ts";
import { S3Error } from "./errors.ts";
import { decoded, HEADER_NAME, type RawRequest, type SignatureChain, type Signer } from "./request.ts";

const ALGORITHM = "AWS4-HMAC-SHA256";
const MOST_SKEW_MS = 15 * 60_000;
export const UNSIGNED = "UNSIGNED-PAYLOAD";
const EMPTY_SHA256 = sha256Hex("");
const SIGNATURE_IN_URL = /[?&](X-Amz-(Signature|Algorithm)|AWSAccessKeyId)=/;

/** The parts of a signature, from wherever they were. */
interface Claim {
  credential: string;
  signedHeaders: string;
  signature: string;
  time: string;
  /** In a presigned URL. */
  expires?: string;
}

export function isSigned(c: Exchange): boolean {
  return /^AWS/.test(c.req.header("authorization") ?? "") || isSignedUrl(c.req.url);
}

export function isSignedUrl(url: string): boolean {
  return SIGNATURE_IN_URL.test(url);
}

export function verifySignature(ctx: Context, sent: RawRequest): Promise<Signer> {
  if (sent.query.has("AWSAccessKeyId")) return verifyVersion2(ctx, sent);
  const isInUrl = sent.query.has("X-Amz-Signature") || sent.query.has("X-Amz-Algorithm");
  return verifyVersion4(ctx, sent, isInUrl ? claimInUrl(sent) : claimInHeader(sent));
}

function claimInUrl({ query }: RawRequest): Claim {
  const part = (name: string): string => query.get(`X-Amz-${name}`) ?? "";
  const [credential, signedHeaders, signature] = ["Credential", "SignedHeaders", "Signature"].map(part);
  const [time, expires] = [part("Date"), part("Expires")];
  const isLifetime = /^\d+$/.test(expires) && Number(expires) * 1000 <= MAX_URL_LIFETIME_MS;
  if (part("Algorithm") === ALGORITHM && credential && signedHeaders && signature && time && isLifetime)
    return { credential, signedHeaders, signature, time, expires };
  const message = "A presigned URL needs all of its X-Amz- parameters, and lasts a week at most.";
  throw new S3Error("AuthorizationQueryParametersError", message);
}

function claimInHeader({ header }: RawRequest): Claim {
  const authorization = header("authorization") ?? "";
  if (!authorization.startsWith(`${ALGORITHM} `))
    throw new S3Error("InvalidRequest", `This way of signing is not supported. Use ${ALGORITHM}.`);
  const [credential, signedHeaders, signature] = ["Credential", "SignedHeaders", "Signature"].map(
    (name) => new RegExp(`${name}=([^,\\s]+)`).exec(authorization)?.[1],
  );
  if (!credential || !signedHeaders || !signature)
    throw new S3Error("AuthorizationHeaderMalformed", "The Authorization header lacks a part.");
  const time = header("x-amz-date") ?? new Date(header("date") ?? "").toJSON()?.replace(/[-:]|\.\d+/g, "") ?? "";
  return { credential, signedHeaders, signature, time };
}

/** Gives the time at which it was signed. */
function checkTime({ time, expires }: Claim, now: number): number {
  const signedAt = Date.parse(time.replace(/^(\d{4})(\d\d)(\d\dT\d\d)(\d\d)(\d\dZ)$/, "$1-$2-$3:$4:$5"));
  if (!/^\d{8}T\d{6}Z$/.test(time) || Number.isNaN(signedAt))
    throw new S3Error("AccessDenied", "The request needs a valid x-amz-date.");
  if (expires !== undefined && now > signedAt + Number(expires) * 1000)
    throw new S3Error("AccessDenied", "Request has expired");
  if (signedAt - now > MOST_SKEW_MS || (expires === undefined && now - signedAt > MOST_SKEW_MS)) {
    throw new S3Error("RequestTimeTooSkewed", "The request's time is too far from the service's. Set the clock.", {
      RequestTime: time,
      ServerTime: new Date(now).toISOString(),
      MaxAllowedSkewMilliseconds: MOST_SKEW_MS,
    });
  }
  return signedAt;
}

/** Each text that may have been signed. Clients differ in how they escape a path, and proxies rewrite Accept-Encoding. */
function* canonicalRequests(sent: RawRequest, { signedHeaders, expires }: Claim): Generator<string> {
  const query = sent.pairs
    .filter(([name]) => name !== "X-Amz-Signature")
    .map((pair) => pair.map(escapeComponent))
    .sort(([a = "", x = ""], [b = "", y = ""]) => comparePaths(a, b) || comparePaths(x, y))
    .map((pair) => pair.join("="))
    .join("&");
  const payload =
    sent.header("x-amz-content-sha256") ??
    (expires === undefined ? EMPTY_SHA256 : (sent.query.get("X-Amz-Content-Sha256") ?? UNSIGNED));
  for (const encoding of new Set([sent.header("accept-encoding"), "identity", "gzip"])) {
    const sentAs = (name: string): string => (name === "accept-encoding" ? encoding : sent.header(name)) ?? "";
    const lines = signedHeaders.split(";").map((name) => `${name}:${sentAs(name).replace(/[ \t]+/g, " ")}\n`);
    for (const path of new Set([sent.rawPath, escapeKey(decoded(sent.rawPath))]))
      yield [sent.method, path, query, lines.join(""), signedHeaders, payload].join("\n");
  }
}

const hmac = (key: Buffer, text: string): Buffer => createHmac("sha256", key).update(text).digest();

function isSameText(a: string, b: string): boolean {
  return timingSafeEqual(createHash("sha256").update(a).digest(), createHash("sha256").update(b).digest());
}

function wrongSignature(): S3Error {
  return new S3Error("SignatureDoesNotMatch", "The signature is not the one that this key gives for this request.");
}

async function verifyVersion4(ctx: Context, sent: RawRequest, claim: Claim): Promise<Signer> {
  const [accessKeyId = "", ...scope] = claim.credential.split("/");
  const [day, region, service, terminator] = scope;
  const signedNames = claim.signedHeaders.split(";");
  const signedAt = checkTime(claim, ctx.now());
  const isScope = day === claim.time.slice(0, 8) && service === "s3" && terminator === "aws4_request";
  if (!isScope || !signedNames.every((name) => HEADER_NAME.test(name)))
    throw new S3Error("AuthorizationHeaderMalformed", "The credential's scope must be DAY/REGION/s3/aws4_request.");
  // Unsigned x-amz- headers are refused, or the holder of a presigned URL could make it another operation.
  const unsigned = ["host", ...sent.headers.keys()].find(
    (name) => /^(host$|x-amz-(?!content-sha256$))/.test(name) && !signedNames.includes(name),
  );
  if (unsigned) throw new S3Error("AccessDenied", `The header ${unsigned} is not signed.`);

  const { caller, secret } = await authenticateAccessKey(ctx, accessKeyId);
  const key = scope.reduce(hmac, Buffer.from(`AWS4${secret}`));
  const sign = (kind: string, ...lines: string[]): string =>
    hmac(key, [kind, claim.time, scope.join("/"), ...lines].join("\n")).toString("hex");
  // Headers arrive as one character for each byte.
  const isRight = (canonical: string): boolean =>
    isSameText(sign(ALGORITHM, createHash("sha256").update(canonical, "latin1").digest("hex")), claim.signature);
  if (![...canonicalRequests(sent, claim)].some(isRight)) throw wrongSignature();

  let previous = claim.signature;
  const chain: SignatureChain = (kind, hash, given) => {
    previous = sign(`${ALGORITHM}-${kind}`, previous, ...(kind === "PAYLOAD" ? [EMPTY_SHA256] : []), hash);
    if (!isSameText(previous, given)) throw wrongSignature();
  };
  return { caller, region, chain, sentAt: claim.expires === undefined ? signedAt : undefined };
}

/** The parameters that Version 2 signs. A URL with any other could be changed unseen, and is refused. */
const SIGNED_IN_V2 =
  /^(response-(content-(type|language|disposition|encoding)|cache-control|expires)|uploads|uploadId|partNumber|versionId)$/;
const OF_V2_ITSELF = /^(AWSAccessKeyId|Signature|Expires|content-type|content-md5|x-amz-meta-.*)$/;

/** boto3 and aws-cli 1 still presign with this version by default. */
async function verifyVersion2(ctx: Context, sent: RawRequest): Promise<Signer> {
  const { method, rawPath, query, pairs, headers, header } = sent;
  const expires = query.get("Expires") ?? "";
  if (!(ctx.now() <= Number(expires) * 1000)) throw new S3Error("AccessDenied", "Request has expired");
  // Such a URL does not say when it was made, so the cap is on the time that it has left.
  if (Number(expires) * 1000 - ctx.now() > MAX_URL_LIFETIME_MS)
    throw new S3Error("AuthorizationQueryParametersError", "A presigned URL lasts a week at most. Sign it for less.");
  if (pairs.some(([name]) => !SIGNED_IN_V2.test(name) && !OF_V2_ITSELF.test(name)))
    throw new S3Error("InvalidRequest", "Presign this operation with Signature Version 4.");
  const { caller, secret } = await authenticateAccessKey(ctx, query.get("AWSAccessKeyId") ?? "");
  const inOrder = (all: Iterable<[string, string]>, names: RegExp): [string, string][] =>
    [...new Map(all)].filter(([name]) => names.test(name)).sort(([a], [b]) => comparePaths(a, b));
  const amz = inOrder([...pairs, ...headers], /^x-amz-/).map((pair) => `${pair.join(":")}\n`);
  const resource = inOrder(pairs, SIGNED_IN_V2)
    .map(([name, value]) => (value ? `${name}=${value}` : name))
    .join("&");
  const [md5, type] = ["content-md5", "content-type"].map((name) => header(name) ?? query.get(name) ?? "");
  const text = [method, md5, type, expires, amz.join("") + rawPath + (resource && `?${resource}`)].join("\n");
  if (!isSameText(createHmac("sha1", secret).update(text).digest("base64"), query.get("Signature") ?? ""))
    throw wrongSignature();
  return { caller };
}
