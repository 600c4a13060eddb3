// The files of a release or a version, a page at a time, with their sums and copies.

import { type SQL, sql } from "drizzle-orm";
import { CHUNK_BYTES, type FileKind } from "../../../protocol/checksums.ts";
import { COMPACT_FORMAT, DELTA_FORMAT } from "../../../protocol/compact/block-index.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { isNarrowed, type Matcher, selector } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { TOP_PACK } from "../../../protocol/paths.ts";
import { UnmatchedGlobs } from "../../../protocol/suggest.ts";
import type { ResolveRequest, TensorPlace } from "../../../protocol/wire/plans.ts";
import { type CopyRow, type DeltaMap, IS_COMPACT, IS_DELTA, IS_PLAIN } from "../../../schema/blobs.ts";
import type { Located } from "../copies/objects.ts";
import type { SearchArea } from "../copies/routing.ts";
import { arrayOf, type Database, inBase64, preparedRows, rows } from "../database.ts";
import type { Stamped } from "../memory/remembered-plans.ts";
import type { Registered } from "../volumes/buckets.ts";
import { outOfHubLayout } from "./hub-layout.ts";
import { isInArea, stampOf } from "./stamps.ts";
import { type Entry, StandbyFiles } from "./standby-files.ts";

/** A user's bucket can have one content under thousands of keys. A plan names a few, and the next ones if those are lost. */
const MOST_OBJECTS = sql.raw("3");

/** A page ends with the file that brings it to this size, which is 3 MB of sums, so that the edge runtime can hold it. */
const MOST_PAGE_BYTES = 256 * 2 ** 30;
const PAGE_BYTES = sql.raw(String(MOST_PAGE_BYTES));
/** One more than a page holds, which shows whether it is the last. */
const PAGE_FILES_AND_ONE = sql.raw(String(PAGE_FILES + 1));
/** Globs are matched against this many paths at a time, until a page is full. */
const PATHS_AT_ONCE = 5 * PAGE_FILES;

/** Of the copy `c` of the blob `b`. */
const COMPACT_BESIDE = sql`(
  select json_build_object('id', id, 'index', ${inBase64("block_index")}) from copies
  where "isOnPage" and blob_id = b.id and volume_id = c.volume_id and ${IS_COMPACT} and state = 'ready')`;

/** The newest whose bases are all in the earlier release. Endpoints share deltas, and another's may be against a model that only it mounts. */
function deltaBeside(earlier: string): SQL {
  const hasOtherBase = sql`exists (
    select from jsonb_array_elements(base_map->'bases') base where not exists (
      select from release_files where blob_id = (base->>'id')::uuid and release_id = ${earlier} offset 0))`;
  return sql`(
    select json_build_object('id', id, 'size', size, 'index', ${inBase64("block_index")}, 'baseMap', base_map) from copies
    where "isOnPage" and blob_id = b.id and volume_id = c.volume_id and ${IS_DELTA} and state = 'ready'
      and ${earlier === "any" ? sql`true` : sql`not ${hasOtherBase}`} order by created_at desc limit 1)`;
}

export interface ListedCopy extends Pick<CopyRow, "id" | "role" | "object" | "volumeId"> {
  isReady: boolean;
  store: string | null;
  /** Set in a user's bucket. */
  registered: Registered | null;
  /** The ready compact copy beside it, with its index in base64, for a client that can decode it. */
  compact?: { id: string; index: string } | null;
  /** And likewise a delta. The standby has none. */
  delta?: { id: string; size: number; index: string; baseMap: DeltaMap } | null;
}

export interface ListedFile {
  path: string;
  kind: FileKind;
  blobId: string;
  size: number;
  digest: string;
  /** In base64. A file of one chunk has no need of the second. */
  blockSums: string;
  chunkSums: string | null;
  copies: ListedCopy[];
}

/** The files of a release or of a version, as a subquery with the columns `path`, `kind` and `blob_id`, or from the standby. */
export type FileList = SQL | StandbyFiles;

export function withPaths(list: FileList, paths: string[]): FileList {
  if (list instanceof StandbyFiles) return list.only(paths);
  return sql`select * from (${list}) f where path = any(${arrayOf(paths, "text")})`;
}

