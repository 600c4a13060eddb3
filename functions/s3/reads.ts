import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf, messageOf } from "../../protocol/errors.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { volumeFor } from "../../server/core/accounts/grants.ts";
import { admitRange, type Follow } from "../../server/core/files/ranged-reads.ts";
import { type ReadableFile, readableOn } from "../../server/core/files/reading.ts";
import { readableInTree } from "../../server/core/plans/model-tree.ts";
import { KEPT_HEADERS, unquoted } from "../../server/stores/objects.ts";
import { headersOfFile, parseRange, rangeResponse } from "../byte-ranges.ts";
import { readerOf } from "../http.ts";
import { CHECKSUM_HEADER, checksumHeaders } from "./checksums.ts";
import { S3Error } from "./errors.ts";
import { type RawRequest, type S3Request, wholeNumberIn } from "./request.ts";
import { reply } from "./xml.ts";

export const MODELS_BUCKET = "models";

type FoundObject = ReadableFile & { isByTag?: boolean };

/** A worker key is told of no bucket in which it has no place. */
export async function checkBucket({ ctx, caller }: S3Request, bucket: string): Promise<void> {
  await volumeFor(ctx.db, caller, bucket, "read", []).catch((error: unknown) => {
    if (codeOf(error) !== "not_found") throw error;
    throw new S3Error("NoSuchBucket", `There is no volume "${bucket}" for this key.`);
  });
}

export async function findObject(request: S3Request, bucket: string, key: string): Promise<FoundObject> {
  const { ctx, caller, region } = request;
  const isModels = bucket === MODELS_BUCKET;
  if (!isModels && caller.role === "worker") await checkBucket(request, bucket);
  const found = await (isModels ? readableInTree(ctx, caller, key, region) : readableOn(ctx, caller, bucket, key));
  if (found) return found;
  throw new S3Error("NoSuchKey", `There is no file ${JSON.stringify(key)} in "${bucket}".`, { Key: key });
}

function hasEtag(list: string, { etag }: VolumeFile): boolean {
  return list.split(",").some((each) => ["*", etag].includes(unquoted(each.trim().replace(/^W\//, ""))));
}

/** Throws if a condition of the request fails. False if the client has the object already. `prefix` is for a copy's source. */
export function needsObject({ header }: RawRequest, file: VolumeFile, prefix = ""): boolean {
  const [match, noneMatch, since, notSince] = ["match", "none-match", "modified-since", "unmodified-since"].map(
    (name) => header(`${prefix}if-${name}`),
  );
  const modifiedAt = Math.floor(Date.parse(file.modifiedAt) / 1000) * 1000;
  if (match === undefined ? modifiedAt > Date.parse(notSince ?? "") : !hasEtag(match, file)) {
    throw new S3Error("PreconditionFailed", "A condition of the request does not hold.");
  }
  return !(noneMatch === undefined ? modifiedAt <= Date.parse(since ?? "") : hasEtag(noneMatch, file));
}

/** The file's headers, with any that the request's `response-` parameters override. */
function headersOf({ query }: S3Request, file: VolumeFile): Headers {
  const headers = headersOfFile(file);
  for (const name of ["content-type", ...KEPT_HEADERS]) {
    const value = query.get(`response-${name}`);
    if (value) headers.set(name, Buffer.from(value.replace(/\p{Cc}/gu, " ")).toString("latin1"));
  }
  return headers;
}

/** The range that a read asks for. To `partNumber`, every file is one part, however it was uploaded. */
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

/** Keeps ranges of a file that can change from mixing two contents. A client that sends a condition does that itself. */
async function admitRead(request: S3Request, file: VolumeFile, asked?: ByteRange): Promise<Follow | undefined> {
  const { etag, size, modifiedAt } = file;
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
  if (!needsObject(request, file)) return new Response(null, { status: 304, headers });
  const asked = rangeIn(request, file);
  // An SDK compares the checksum with the bytes that it gets, so a range comes without.
  if (!asked && request.header(`${CHECKSUM_HEADER}mode`)?.toUpperCase() === "ENABLED")
    for (const [name, value] of Object.entries(checksumHeaders("object", checksum))) headers.set(name, value);
  const follow = isByTag || request.bucket !== MODELS_BUCKET ? await admitRead(request, file, asked) : undefined;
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
