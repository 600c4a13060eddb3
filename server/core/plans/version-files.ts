// A version as plain files, for the protocols whose clients know nothing of plans.

import { type SQL, sql } from "drizzle-orm";
import { ignoring } from "../../../protocol/errors.ts";
import { parseRef } from "../../../protocol/names.ts";
import { TOP_PACK } from "../../../protocol/paths.ts";
import type { VolumeFile } from "../../../protocol/wire/files.ts";
import type { Listing } from "../../stores/objects.ts";
import type { Caller } from "../caller.ts";
import { findRegion } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { searchAreaOf } from "../copies/routing.ts";
import type { Content } from "../copies/streaming.ts";
import { arrayOf, type Database, isoOf, only, rows } from "../database.ts";
import { type EntryPage, listRows } from "../files/listing.ts";
import { asFile, type FileFacts } from "../files/lookup.ts";
import { type FileList, listPage, locate } from "./files.ts";
import { targetOfModel } from "./resolve.ts";
import { countResolve, routeFiles, type Target } from "./route-files.ts";

export interface OpenVersion {
  target: Target;
  createdAt: Date;
  /** It was named by a tag, so the same address may show another version at any moment. */
  isByTag: boolean;
  /** The time of the file `f.path`. */
  modifiedAt: SQL;
}

/**
 * The version that a tag or an id means to this caller. Nothing if there is none. With `hasMarkers` an
 * empty folder is an empty file whose path ends in a slash, as in a bucket. Otherwise it is left out, as in git.
 */
export async function openVersion(
  ctx: Context,
  caller: Caller,
  model: string,
  revision: string,
  { hasMarkers = false } = {},
): Promise<OpenVersion | undefined> {
  for (const mark of [":", "@"]) {
    const opened = await Promise.resolve()
      .then(() => targetOfModel(ctx, caller, parseRef(model + mark + revision), {}))
      .catch(ignoring("invalid", "not_found"));
    if (opened)
      return {
        target: { ...opened.target, files: asPlainFiles(opened.target.files, hasMarkers) },
        createdAt: opened.version.createdAt,
        isByTag: mark === ":",
        modifiedAt: sql`${opened.version.createdAt.toISOString()}::timestamptz`,
      };
  }
  return undefined;
}

/** These clients cannot unpack, so the pack `code` is the file `code.tar`. The database's `plain_files` agrees. */
function asPlainFiles(files: FileList, hasMarkers: boolean): FileList {
  const name = sql`(case when path = ${TOP_PACK} then 'pack' else path end || case kind when 'pack' then '.tar' else '/' end)`;
  const isRenamed = hasMarkers ? sql`kind in ('pack', 'folder')` : sql`kind = 'pack'`;
  return sql`
    select * from (${files}) f where kind in ('file', 'executable')
    union all
    select ${name}, 'file', blob_id from (${files}) f where ${isRenamed} and ${name} not in (select path from (${files}) other)`;
}

/** A query for the version's `FileFacts`. */
function filesOf({ target, modifiedAt }: OpenVersion): SQL {
  return sql`
    select path, b.size::float8, b.digest, b.digest as etag, ${isoOf(modifiedAt)} as "modifiedAt"
    from (${target.files}) f cross join lateral (select size, digest from blobs where id = blob_id offset 0) b`;
}

export function listVersion(db: Database, version: OpenVersion, listing: Listing): Promise<EntryPage> {
  return listRows(db, filesOf(version), listing);
}

/** Those of these paths that are files, or all the files. */
export async function filesInVersion(db: Database, version: OpenVersion, paths?: string[]): Promise<VolumeFile[]> {
  const chosen = paths ? sql`where path = any(${arrayOf(paths, "text")})` : sql``;
  return (await rows<FileFacts>(db, sql`${filesOf(version)} ${chosen} order by path`)).map(asFile);
}

/** Where a reader in a region gets a file: the sources that a resolve would give. A miss starts a fill. */
export async function routeFile(
  ctx: Context,
  { target }: OpenVersion,
  path: string,
  region: string | undefined,
  isCounted: boolean,
): Promise<Content> {
  const from = findRegion(ctx.configuration.regions, region ?? "");
  const area = searchAreaOf(ctx.configuration, from, target.homes);
  const { files } = await listPage(ctx.db, target.files, { paths: [path] }, area);
  const { routed, counts } = await routeFiles(ctx, target, files, from);
  if (isCounted) countResolve(ctx, counts);
  const { size, blockSums, usable } = only(routed);
  return { size, blockSums: Buffer.from(blockSums, "base64"), sources: usable.map(locate) };
}
