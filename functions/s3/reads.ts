import type { ByteRange } from "../../protocol/checksums.ts";
import { messageOf } from "../../protocol/errors.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { headersFor, KEPT_HEADERS } from "../../stores/attributes.ts";
import { unquoted } from "../../stores/etags.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { AS_USERS_CONTENT } from "../directory-store.ts";
import { S3Error } from "./errors.ts";
import { findObject, isWanted } from "./objects.ts";
import type { S3Request } from "./request.ts";
import { quotedEtag, wholeNumberIn } from "./request.ts";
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

/** GetObject and HeadObject. */
export async function getObject(request: S3Request): Promise<Response> {
  const { file, open } = await findObject(request, request.bucket, request.key);
  const headers = headersOf(request, file);
  if (!isWanted(request, file)) return new Response(null, { status: 304, headers });
  return rangeResponse(request.c, file.size, rangeIn(request, file), headers, open);
}

/** Clients ask for an object's tags before they copy it. */
export async function getObjectTagging(request: S3Request): Promise<Response> {
  await findObject(request, request.bucket, request.key);
  return reply("Tagging", { TagSet: "" });
}
