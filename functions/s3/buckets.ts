import { PAGE_FILES } from "../../protocol/limits.ts";
import { comparePaths } from "../../protocol/paths.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { volumesSeenBy } from "../../server/core/accounts/grants.ts";
import { listByPrefix } from "../../server/core/files/listing.ts";
import { noteListing } from "../../server/core/files/ranged-reads.ts";
import { listModelTree } from "../../server/core/plans/model-tree.ts";
import { type Listing, pathOfEntry } from "../../server/stores/objects.ts";
import { escapeComponent, escapeKey } from "../../server/stores/s3-location.ts";
import { readerOf } from "../http.ts";
import { notImplemented, S3Error } from "./errors.ts";
import { checkBucket, MODELS_BUCKET } from "./reads.ts";
import { quotedEtag, type S3Request, wholeNumberIn } from "./request.ts";
import { reply, type Xml } from "./xml.ts";

function ownerOf({ caller }: S3Request): Xml {
  return { ID: caller.accountId, DisplayName: caller.account };
}

export async function listBuckets(request: S3Request): Promise<Response> {
  const volumes = await volumesSeenBy(request.ctx.db, request.caller);
  const listed = [...volumes, { name: MODELS_BUCKET, createdAt: new Date(0) }]
    .filter(({ name }) => name.startsWith(request.query.get("prefix") ?? ""))
    .sort((a, b) => comparePaths(a.name, b.name));
  return reply("ListAllMyBucketsResult", {
    Owner: ownerOf(request),
    Buckets: { Bucket: listed.map(({ name, createdAt }) => ({ Name: name, CreationDate: createdAt.toISOString() })) },
  });
}

/** Any region may sign for any bucket. A client is told the region that it signed for, so that it keeps using it. */
async function regionOfBucket(request: S3Request): Promise<string> {
  if (request.bucket !== MODELS_BUCKET) await checkBucket(request, request.bucket);
  return request.region ?? "us-east-1";
}

export async function headBucket(request: S3Request): Promise<Response> {
  return new Response(null, { headers: { "x-amz-bucket-region": await regionOfBucket(request) } });
}

export async function getBucketLocation(request: S3Request): Promise<Response> {
  const region = await regionOfBucket(request);
  return reply("LocationConstraint", region === "us-east-1" ? "" : escapeComponent(region));
}

/** Clients make sure of a bucket before they upload. */
export async function createBucket(request: S3Request): Promise<Response> {
  await regionOfBucket(request).catch(() =>
    Promise.reject(notImplemented("CreateBucket. Use `warmstart volume create`")),
  );
  throw new S3Error("BucketAlreadyOwnedByYou", `The volume "${request.bucket}" exists already.`);
}

export function pageSizeIn(request: S3Request, name: string): number {
  return Math.min(wholeNumberIn(request, name, PAGE_FILES), PAGE_FILES);
}

export function encoderIn({ query }: S3Request): (text: string | undefined) => string | undefined {
  const type = query.get("encoding-type");
  if (type && type !== "url") throw new S3Error("InvalidArgument", "The only encoding-type is url.");
  return (text) => (type && text ? escapeKey(text) : text);
}

async function pageOfBucket(request: S3Request, listing: Listing): Promise<Page<VolumeFile | string>> {
  const { c, ctx, caller, bucket } = request;
  if (bucket === MODELS_BUCKET) {
    const page = await listModelTree(ctx, caller, listing);
    if (!listing.cursor && page.items.some((entry) => typeof entry !== "string"))
      await noteListing(ctx, readerOf(c, caller), `${bucket}/${listing.prefix}`);
    return page;
  }
  await checkBucket(request, bucket);
  return listByPrefix(ctx, caller, bucket, listing);
}

/** ListObjects and ListObjectsV2. */
export async function listObjects(request: S3Request): Promise<Response> {
  const { query } = request;
  const isV2 = query.get("list-type") === "2";
  const names = ["prefix", "delimiter", "continuation-token", isV2 ? "start-after" : "marker"];
  const [prefix = "", delimiter, token, after] = names.map((name) => query.get(name) || undefined);
  const [limit, encode] = [pageSizeIn(request, "max-keys"), encoderIn(request)];
  const cursor = token && Buffer.from(token, "base64url").toString();
  if (token && (Buffer.from(cursor ?? "").toString("base64url") !== token || cursor?.includes("\0")))
    throw new S3Error("InvalidArgument", "The continuation token is not one that a listing gave.");
  const page = await pageOfBucket(request, { prefix, delimiter, after, cursor, limit: limit || 1 });
  const [items, next] = limit === 0 ? [[], undefined] : [page.items, page.cursor];
  const last = items.at(-1);
  const Owner = !isV2 || query.get("fetch-owner") === "true" ? ownerOf(request) : undefined;
  const paging = isV2
    ? {
        KeyCount: items.length,
        StartAfter: encode(after),
        ContinuationToken: token,
        NextContinuationToken: next && Buffer.from(next).toString("base64url"),
      }
    : { Marker: encode(after) ?? "", NextMarker: next && last && encode(pathOfEntry(last)) };
  const element = ({ path, modifiedAt, etag, size }: VolumeFile): Xml => ({
    Key: encode(path),
    LastModified: modifiedAt,
    ETag: quotedEtag(etag),
    Size: size,
    StorageClass: "STANDARD",
    Owner,
  });
  return reply("ListBucketResult", {
    Name: request.bucket,
    Prefix: encode(prefix),
    Delimiter: encode(delimiter),
    MaxKeys: limit,
    EncodingType: query.get("encoding-type") || undefined,
    IsTruncated: next !== undefined,
    ...paging,
    Contents: items.flatMap((entry) => (typeof entry === "string" ? [] : [element(entry)])),
    CommonPrefixes: items.flatMap((entry) => (typeof entry === "string" ? [{ Prefix: encode(entry) }] : [])),
  });
}
