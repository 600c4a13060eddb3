import { forgetRead } from "../../server/core/files/ranged-reads.ts";
import { admit } from "../../server/core/keys/authentication.ts";
import { orStandby, patiently } from "../../server/core/outage.ts";
import { answerError, type Exchange, readerOf } from "../http.ts";
import { createBucket, getBucketLocation, headBucket, listBuckets, listObjects } from "./buckets.ts";
import { notImplemented, S3Error, s3ErrorResponse } from "./errors.ts";
import * as multipart from "./multipart.ts";
import { getObject, getObjectTagging, MODELS_BUCKET } from "./reads.ts";
import { bucketAndKey, rawRequestOf, type S3Request, withHoistedHeaders } from "./request.ts";
import { verifySignature } from "./signature.ts";
import { copyObject, deleteObject, deleteObjects, putObject } from "./writes.ts";

type Operation = (request: S3Request) => Promise<Response>;

/** Whoever replaces a file expects to read the new one next, however much of the old one it had read. */
function replacing(write: Operation): Operation {
  return async (request) => {
    const { c, ctx, caller, bucket, key } = request;
    await forgetRead(ctx.db, { ...readerOf(c, caller), path: `${bucket}/${key}` });
    return write(request);
  };
}

/** By method, by what the path names, and by the parameter or header that picks the operation. */
export const S3_OPERATIONS: Record<string, Operation> = {
  "GET service": listBuckets,
  "HEAD bucket": headBucket,
  "PUT bucket": createBucket,
  "GET bucket": listObjects,
  "GET bucket location": getBucketLocation,
  "GET bucket uploads": multipart.listMultipartUploads,
  "POST bucket delete": deleteObjects,
  "GET object": getObject,
  "HEAD object": getObject,
  "GET object tagging": getObjectTagging,
  "PUT object": replacing(putObject),
  "PUT object copy": replacing(copyObject),
  "DELETE object": deleteObject,
  "POST object uploads": multipart.createMultipartUpload,
  "PUT object uploadId": multipart.uploadPart,
  "PUT object uploadId copy": multipart.uploadPartCopy,
  "GET object uploadId": multipart.listParts,
  "POST object uploadId": replacing(multipart.completeMultipartUpload),
  "DELETE object uploadId": multipart.abortMultipartUpload,
};

/** Parameters that do not pick an operation. Any other does, so an unknown one is never taken for a plain PUT or DELETE. */
const ARGUMENTS =
  /^(x-amz-.*|x-id|response-.*|AWSAccessKeyId|Signature|Expires|content-(type|md5)|partNumber|prefix|delimiter|(key-|upload-id-|part-number-)?marker|max-\w+|encoding-type|list-type|continuation-token|start-after|fetch-owner|bucket-region)$/i;

function operationFor({ method, bucket, key, pairs, header }: S3Request): Operation {
  const picking = pairs
    .filter(([name, value]) => !ARGUMENTS.test(name) && !(name === "versionId" && value === "null"))
    .map(([name]) => name);
  const subject = key ? "object" : bucket ? "bucket" : "service";
  if (method === "PUT" && header("x-amz-copy-source")) picking.push("copy");
  const name = [method, subject, ...picking].join(" ");
  const operation = S3_OPERATIONS[name];
  if (!operation) throw notImplemented(`the operation "${name}"`);
  if (bucket === MODELS_BUCKET && operation !== createBucket && !["GET", "HEAD"].includes(method)) {
    const message = `The bucket "${MODELS_BUCKET}" is read-only. Models are made with \`warmstart publish\`.`;
    throw new S3Error("AccessDenied", message);
  }
  return operation;
}

/**
 * A proxy that compresses a reply, as Cloudflare does, takes away its length and weakens its ETag. Clients read an
 * object's own Cache-Control back as data, so that is added to only where there is a body that may be compressed.
 */
function forbidTransforming({ req }: Exchange, { headers }: Response): void {
  const own = headers.get("cache-control");
  const mayBeCompressed = req.method === "GET" && (req.header("accept-encoding") ?? "identity") !== "identity";
  if (own === null || (mayBeCompressed && !/\bno-transform\b/i.test(own)))
    headers.append("cache-control", "no-transform");
}

async function operate(c: Exchange): Promise<Response> {
  const { ctx } = c.env;
  const sent = rawRequestOf(c);
  const signed = await verifySignature(ctx, sent);
  admit(ctx, signed.caller);
  const request = { ...withHoistedHeaders(sent), ...signed, ...bucketAndKey(sent.rawPath), c, ctx };
  if (request.bucket !== MODELS_BUCKET) return operationFor(request)({ ...request, ctx: patiently(ctx) });
  const answer = (): Promise<Response> => operationFor(request)(request);
  // A read that loses the database half way begins again, from the standby.
  return orStandby(ctx, answer, answer);
}

/** The S3 API, in path style. Every request with an AWS signature comes here. */
export async function answerS3(c: Exchange): Promise<Response> {
  const response = await operate(c).catch((error: unknown) => answerError(error, c, s3ErrorResponse));
  forbidTransforming(c, response);
  return response;
}
