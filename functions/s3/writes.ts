import { z } from "zod";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf } from "../../protocol/errors.ts";
import { MAX_PUT_BYTES, PAGE_FILES } from "../../protocol/limits.ts";
import { formatSize } from "../../protocol/quantities.ts";
import { Text } from "../../protocol/wire/common.ts";
import type { DeleteRequest } from "../../protocol/wire/files.ts";
import { deleteFiles } from "../../server/core/files/changes.ts";
import type { ReadableFile } from "../../server/core/files/reading.ts";
import { type CheckedBody, copyFile, type Destination, putStreamed } from "../../server/core/files/streamed.ts";
import { unquoted } from "../../server/stores/objects.ts";
import { attributesIn, conditionIn } from "./attributes.ts";
import { algorithmAskedIn, objectChecksumElements, objectChecksumHeaders } from "./checksums.ts";
import { notImplemented, S3Error, s3ErrorOf } from "./errors.ts";
import { findObject, isWanted } from "./objects.ts";
import { incomingFrom, payloadOf, summedWith } from "./payload.ts";
import { bucketAndKey, quotedEtag, type S3Request } from "./request.ts";
import { reply, type Xml } from "./xml.ts";
import { readXml } from "./xml-body.ts";

const Deletion = z.object({
  Delete: z.object({
    Quiet: z.string().optional(),
    Object: z
      .array(z.object({ Key: Text.min(1), VersionId: z.literal("null").optional(), ETag: Text.optional() }))
      .min(1)
      .max(PAGE_FILES),
  }),
});

export function destinationIn(request: S3Request): Destination {
  return { volume: request.bucket, path: request.key, ...attributesIn(request) };
}

export async function putObject(request: S3Request): Promise<Response> {
  const incoming = payloadOf(request);
  const etag = await putStreamed(request.ctx, request.caller, destinationIn(request), incoming, conditionIn(request));
  return new Response(null, {
    headers: { etag: quotedEtag(etag), ...objectChecksumHeaders(incoming.sums().checksum) },
  });
}

export async function copySourceOf(request: S3Request): Promise<ReadableFile> {
  const [path = "", version = "versionId=null"] = (request.header("x-amz-copy-source") ?? "").split("?");
  if (version !== "versionId=null") throw notImplemented("versions of objects");
  const { bucket, key } = bucketAndKey(path);
  const source = await findObject(request, bucket, key);
  if (isWanted(request, source.file, "x-amz-copy-source-")) return source;
  throw new S3Error("PreconditionFailed", "A condition on the copy's source does not hold.");
}

export async function copiedBytes(source: ReadableFile, range: ByteRange): Promise<CheckedBody> {
  if (range.length > MAX_PUT_BYTES)
    throw new S3Error(
      "InvalidRequest",
      `One request copies ${formatSize(MAX_PUT_BYTES, Math.floor)} at most. Copy it in parts.`,
    );
  return incomingFrom(await source.open(range), range.length);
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
    copied = summedWith(ctx, algorithm, await copiedBytes(source, { offset: 0, length: size }));
    return copied;
  };
  // A checksum of another algorithm takes the bytes, even where the copy could do without them.
  const etag = await (algorithm === source.checksum?.algorithm
    ? copyFile(ctx, caller, source, destination, conditionIn(request), read)
    : putStreamed(ctx, caller, destination, await read(), conditionIn(request)));
  return reply("CopyObjectResult", {
    ETag: quotedEtag(etag),
    LastModified: new Date(ctx.now()).toISOString(),
    ...objectChecksumElements((copied?.sums() ?? source).checksum),
  });
}

async function deleteKeys({ ctx, caller, bucket }: S3Request, files: DeleteRequest["files"]): Promise<void> {
  await deleteFiles(ctx, caller, bucket, { files });
}

export async function deleteObject(request: S3Request): Promise<Response> {
  const match = request.header("if-match");
  await deleteKeys(request, [{ path: request.key, ifEtag: match && match !== "*" ? unquoted(match) : undefined }]);
  return new Response(null, { status: 204 });
}

export async function deleteObjects(request: S3Request): Promise<Response> {
  const { Object: objects, Quiet } = (await readXml(request, Deletion)).Delete;
  const files = objects.map(({ Key, ETag }) => ({ path: Key, ifEtag: ETag && unquoted(ETag) }));
  const failures = new Map<string, Xml>();
  // All at once if that works, and otherwise one by one, so that each key gets its own answer.
  await deleteKeys(request, files).catch(async (error: unknown) => {
    if (!["not_found", "invalid", "precondition_failed", "bucket_refused"].includes(codeOf(error) ?? "")) throw error;
    for (const file of files)
      await deleteKeys(request, [file]).catch((refusal: unknown) =>
        failures.set(file.path, { Key: file.path, ...s3ErrorOf(refusal) }),
      );
  });
  const deleted = objects.filter(({ Key }) => !failures.has(Key) && Quiet?.trim() !== "true");
  return reply("DeleteResult", { Deleted: deleted.map(({ Key }) => ({ Key })), Error: [...failures.values()] });
}
