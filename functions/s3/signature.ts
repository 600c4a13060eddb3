// Signature Version 4, in a header or in a presigned URL.

import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import { sha256Hex } from "../../protocol/checksums.ts";
import { MAX_URL_LIFETIME_MS } from "../../protocol/limits.ts";
import { comparePaths } from "../../protocol/paths.ts";
import type { Context } from "../../server/core/context.ts";
import { authenticateAccessKey } from "../../server/core/keys/authentication.ts";
import { escapeComponent, escapeKey } from "../../server/stores/s3-signer.ts";
import type { Exchange } from "../http.ts";
import { S3Error } from "./errors.ts";
import type { Sent, SignatureChain, Signed } from "./request.ts";
import { decoded } from "./request.ts";

const ALGORITHM = "AWS4-HMAC-SHA256";
const MOST_SKEW_MS = 15 * 60_000;
export const UNSIGNED = "UNSIGNED-PAYLOAD";
const EMPTY_SHA256 = sha256Hex("");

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
  return (
    /^AWS/.test(c.req.header("authorization") ?? "") ||
    /[?&](X-Amz-(Signature|Algorithm)|AWSAccessKeyId)=/.test(c.req.url)
  );
}

function claimIn({ header, query }: Sent): Claim {
  if (query.has("X-Amz-Signature") || query.has("X-Amz-Algorithm")) {
    const [algorithm, credential, signedHeaders, signature, time, expires] = [
      "Algorithm",
      "Credential",
      "SignedHeaders",
      "Signature",
      "Date",
      "Expires",
    ].map((name) => query.get(`X-Amz-${name}`));
    const isLifetime = /^\d+$/.test(expires ?? "") && Number(expires) * 1000 <= MAX_URL_LIFETIME_MS;
    if (algorithm === ALGORITHM && credential && signedHeaders && signature && time && isLifetime)
      return { credential, signedHeaders, signature, time, expires };
    throw new S3Error(
      "AuthorizationQueryParametersError",
      "A presigned URL needs all of its X-Amz- parameters, and lasts a week at most.",
    );
  }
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
    const details = {
      RequestTime: time,
      ServerTime: new Date(now).toISOString(),
      MaxAllowedSkewMilliseconds: MOST_SKEW_MS,
    };
    throw new S3Error(
      "RequestTimeTooSkewed",
      "The request's time is too far from the service's. Set the clock.",
      details,
    );
  }
  return signedAt;
}

/** What may have been signed. Clients differ in how they escape a path, and proxies rewrite Accept-Encoding. */
function* canonicalRequests(sent: Sent, { signedHeaders, expires }: Claim): Generator<string> {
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
    const lines = signedHeaders
      .split(";")
      .map(
        (name) =>
          `${name}:${((name === "accept-encoding" ? encoding : sent.header(name)) ?? "").replace(/[ \t]+/g, " ")}\n`,
      );
    for (const path of new Set([sent.rawPath, escapeKey(decoded(sent.rawPath))])) {
      yield [sent.method, path, query, lines.join(""), signedHeaders, payload].join("\n");
    }
  }
}

export function isSameText(a: string, b: string): boolean {
  return timingSafeEqual(createHash("sha256").update(a).digest(), createHash("sha256").update(b).digest());
}

export function wrongSignature(): S3Error {
  return new S3Error("SignatureDoesNotMatch", "The signature is not the one that this key gives for this request.");
}

export async function verifySignature(ctx: Context, sent: Sent): Promise<Signed> {
  const claim = claimIn(sent);
  const [accessKeyId = "", ...scope] = claim.credential.split("/");
  const [day, region, service, terminator] = scope;
  const signedNames = claim.signedHeaders.split(";");
  const signedAt = checkTime(claim, ctx.now());
  if (
    day !== claim.time.slice(0, 8) ||
    service !== "s3" ||
    terminator !== "aws4_request" ||
    !/^[\w;!#$%&'*+.^`|~-]+$/.test(claim.signedHeaders) ||
    signedNames.includes("")
  ) {
    throw new S3Error("AuthorizationHeaderMalformed", "The credential's scope must be DAY/REGION/s3/aws4_request.");
  }
  // Or the holder of a presigned URL could add a header that makes it another operation.
  const unsigned = ["host", ...sent.headers.keys()].find(
    (name) => /^(host$|x-amz-(?!content-sha256$))/.test(name) && !signedNames.includes(name),
  );
  if (unsigned) throw new S3Error("AccessDenied", `The header ${unsigned} is not signed.`);

  const { caller, secret } = await authenticateAccessKey(ctx, accessKeyId);
  const key = scope.reduce(
    (last, part) => createHmac("sha256", last).update(part).digest(),
    Buffer.from(`AWS4${secret}`),
  );
  const sign = (kind: string, ...lines: string[]): string =>
    createHmac("sha256", key)
      .update([kind, claim.time, scope.join("/"), ...lines].join("\n"))
      .digest("hex");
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
