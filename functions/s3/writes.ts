import { z } from "zod";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf } from "../../protocol/errors.ts";
import { MAX_METADATA_BYTES, MAX_OBJECT_HEADER_BYTES, MAX_PUT_BYTES } from "../../protocol/limits.ts";
import { formatSize, sum } from "../../protocol/quantities.ts";
import { filesOf, Text } from "../../protocol/wire/common.ts";
import type { Condition } from "../../protocol/wire/files.ts";
import { deleteFiles } from "../../server/core/files/changes.ts";
import { contentTypeOf } from "../../server/core/files/lookup.ts";
import type { ReadableFile } from "../../server/core/files/reading.ts";
import { type CheckedBody, copyFile, type Destination, putStreamed } from "../../server/core/files/streamed.ts";
import { headersFor, KEPT_HEADER, KEPT_HEADERS, unquoted } from "../../server/stores/objects.ts";
import { algorithmAskedIn, checksumElements, checksumHeaders } from "./checksums.ts";
import { notImplemented, S3Error, s3ErrorOf } from "./errors.ts";
import { payloadOf, readXml, summed } from "./payload.ts";
import { findObject, needsObject } from "./reads.ts";
import { bucketAndKey, HEADER_NAME, quotedEtag, type S3Request } from "./request.ts";
import { reply, type Xml } from "./xml.ts";

const META = "x-amz-meta-";
/** Headers that ask for what Warmstart does not do. They are refused, since a client would take silence for consent. */
const UNSUPPORTED =
  /^x-amz-(server-side-encryption|copy-source-server-side|object-lock|grant-|website-redirect|write-offset|tagging$)/;

function userMetadataIn({ headers, pairs }: S3Request): [string, string][] {
  const own = [...pairs, ...headers]
    .filter(([name]) => name.toLowerCase().startsWith(META))
    .map(([name, value]): [string, string] => [name.slice(META.length).toLowerCase(), value]);
  if (own.some(([name, value]) => !HEADER_NAME.test(name) || /[^\t -~\x80-\xff]/.test(value)))
    throw new S3Error("InvalidArgument", "User metadata must be fit for a header.");
  if (own.flat().join("").length > MAX_METADATA_BYTES)
    throw new S3Error("MetadataTooLarge", `User metadata holds ${MAX_METADATA_BYTES} bytes at most.`);
  return own;
}

/** Where a request puts its object, and the type and metadata that it gives it. */
export function destinationIn(request: S3Request): Destination {
  const { headers, header, bucket, key } = request;
  for (const [name, value] of headers) {
    const isAcl = name === "x-amz-acl" && !/^(private|bucket-owner-)/.test(value);
    if (value !== "" && (isAcl || UNSUPPORTED.test(name))) throw notImplemented(`the header ${name}`);
  }
  const metadata = Object.fromEntries(userMetadataIn(request));
  for (const name of KEPT_HEADERS) {
    // `aws-chunked` is the request's encoding, and not the object's.
    const value = (header(name) ?? "").replace(/(^|,)\s*aws-chunked\s*(?=,|$)/, "").replace(/^[,\s]+/, "");
    if (value) metadata[KEPT_HEADER + name] = value;
  }
  const destination = {
    volume: bucket,
    path: key,
    contentType: header("content-type") || contentTypeOf(key),
    metadata,
  };
  const bytes = sum(Object.entries(headersFor(destination)), (pair) => `${pair.join(": ")}\r\n`.length);
  if (bytes <= MAX_OBJECT_HEADER_BYTES) return destination;
  const message = `An object's type, metadata and other headers hold ${MAX_OBJECT_HEADER_BYTES} bytes at most.`;
  throw new S3Error("MetadataTooLarge", message);
}

export function conditionIn({ header }: S3Request): Condition {
  const [match, noneMatch] = [header("if-match"), header("if-none-match")];
  if ((noneMatch ?? "*") !== "*" || match === "*") throw notImplemented("this condition on a write");
  return { ifAbsent: noneMatch === "*", ifEtag: match && unquoted(match) };
}

