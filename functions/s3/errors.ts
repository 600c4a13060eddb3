import type { ErrorCode } from "../../protocol/errors.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { toDomainError } from "../http.ts";
import type { Xml } from "./xml.ts";
import { toXml, xmlResponse } from "./xml.ts";

const STATUSES = {
  AccessDenied: 403,
  AuthorizationHeaderMalformed: 400,
  AuthorizationQueryParametersError: 400,
  BadDigest: 400,
  BucketAlreadyOwnedByYou: 409,
  EntityTooLarge: 400,
  EntityTooSmall: 400,
  IncompleteBody: 400,
  InternalError: 500,
  InvalidAccessKeyId: 403,
  InvalidArgument: 400,
  InvalidDigest: 400,
  InvalidObjectState: 403,
  InvalidPart: 400,
  InvalidPartNumber: 416,
  InvalidPartOrder: 400,
  InvalidRange: 416,
  InvalidRequest: 400,
  InvalidURI: 400,
  KeyTooLongError: 400,
  MalformedTrailerError: 400,
  MalformedXML: 400,
  MaxMessageLengthExceeded: 400,
  MetadataTooLarge: 400,
  MissingContentLength: 411,
  NoSuchBucket: 404,
  NoSuchKey: 404,
  NoSuchUpload: 404,
  NotImplemented: 501,
  PreconditionFailed: 412,
  QuotaExceeded: 507,
  RequestTimeTooSkewed: 403,
  ServiceUnavailable: 503,
  SignatureDoesNotMatch: 403,
  SlowDown: 429,
  XAmzContentSHA256Mismatch: 400,
};

type S3Code = keyof typeof STATUSES;

const FROM_DOMAIN: Partial<Record<ErrorCode, S3Code>> = {
  invalid: "InvalidArgument",
  unauthorized: "InvalidAccessKeyId",
  forbidden: "AccessDenied",
  not_found: "NoSuchKey",
  no_such_volume: "NoSuchBucket",
  no_such_upload: "NoSuchUpload",
  part_too_small: "EntityTooSmall",
  conflict: "InvalidRequest",
  in_use: "AccessDenied",
  out_of_reach: "AccessDenied",
  bucket_refused: "AccessDenied",
  no_good_copy: "InvalidObjectState",
  precondition_failed: "PreconditionFailed",
  too_large: "MaxMessageLengthExceeded",
  bad_range: "InvalidRange",
  rate_limited: "SlowDown",
  volume_full: "QuotaExceeded",
  bucket_failed: "ServiceUnavailable",
  unavailable: "ServiceUnavailable",
};

/** A refusal that only S3 has a word for. As a `WarmstartError` it passes unchanged through a store that reads a body. */
export class S3Error extends WarmstartError {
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
  return { Code: FROM_DOMAIN[code] ?? "InternalError", Message: [message, hint].filter(Boolean).join(" ") };
}

export function s3ErrorResponse(error: unknown): Response {
  const fields = s3ErrorOf(error);
  // The SDKs take a reply for an error by its plain <Error> element, with no namespace.
  return xmlResponse(`<Error>${toXml(fields)}</Error>`, STATUSES[fields.Code]);
}
