import { z } from "zod";
import { MAX_PARTS } from "../../protocol/checksums.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { sum } from "../../protocol/quantities.ts";
import { folderIn } from "../../server/core/files/listing.ts";
import type { Multipart, UploadedPart } from "../../server/core/files/multipart.ts";
import * as uploads from "../../server/core/files/multipart.ts";
import { unquoted } from "../../server/stores/objects.ts";
import { escapeKey } from "../../server/stores/s3-location.ts";
import { parseRange } from "../byte-ranges.ts";
import { encoderIn, pageSizeIn } from "./buckets.ts";
import { CHECKSUM_HEADER, checksumElements, checksumHeaders, checksumOfWhole, wantedIn } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import { payloadOf, readXml } from "./payload.ts";
import { MODELS_BUCKET } from "./reads.ts";
import { quotedEtag, type S3Request, wholeNumberIn } from "./request.ts";
import { conditionIn, copiedBytes, copySourceOf, destinationIn } from "./writes.ts";
import { reply } from "./xml.ts";

const NamedPart = z.looseObject({ PartNumber: z.coerce.number().int(), ETag: z.string().trim() });
const Completion = z.object({ CompleteMultipartUpload: z.object({ Part: z.array(NamedPart).min(1).max(MAX_PARTS) }) });

function multipartIn({ ctx, caller, bucket, key, query }: S3Request, state?: "open"): Promise<Multipart> {
  return uploads.findMultipart(ctx, caller, { volume: bucket, path: key, id: query.get("uploadId") ?? "" }, state);
}

function partNumberIn(request: S3Request): number {
  const number = wholeNumberIn(request, "partNumber", 0);
  if (number >= 1 && number <= MAX_PARTS) return number;
  throw new S3Error("InvalidArgument", `A part's number is from 1 to ${MAX_PARTS}.`);
}

export async function createMultipartUpload(request: S3Request): Promise<Response> {
  const wanted = wantedIn(request);
  const UploadId = await uploads.beginMultipart(request.ctx, request.caller, destinationIn(request), wanted);
  const response = reply("InitiateMultipartUploadResult", { Bucket: request.bucket, Key: request.key, UploadId });
  if (!wanted) return response;
  response.headers.set(`${CHECKSUM_HEADER}algorithm`, wanted.algorithm.toUpperCase());
  response.headers.set(`${CHECKSUM_HEADER}type`, wanted.type);
  return response;
}

export async function uploadPart(request: S3Request): Promise<Response> {
  const { ctx, caller } = request;
  const [multipart, number] = [await multipartIn(request, "open"), partNumberIn(request)];
  const incoming = payloadOf(request, { keep: multipart.wanted?.algorithm });
  const { md5, checksum } = await uploads.putPart(ctx, caller, multipart, number, incoming);
  return new Response(null, { headers: { etag: quotedEtag(md5), ...checksumHeaders("part", checksum) } });
}

export async function uploadPartCopy(request: S3Request): Promise<Response> {
  const { ctx, caller } = request;
  const [multipart, source] = [await multipartIn(request, "open"), await copySourceOf(request)];
  const { size } = source.file;
  const asked = request.header("x-amz-copy-source-range");
  const [, first = "", last = ""] = /^bytes=(\d+)-(\d+)$/.exec(asked ?? "") ?? [];
  if (asked !== undefined && (first === "" || Number(first) > Number(last) || Number(last) >= size))
    throw new S3Error("InvalidArgument", `The range must be bytes=FIRST-LAST, inside the source's ${size} bytes.`);
  const range = parseRange(asked, size) ?? { offset: 0, length: size };
  const incoming = await copiedBytes(request, source, range, multipart.wanted?.algorithm);
  const { md5, createdAt, checksum } = await uploads.putPart(ctx, caller, multipart, partNumberIn(request), incoming);
  return reply("CopyPartResult", {
    ETag: quotedEtag(md5),
    LastModified: createdAt.toISOString(),
    ...checksumElements("part", checksum),
  });
}

