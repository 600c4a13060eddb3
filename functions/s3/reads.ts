import type { ByteRange } from "../../protocol/checksums.ts";
import { messageOf } from "../../protocol/errors.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { admitRange, type Follow } from "../../server/core/files/ranged-reads.ts";
import { headersFor, KEPT_HEADERS, unquoted } from "../../server/stores/objects.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { AS_USERS_CONTENT } from "../directory-store.ts";
import { readerOf } from "../readers.ts";
import { CHECKSUM_HEADER, objectChecksumHeaders } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import { findObject, isWanted, MODELS_BUCKET } from "./objects.ts";
import { quotedEtag, type S3Request, wholeNumberIn } from "./request.ts";
import { reply } from "./xml.ts";

function headersOf({ query }: S3Request, { etag, modifiedAt, contentType, metadata }: VolumeFile): Headers {
  const headers = new Headers({
    ...headersFor({ contentType, metadata }),
    ...AS_USERS_CONTENT,
    etag: quotedEtag(etag),
  });
  headers.set("last-modified", new Date(modifiedAt).toUTCString());
  for (const name of ["content-type", ...KEPT_HEADERS]) {
    const value = query.get(`response-${name}`);
    if (value) headers.set(name, Buffer.from(value.replace(/\p{Cc}/gu, " ")).toString("latin1"));
  }
  return headers;
}

/** A file is one part, whatever it was sent in. */
function rangeIn(request: S3Request, { size, etag, modifiedAt }: VolumeFile): ByteRange | undefined {
  const [asked, ifRange] = [request.header("range"), request.header("if-range")];
  if (wholeNumberIn(request, "partNumber", 1) !== 1)
    throw new S3Error("InvalidPartNumber", "A file is read as one part, or in ranges.");
  if (request.query.has("partNumber") && size > 0) return { offset: 0, length: size };
  if (ifRange && unquoted(ifRange) !== etag && ifRange !== new Date(modifiedAt).toUTCString()) return undefined;
  try {
    return parseRange(asked, size);
  } catch (error) {
    throw new S3Error("InvalidRange", messageOf(error), { RangeRequested: asked, ActualObjectSize: size });
  }
}

/** For a file that can change. A client that sends a condition has said which content it wants, and needs no more. */
async function admit(
  request: S3Request,
  { etag, size, modifiedAt }: VolumeFile,
  asked?: ByteRange,
): Promise<Follow | undefined> {
  const { c, ctx, caller, bucket, key, method, header, sentAt } = request;
  if (size === 0 || header("if-range") || (header("if-match") ?? "*") !== "*") return undefined;
  const isOnVolume = bucket !== MODELS_BUCKET;
  const range = method === "HEAD" ? undefined : (asked ?? { offset: 0, length: size });
  const read = { ...readerOf(c, caller), path: `${bucket}/${key}` };
  return admitRange(ctx, read, { etag, size, range, sentAt, isOnVolume, ...(asked && !isOnVolume && { modifiedAt }) });
}

/** GetObject and HeadObject. */
export async function getObject(request: S3Request): Promise<Response> {
  const { file, open, isByTag, checksum } = await findObject(request, request.bucket, request.key);
  const headers = headersOf(request, file);
  if (!isWanted(request, file)) return new Response(null, { status: 304, headers });
  const asked = rangeIn(request, file);
  // An SDK compares the checksum with the bytes that it gets, so a range comes without.
  if (!asked && request.header(`${CHECKSUM_HEADER}mode`)?.toUpperCase() === "ENABLED")
    for (const [name, value] of Object.entries(objectChecksumHeaders(checksum))) headers.set(name, value);
  const follow = isByTag || request.bucket !== MODELS_BUCKET ? await admit(request, file, asked) : undefined;
  return rangeResponse(request.c, file.size, asked, headers, async (range) => {
    const bytes = await open(range);
    return follow?.(bytes) ?? bytes;
  });
}

/** Clients ask for an object's tags before they copy it. */
export async function getObjectTagging(request: S3Request): Promise<Response> {
  await findObject(request, request.bucket, request.key);
  return reply("Tagging", { TagSet: "" });
}
