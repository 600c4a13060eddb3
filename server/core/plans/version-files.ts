// A version as plain files, for the protocols whose clients know nothing of plans.

import { type SQL, sql } from "drizzle-orm";
import { ignoring } from "../../../protocol/errors.ts";
import { type ModelRef, parseRef } from "../../../protocol/names.ts";
import { comparePaths, pathsOf, TOP_PACK } from "../../../protocol/paths.ts";
import type { VolumeFile } from "../../../protocol/wire/files.ts";
import { type Listing, pathOfEntry } from "../../stores/objects.ts";
import type { Caller } from "../caller.ts";
import { findRegion } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import type { Located } from "../copies/objects.ts";
import { searchAreaOf } from "../copies/routing.ts";
import type { Content } from "../copies/streaming.ts";
import { arrayOf, type Database, isoOf, only, rows, toPage } from "../database.ts";
import { type EntryPage, folderIn, listRows } from "../files/listing.ts";
import { asFile, type FileFacts } from "../files/lookup.ts";
import { orStandby } from "../outage.ts";
import { type FileList, type ListedFile, listPage, locate } from "./files.ts";
import { targetOfModel } from "./resolve.ts";
import { countResolve, routeFiles, type Target } from "./route-files.ts";
import { type Entry, firstWhere, StandbyFiles } from "./standby-files.ts";
import { firstThatExists, standbyModel } from "./standby-targets.ts";

export interface OpenVersion {
  target: Target;
  createdAt: Date;
  /** It was named by a tag, so the same address may show another version at any moment. */
  isByTag: boolean;
  /** The time of the file `f.path`, or of every file. */
  modifiedAt: SQL | Date;
}

/**
 * The version that a tag or an id means to this caller. Nothing if there is none. With `hasMarkers` an
 * empty folder is an empty file whose path ends in a slash, as in a bucket. Otherwise it is left out, as in git.
 */
export function openVersion(
  ctx: Context,
  caller: Caller,
  model: string,
  revision: string,
  { hasMarkers = false } = {},
): Promise<OpenVersion | undefined> {
  const openBy = (find: Find): Promise<OpenVersion | undefined> => openFirst(find, model, revision, hasMarkers);
  return orStandby(
    ctx,
    () => openBy((ref) => targetOfModel(ctx, caller, ref, {})),
    async (away) => (await openBy((ref) => standbyModel(ctx, caller, ref, ref.tag))) ?? Promise.reject(away),
  );
}

type Find = (ref: ModelRef) => Promise<{ target: Target; createdAt: Date } | undefined>;

async function openFirst(
  find: Find,
  model: string,
  revision: string,
  hasMarkers: boolean,
): Promise<OpenVersion | undefined> {
  for (const mark of [":", "@"]) {
    const opened = await Promise.resolve()
      .then(() => find(parseRef(model + mark + revision)))
      .catch(ignoring("invalid", "not_found"));
    if (opened)
      return {
        target: { ...opened.target, files: await asPlainFiles(opened.target.files, hasMarkers) },
        createdAt: opened.createdAt,
        isByTag: mark === ":",
        modifiedAt: opened.createdAt,
      };
  }
  return undefined;
}

/** These clients cannot unpack, so the pack `code` is the file `code.tar`. The database's `plain_files` agrees. */
async function asPlainFiles(files: FileList, hasMarkers: boolean): Promise<FileList> {
  if (files instanceof StandbyFiles)
    return files.arranged({ name: `plain ${hasMarkers}`, arrange: (entries) => asPlainEntries(entries, hasMarkers) });
  const name = sql`(case when path = ${TOP_PACK} then 'pack' else path end || case kind when 'pack' then '.tar' else '/' end)`;
  const isRenamed = hasMarkers ? sql`kind in ('pack', 'folder')` : sql`kind = 'pack'`;
  return sql`
    select * from (${files}) f where kind in ('file', 'executable')
    union all
    select ${name}, 'file', blob_id from (${files}) f where ${isRenamed} and ${name} not in (select path from (${files}) other)`;
}

function asPlainEntries(entries: Entry[], hasMarkers: boolean): Entry[] {
  let taken: Set<string> | undefined;
  return entries.flatMap((entry): Entry | [] => {
    const { path, kind } = entry;
    if (kind !== "pack" && kind !== "folder") return entry;
    const name = (path === TOP_PACK ? "pack" : path) + (kind === "pack" ? ".tar" : "/");
    taken ??= new Set(pathsOf(entries));
    return (kind === "pack" || hasMarkers) && !taken.has(name) ? { ...entry, path: name, kind: "file" } : [];
  });
}

function filesInStandby(
  files: StandbyFiles,
  entries: Entry[],
  { modifiedAt, createdAt }: OpenVersion,
): Promise<VolumeFile[]> {
  const time = modifiedAt instanceof Date ? modifiedAt : createdAt;
  return files.rowsOf(entries, ({ size, digest }: ListedFile, { path }) =>
    asFile({ path, size, digest, etag: digest, modifiedAt: time }),
  );
}

async function listStandby(files: StandbyFiles, version: OpenVersion, listing: Listing): Promise<EntryPage> {
  const after = listing.cursor || listing.after || "";
  const found: (Entry | string)[] = [];
  const isPastStart = ({ path }: Entry): boolean =>
    comparePaths(path, after) > 0 && comparePaths(path, listing.prefix) >= 0;
  for (let at = firstWhere(files.entries, isPastStart); found.length <= listing.limit; at++) {
    const entry = files.entries[at];
    if (!entry?.path.startsWith(listing.prefix)) break;
    const folder = folderIn(listing, entry.path);
    if (folder === undefined || (folder !== after && folder !== found.at(-1))) found.push(folder ?? entry);
  }
  const described = await filesInStandby(
    files,
    found.filter((each) => typeof each !== "string"),
    version,
  );
  const entries = found.flatMap((each): (VolumeFile | string)[] =>
    typeof each === "string" ? [each] : described.splice(0, 1),
  );
  return toPage(entries, listing, pathOfEntry);
}

/** A query for the version's `FileFacts`. */
function filesOf({ target, modifiedAt }: OpenVersion): SQL {
  const time = modifiedAt instanceof Date ? sql`${modifiedAt.toISOString()}::timestamptz` : modifiedAt;
  return sql`
    select path, b.size::float8, b.digest, b.digest as etag, ${isoOf(time)} as "modifiedAt"
    from (${target.files}) f cross join lateral (select size, digest from blobs where id = blob_id offset 0) b`;
}

export function listVersion(db: Database, version: OpenVersion, listing: Listing): Promise<EntryPage> {
  const { files } = version.target;
  return files instanceof StandbyFiles ? listStandby(files, version, listing) : listRows(db, filesOf(version), listing);
}

/** Those of these paths that are files, or all the files. */
export async function filesInVersion(db: Database, version: OpenVersion, paths?: string[]): Promise<VolumeFile[]> {
  const { files } = version.target;
  if (files instanceof StandbyFiles) return filesInStandby(files, (paths ? files.only(paths) : files).entries, version);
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

/** The source to redirect a client to. */
export async function sourceToRedirectTo(
  ctx: Context,
  { target }: OpenVersion,
  { sources }: Content,
): Promise<Located | undefined> {
  return target.files instanceof StandbyFiles ? firstThatExists(ctx, sources) : sources[0];
}