const Deletion = z.object({
  Delete: z.object({
    Quiet: z.string().optional(),
    Object: filesOf(z.object({ Key: Text.min(1), VersionId: z.literal("null").optional(), ETag: Text.optional() })),
  }),
});

export async function putObject(request: S3Request): Promise<Response> {
  const incoming = payloadOf(request);
  const etag = await putStreamed(request.ctx, request.caller, destinationIn(request), incoming, conditionIn(request));
  const headers = { etag: quotedEtag(etag), ...checksumHeaders("object", incoming.sums().checksum) };
  return new Response(null, { headers });
}

export async function copySourceOf(request: S3Request): Promise<ReadableFile> {
  const [path = "", version = "versionId=null"] = (request.header("x-amz-copy-source") ?? "").split("?");
  if (version !== "versionId=null") throw notImplemented("versions of objects");
  const { bucket, key } = bucketAndKey(path);
  const source = await findObject(request, bucket, key);
  if (needsObject(request, source.file, "x-amz-copy-source-")) return source;
  throw new S3Error("PreconditionFailed", "A condition on the copy's source does not hold.");
}

export async function copiedBytes(
  { ctx }: S3Request,
  source: ReadableFile,
  range: ByteRange,
  algorithm?: string,
): Promise<CheckedBody> {
  if (range.length <= MAX_PUT_BYTES) return summed(ctx, await source.open(range), range.length, algorithm);
  const most = formatSize(MAX_PUT_BYTES, Math.floor);
  throw new S3Error("InvalidRequest", `One request copies ${most} at most. Copy it in parts.`);
}

export async function copyObject(request: S3Request): Promise<Response> {
  const { ctx, caller } = request;
  const source = await copySourceOf(request);
  const { contentType, metadata, size } = source.file;
  const isReplaced = request.header("x-amz-metadata-directive")?.toUpperCase() === "REPLACE";
  const destination = { ...destinationIn(request), ...(!isReplaced && { contentType, metadata }) };
  const algorithm = algorithmAskedIn(request) ?? source.checksum?.algorithm;
  let copied: CheckedBody | undefined;
  const read = async (): Promise<CheckedBody> => {
    copied = await copiedBytes(request, source, { offset: 0, length: size }, algorithm);
    return copied;
  };
  // A checksum of another algorithm takes the bytes, even where the copy could do without them.
  const etag = await (algorithm === source.checksum?.algorithm
    ? copyFile(ctx, caller, source, destination, conditionIn(request), read)
    : putStreamed(ctx, caller, destination, await read(), conditionIn(request)));
  return reply("CopyObjectResult", {
    ETag: quotedEtag(etag),
    LastModified: new Date(ctx.now()).toISOString(),
    ...checksumElements("object", (copied?.sums() ?? source).checksum),
  });
}

export async function deleteObject({ ctx, caller, bucket, key, header }: S3Request): Promise<Response> {
  const match = header("if-match");
  const ifEtag = match && match !== "*" ? unquoted(match) : undefined;
  await deleteFiles(ctx, caller, bucket, { files: [{ path: key, ifEtag }] });
  return new Response(null, { status: 204 });
}

export async function deleteObjects(request: S3Request): Promise<Response> {
  const { ctx, caller, bucket } = request;
  const { Object: objects, Quiet } = (await readXml(request, Deletion)).Delete;
  const files = objects.map(({ Key, ETag }) => ({ path: Key, ifEtag: ETag && unquoted(ETag) }));
  const failures = new Map<string, Xml>();
  // All at once if that works, and otherwise one by one, so that each key gets its own answer.
  await deleteFiles(ctx, caller, bucket, { files }).catch(async (error: unknown) => {
    if (!["not_found", "invalid", "precondition_failed", "bucket_refused"].includes(codeOf(error) ?? "")) throw error;
    for (const file of files)
      await deleteFiles(ctx, caller, bucket, { files: [file] }).catch((refusal: unknown) =>
        failures.set(file.path, { Key: file.path, ...s3ErrorOf(refusal) }),
      );
  });
  const deleted = objects.filter(({ Key }) => !failures.has(Key) && Quiet?.trim() !== "true");
  return reply("DeleteResult", { Deleted: deleted.map(({ Key }) => ({ Key })), Error: [...failures.values()] });
}
