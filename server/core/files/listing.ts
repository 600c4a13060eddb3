import { type SQL, sql } from "drizzle-orm";
import { lookup } from "mrmime";
import { inParallel } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { asFolder, checkKey, checkPath, isKey, withoutOuterSlashes } from "../../../protocol/paths.ts";
import { formatPlace, type Place } from "../../../protocol/places.ts";
import type { Page } from "../../../protocol/wire/common.ts";
import type { Entry, ListQuery, PathInfo, VolumeFile } from "../../../protocol/wire/files.ts";
import type { FileRow } from "../../../schema/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { BucketObject } from "../../stores/bucket.ts";
import type { Listing } from "../../stores/objects.ts";
import { volumeFor } from "../accounts/grants.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, mapPage, rows } from "../database.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { walk } from "./walk.ts";

/** A file of a global or network volume, as SQL gives it. */
interface Listed extends Pick<FileRow, "path" | "etag" | "contentType" | "metadata" | "checksum" | "blobId"> {
  size: number;
  digest: string | null;
  modifiedMs: number;
}

/** What `ls` has to say of a file, and its blob if it is not in a user's bucket. */
export interface Found {
  file: VolumeFile;
  blobId?: string;
  checksum?: FileRow["checksum"];
}

/** What a client has put in an object's metadata, when it copied the file to a user's bucket. */
export const DIGEST_METADATA = "warmstart-digest";
/** The edge runtime holds those back that it cannot have in flight. */
const HEADS_AT_ONCE = 16;

export function contentTypeOf(path: string): string {
  // Its table is a plain object, so it also finds something for a file named `constructor`.
  const type: unknown = lookup(path);
  return typeof type === "string" ? type : "application/octet-stream";
}

export function noSuchFile(place: Place): WarmstartError {
  return new WarmstartError(
    "not_found",
    `There is no file ${formatPlace(place)}.`,
    "`warmstart ls` lists a volume's files.",
  );
}

function filesOn(volumeId: string): SQL {
  return sql`
    select path, etag, content_type as "contentType", metadata, checksum, blob_id as "blobId", b.size::float8, b.digest,
      (extract(epoch from modified_at) * 1000)::float8 as "modifiedMs"
    from volume_files cross join lateral (select size, digest from blobs where id = blob_id offset 0) b
    where volume_id = ${volumeId}`;
}

function fromRow({ path, size, etag, digest, contentType, metadata, modifiedMs }: Listed): VolumeFile {
  const modifiedAt = new Date(modifiedMs).toISOString();
  return {
    kind: "file",
    path,
    size,
    etag,
    digest: digest ?? undefined,
    contentType,
    metadata: metadata ?? undefined,
    modifiedAt,
  };
}

function fromObject({
  path,
  size,
  etag,
  contentType = contentTypeOf(path),
  metadata,
  modifiedAt,
}: BucketObject): VolumeFile {
  return { kind: "file", path, size, etag, contentType, metadata, modifiedAt: modifiedAt.toISOString() };
}

/** A page of any volume, as S3 would list it. An external one is listed live. */
async function listOn(ctx: Context, volume: VolumeRow, listing: Listing): Promise<Page<VolumeFile | string>> {
  if (volume.kind === "external") {
    ctx.memory.tally.use(volume.id, { reads: 1 });
    return mapPage(await bucketOf(ctx, volume).list(listing), (entry) =>
      typeof entry === "string" ? entry : fromObject(entry),
    );
  }
  return mapPage(await walk<Listed>(ctx.db, filesOn(volume.id), listing), (entry) =>
    typeof entry === "string" ? entry : fromRow(entry),
  );
}

/** The files at those of these paths that have one. */
export async function filesAt(ctx: Context, volume: VolumeRow, paths: string[]): Promise<Map<string, Found>> {
  paths.forEach(checkKey);
  const found = new Map<string, Found>();
  if (volume.kind === "external") {
    ctx.memory.tally.use(volume.id, { reads: paths.length });
    await inParallel(paths, HEADS_AT_ONCE, async (path) => {
      const object = await bucketOf(ctx, volume).head(path).catch(ignoring("not_found"));
      if (object) found.set(path, { file: fromObject(object) });
    });
  } else {
    const listed = await rows<Listed>(ctx.db, sql`${filesOn(volume.id)} and path = any(${arrayOf(paths, "text")})`);
    for (const row of listed) found.set(row.path, { file: fromRow(row), blobId: row.blobId, checksum: row.checksum });
  }
  return found;
}

/** The caller needs a right to the folder that the prefix is in. */
export async function listByPrefix(
  ctx: Context,
  caller: Caller,
  name: string,
  listing: Listing,
): Promise<Page<VolumeFile | string>> {
  const folder = listing.prefix.slice(0, listing.prefix.lastIndexOf("/") + 1);
  const volume = await volumeFor(ctx.db, caller, name, "read", [folder]);
  // No file is below such a folder, and a user's bucket might take its ".." to heart.
  return folder === "" || isKey(folder) ? listOn(ctx, volume, listing) : { items: [] };
}

export async function listFolder(ctx: Context, caller: Caller, name: string, query: ListQuery): Promise<Page<Entry>> {
  const folder = withoutOuterSlashes(query.folder);
  if (folder !== "") checkPath(folder);
  const volume = await volumeFor(ctx.db, caller, name, "read", [folder]);
  const listing = {
    prefix: asFolder(folder),
    delimiter: query.recursive ? undefined : "/",
    cursor: query.cursor,
    limit: query.limit,
  };
  return mapPage(await listOn(ctx, volume, listing), (entry): Entry => {
    if (typeof entry === "string") return { kind: "folder", path: entry };
    return entry.path.endsWith("/") && entry.size === 0 ? { kind: "folder", path: entry.path } : entry;
  });
}

/** What is at a path, and the kind of volume that it is on. */
export async function lookUpPath(ctx: Context, caller: Caller, name: string, path: string): Promise<PathInfo> {
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const file = path === "" ? undefined : (await filesAt(ctx, volume, [path])).get(path)?.file;
  const isFolder =
    path === "" || (!file && (await listOn(ctx, volume, { prefix: `${path}/`, limit: 1 })).items.length > 0);
  const { bucket } = volume;
  const address = bucket
    ? `${bucket.endpointUrl ?? "aws"} ${bucketOf(ctx, volume).addressOf(path)}`
    : formatPlace({ volume: volume.id, path });
  return { volumeId: volume.id, volumeKind: volume.kind, address: address.replace(/\/$/, ""), file, isFolder };
}