export interface FilePage {
  files: ListedFile[];
  isLast: boolean;
  /** If that was asked for, and there are files. */
  stamped?: Stamped;
  /** For a request of tensors: those that it chooses, by the path of their file. */
  tensors?: Map<string, TensorPlace[]>;
}

/**
 * One page of the files that a request selects, each with its copies in the search area. It takes one statement however
 * many files it has, and more if there are globs to match.
 */
export async function listPage(
  db: Database,
  all: FileList,
  request: ResolveRequest,
  area: SearchArea,
  { isRemembered: isStamped, earlier }: { isRemembered?: boolean; earlier?: string | null } = {},
): Promise<FilePage> {
  if (all instanceof StandbyFiles) return pageOfStandby(all, request);
  const { after } = readCursor(request);
  // A reader that has not asked for folders would write an empty file in the place of each.
  const list = request.folders ? all : sql`select * from (${all}) f where kind <> 'folder'`;
  const named = request.paths ? sql`and path = any(${arrayOf(request.paths, "text")})` : sql``;
  const matching = isNarrowed(request) && (await matchingPaths(pathsIn(db, list, named, after), selectorOf(request)));
  const wanted = matching ? sql`path = any(${arrayOf(matching, "text")})` : sql`path > ${after} ${named}`;
  const inArea = isInArea(arrayOf(area.stores, "text"), arrayOf(area.homeIds, "uuid"));
  const files = await preparedRows<ListedFile & { isOnPage: boolean; stamp: string | null }>(
    db,
    sql`
      with listed as (select * from (${list}) f where ${wanted} order by path limit ${PAGE_FILES_AND_ONE})
      select b.path, b.kind, b.id as "blobId", b.size::float8, b.digest, "isOnPage",
        ${isStamped ? stampOf(sql`array(select blob_id from listed)`, inArea) : sql`null`} as stamp,
        case when "isOnPage" then ${inBase64("b.block_sums")} end as "blockSums",
        case when "isOnPage" and ${sql.raw(request.chunks ? `b.size > ${CHUNK_BYTES}` : "false")} then ${inBase64("b.chunk_sums")} end as "chunkSums", (
        select coalesce(json_agg(json_build_object(
          'id', c.id, 'role', c.role, 'isReady', c.state = 'ready', 'volumeId', c.volume_id, 'store', c.store_name, 'object', c.object,
          'registered', case when c.store_name is null then (
            select json_build_object('id', id, 'bucket', bucket, 'sealedSecret', sealed_secret) from volumes where id = c.volume_id) end
          ${request.forms?.includes(COMPACT_FORMAT) ? sql`, 'compact', ${COMPACT_BESIDE}` : sql``}
          ${earlier && request.forms?.includes(DELTA_FORMAT) ? sql`, 'delta', ${deltaBeside(earlier)}` : sql``}
        ) order by c.created_at desc), '[]')
        from (
          select *, row_number() over (partition by volume_id order by created_at desc) as nth
          from copies where blob_id = b.id and ${IS_PLAIN} and ${inArea}
        ) c where nth <= ${MOST_OBJECTS}
      ) as copies
      from (
        select f.path, f.kind, b.*, sum(b.size) over (order by f.path) - b.size < ${PAGE_BYTES} as "isOnPage"
        from listed f, lateral (select * from blobs where id = f.blob_id offset 0) b
      ) b
      order by path`,
  );
  if (request.paths && request.purpose !== "list" && !matching && after === "") checkAllFound(request.paths, files);
  const page = files.slice(0, PAGE_FILES).filter(({ isOnPage }) => isOnPage);
  const stamp = files[0]?.stamp;
  const stamped = stamp ? { copies: { ...area, blobIds: files.map(({ blobId }) => blobId) }, stamp } : undefined;
  return { files: page, isLast: page.length === files.length, stamped };
}