/** The stored parts that a completion names, if they are as it says. */
async function partsNamedIn(request: S3Request, multipart: Multipart): Promise<UploadedPart[]> {
  const named = (await readXml(request, Completion, false)).CompleteMultipartUpload.Part;
  const stored = new Map((await uploads.partsOf(request.ctx.db, multipart)).map((part) => [part.number, part]));
  const chosen = named.map((entry, at) => {
    if (entry.PartNumber <= (named[at - 1]?.PartNumber ?? 0))
      throw new S3Error("InvalidPartOrder", "The parts must be in ascending order.");
    const part = stored.get(entry.PartNumber);
    const sums = Object.entries(checksumElements("part", part?.checksum));
    if (part?.md5 === unquoted(entry.ETag) && sums.every(([name, value]) => (entry[name] ?? value) === value))
      return part;
    throw new S3Error("InvalidPart", `The part ${entry.PartNumber} was not uploaded, or has another ETag or checksum.`);
  });
  const size = request.header("x-amz-mp-object-size");
  if (size !== undefined && Number(size) !== sum(chosen, (part) => part.size))
    throw new S3Error("InvalidRequest", "The parts do not add up to x-amz-mp-object-size.");
  return chosen;
}

export async function completeMultipartUpload(request: S3Request): Promise<Response> {
  const { ctx, caller, bucket, key } = request;
  const multipart = await multipartIn(request);
  const chosen = await partsNamedIn(request, multipart);
  const checksum = await checksumOfWhole(request, multipart, chosen);
  const etag =
    multipart.etag ?? (await uploads.completeMultipart(ctx, caller, multipart, chosen, checksum, conditionIn(request)));
  return reply("CompleteMultipartUploadResult", {
    Location: `/${bucket}/${escapeKey(key)}`,
    Bucket: bucket,
    Key: key,
    ETag: quotedEtag(etag),
    ...checksumElements("object", checksum),
  });
}

export async function abortMultipartUpload(request: S3Request): Promise<Response> {
  await uploads.abortMultipart(request.ctx, request.caller, await multipartIn(request, "open"));
  return new Response(null, { status: 204 });
}

export async function listParts(request: S3Request): Promise<Response> {
  const multipart = await multipartIn(request, "open");
  const [after, most] = [wholeNumberIn(request, "part-number-marker", 0), pageSizeIn(request, "max-parts")];
  const rest = (await uploads.partsOf(request.ctx.db, multipart)).filter(({ number }) => number > after);
  const page = rest.slice(0, most);
  return reply("ListPartsResult", {
    Bucket: request.bucket,
    Key: request.key,
    UploadId: multipart.id,
    PartNumberMarker: after,
    NextPartNumberMarker: page.at(-1)?.number,
    MaxParts: most,
    IsTruncated: rest.length > most,
    ChecksumAlgorithm: multipart.wanted?.algorithm.toUpperCase(),
    ChecksumType: multipart.wanted?.type,
    Part: page.map((part) => ({
      PartNumber: part.number,
      LastModified: part.createdAt.toISOString(),
      ETag: quotedEtag(part.md5),
      Size: part.size,
      ...checksumElements("part", part.checksum),
    })),
  });
}

export async function listMultipartUploads(request: S3Request): Promise<Response> {
  const { ctx, caller, bucket, query } = request;
  const names = ["prefix", "delimiter", "key-marker", "upload-id-marker"];
  const [prefix = "", delimiter, afterKey = "", afterId] = names.map((name) => query.get(name));
  const [limit, encode] = [pageSizeIn(request, "max-uploads"), encoderIn(request)];
  const rest = (bucket === MODELS_BUCKET ? [] : await uploads.listMultiparts(ctx.db, caller, bucket, prefix))
    .map((upload) => ({ ...upload, folder: folderIn({ prefix, delimiter, limit }, upload.path) }))
    .filter(({ id, path, folder }, at, all) => {
      const order = comparePaths(folder ?? path, afterKey);
      // A folder is listed once. At the marker's own key, only the uploads past the marker's id are left.
      if (folder !== undefined) return order > 0 && folder !== all[at - 1]?.folder;
      return order > 0 || (order === 0 && id > (afterId || id));
    });
  const page = rest.slice(0, limit);
  const last = page.at(-1);
  return reply("ListMultipartUploadsResult", {
    Bucket: bucket,
    Prefix: encode(prefix),
    Delimiter: encode(delimiter),
    EncodingType: query.get("encoding-type"),
    KeyMarker: encode(afterKey),
    UploadIdMarker: afterId ?? "",
    NextKeyMarker: encode(last?.folder ?? last?.path),
    NextUploadIdMarker: last?.id,
    MaxUploads: limit,
    IsTruncated: rest.length > limit,
    Upload: page.flatMap(({ id, path, folder, createdAt }) =>
      folder ? [] : [{ Key: encode(path), UploadId: id, Initiated: createdAt.toISOString() }],
    ),
    CommonPrefixes: page.flatMap(({ folder }) => (folder ? [{ Prefix: encode(folder) }] : [])),
  });
}
