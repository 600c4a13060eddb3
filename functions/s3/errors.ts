import { type ErrorCode, Refusal } from "../../protocol/errors.ts";
import { toDomainError } from "../http.ts";
import { toXml, type Xml, xmlResponse } from "./xml.ts";

/** S3's errors, each with those of ours that it stands `for`. Any other of ours is an InternalError. */
const S3_ERRORS = {
  AccessDenied: { status: 403, for: ["forbidden", "in_use", "out_of_reach", "bucket_refused"] },
  AuthorizationHeaderMalformed: { status: 400 },
  AuthorizationQueryParametersError: { status: 400 },
  BadDigest: { status: 400 },
  BucketAlreadyOwnedByYou: { status: 409 },
  EntityTooLarge: { status: 400 },
  EntityTooSmall: { status: 400, for: ["part_too_small"] },
  IncompleteBody: { status: 400 },
  InternalError: { status: 500 },
  InvalidAccessKeyId: { status: 403, for: ["unauthorized"] },
  InvalidArgument: { status: 400, for: ["invalid"] },
  InvalidDigest: { status: 400 },
  InvalidObjectState: { status: 403, for: ["no_good_copy"] },
  InvalidPart: { status: 400 },
  InvalidPartNumber: { status: 416 },
  InvalidPartOrder: { status: 400 },
  InvalidRange: { status: 416, for: ["bad_range"] },
  InvalidRequest: { status: 400, for: ["conflict"] },
  InvalidURI: { status: 400 },
  KeyTooLongError: { status: 400 },
  MalformedTrailerError: { status: 400 },
  MalformedXML: { status: 400 },
  MaxMessageLengthExceeded: { status: 400, for: ["too_large"] },
  MetadataTooLarge: { status: 400 },
  MissingContentLength: { status: 411 },
  NoSuchBucket: { status: 404, for: ["no_such_volume"] },
  NoSuchKey: { status: 404, for: ["not_found"] },
  NoSuchUpload: { status: 404, for: ["no_such_upload"] },
  NotImplemented: { status: 501 },
  PreconditionFailed: { status: 412, for: ["precondition_failed"] },
  QuotaExceeded: { status: 507, for: ["volume_full"] },
  RequestTimeTooSkewed: { status: 403 },
  ServiceUnavailable: { status: 503, for: ["bucket_failed", "unavailable"] },
  SignatureDoesNotMatch: { status: 403 },
  SlowDown: { status: 429, for: ["rate_limited"] },
  XAmzContentSHA256Mismatch: { status: 400 },
} satisfies Record<string, { status: number; for?: ErrorCode[] }>;

type S3Code = keyof typeof S3_ERRORS;

const FROM_DOMAIN = new Map<ErrorCode, S3Code>(
  Object.entries(S3_ERRORS).flatMap(([s3Code, error]) =>
    ("for" in error ? error.for : []).map((code) => [code, s3Code as S3Code]),
  ),
);

/** A refusal that only S3 has a word for. As a `WarmstartError` it passes unchanged through a store that reads a body. */
export class S3Error extends Refusal {
  constructor(
    readonly s3Code: S3Code,
    message: string,
    readonly details: Xml = {},
  ) {
    super("invalid", message);
  }
}

export function notImplemented(what: string): S3Error {
  return new S3Error("NotImplemented", `Warmstart does not implement ${what}.`);
}

export function s3ErrorOf(error: unknown): { Code: S3Code; Message: string } & Xml {
  if (error instanceof S3Error) return { Code: error.s3Code, Message: error.message, ...error.details };
  const { code, message, hint } = toDomainError(error);
  return { Code: FROM_DOMAIN.get(code) ?? "InternalError", Message: [message, hint].filter(Boolean).join(" ") };
}

export function s3ErrorResponse(error: unknown): Response {
  const fields = s3ErrorOf(error);
  // The SDKs take a reply for an error by its plain <Error> element, with no namespace.
  return xmlResponse(`<Error>${toXml(fields)}</Error>`, S3_ERRORS[fields.Code].status);
}