/** The same from the standby, which has the ready copies in every region. */
async function pageOfStandby(all: StandbyFiles, request: ResolveRequest): Promise<FilePage> {
  const { after } = readCursor(request);
  const matches = isNarrowed(request) ? selectorOf(request) : undefined;
  const isWanted = ({ path, kind }: Entry): boolean =>
    (request.folders || kind !== "folder") && (matches?.(path) ?? true);
  const found = (request.paths ? all.only(request.paths) : all).after(after, PAGE_FILES + 1, isWanted);
  if (request.paths && request.purpose !== "list" && !matches && after === "") checkAllFound(request.paths, found);
  const isDecoded = request.forms?.includes(COMPACT_FORMAT);
  const listed = await all.rowsOf(found.slice(0, PAGE_FILES), (row: ListedFile, { path, kind }) => ({
    ...row,
    path,
    kind,
    chunkSums: request.chunks ? row.chunkSums : null,
    copies: isDecoded ? row.copies : row.copies.map((copy) => ({ ...copy, compact: null })),
  }));
  let bytes = 0;
  const files = listed.filter(({ size }) => {
    bytes += size;
    return bytes - size < MOST_PAGE_BYTES;
  });
  return { files, isLast: files.length === found.length };
}

/** Enough for a page, and one more if there is. */
async function matchingPaths(batches: AsyncIterable<string[]>, matches: Matcher): Promise<string[]> {
  const matching: string[] = [];
  for await (const paths of batches) {
    matching.push(...paths.filter(matches));
    if (matching.length > PAGE_FILES) break;
  }
  return matching.slice(0, PAGE_FILES + 1);
}

async function* pathsIn(db: Database, list: FileList, named: SQL, after: string): AsyncGenerator<string[]> {
  if (list instanceof StandbyFiles) return yield list.entries.map(({ path }) => path);
  for (let from: string | undefined = after; from !== undefined; ) {
    const query = sql`select path from (${list}) f where path > ${from} ${named} order by path limit ${PATHS_AT_ONCE}`;
    const paths: string[] = (await rows<{ path: string }>(db, query)).map(({ path }) => path);
    yield paths;
    from = paths[PATHS_AT_ONCE - 1];
  }
}

/** Names each glob of `include` that matches no file on any page. Only the first page says so. */
export async function globWarnings(
  db: Database,
  list: FileList,
  { include = [], layout, cursor }: ResolveRequest,
  hasMatched: boolean,
): Promise<string[]> {
  if (cursor !== undefined || include.length <= Number(hasMatched)) return [];
  const unmatched = new UnmatchedGlobs(include);
  for await (const paths of pathsIn(db, list, sql``, ""))
    if (unmatched.see(layout ? paths.map(pathInModel) : paths).isEmpty) break;
  return unmatched.describe();
}

function pathInModel(hubPath: string): string {
  return outOfHubLayout(hubPath) || TOP_PACK;
}

/** Globs mean the same in every layout. */
export function selectorOf(request: ResolveRequest): Matcher {
  const isSelected = selector(request);
  return request.layout ? (path) => isSelected(pathInModel(path)) : isSelected;
}

function checkAllFound(paths: string[], files: { path: string }[]): void {
  const found = new Set(files.map(({ path }) => path));
  const lacking = paths.find((path) => !found.has(path));
  if (lacking === undefined) return;
  const hint = "`warmstart model show` lists a model's files.";
  throw new WarmstartError("not_found", `There is no file ${JSON.stringify(lacking)}.`, hint);
}

export function locate(copy: ListedCopy): Located {
  const volume = { id: copy.volumeId, bucket: null, sealedSecret: null, ...copy.registered, store: copy.store };
  return { copy, volume };
}

/** Where a plan goes on. It names the release, so that a switch between two pages cannot mix them (invariant 1). */
export function writeCursor(release: string, lastPath: string): string {
  return `${release}.${Buffer.from(lastPath).toString("base64url")}`;
}

/** The release that a request is bound to, if any, and the path after which its page starts. */
export function readCursor({ cursor, release }: ResolveRequest): { release?: string; after: string } {
  if (cursor === undefined) return { release, after: "" };
  const [, bound, encoded = ""] = /^([\w-]+)\.([\w-]+)$/.exec(cursor) ?? [];
  const after = Buffer.from(encoded, "base64url").toString();
  if (bound === undefined || after.includes("\0") || (release ?? bound) !== bound) {
    throw new WarmstartError("invalid", "The cursor is not one that a plan of this release gave.");
  }
  return { release: bound, after };
}
