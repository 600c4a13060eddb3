// Lists files by prefix, as S3 does.

import { type SQL, sql } from "drizzle-orm";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, checkPath, isKey, withoutOuterSlashes } from "../../../protocol/paths.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Count, Page } from "../../../protocol/wire/common.ts";
import type { Entry, ListQuery, PathInfo, VolumeFile } from "../../../protocol/wire/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Listing, pathOfEntry } from "../../stores/objects.ts";
import { volumeFor } from "../accounts/grants.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, mapPage, rows, toPage } from "../database.ts";
import { countOf, hasText, MOST_SEARCHED } from "../search.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { asFile, type FileFacts, fileAt, filesOn } from "./lookup.ts";

/** A folder is given as its path. */
export type EntryPage = Page<VolumeFile | string>;

/** A page of any volume. An external one is listed live. */
async function listOn(ctx: Context, volume: VolumeRow, listing: Listing): Promise<EntryPage> {
  // Only a walk of many pages is background work. A first page may be part of a cold start.
  if (listing.cursor) await ctx.pacer?.turn({ files: listing.limit });
  if (volume.kind !== "external") return listRows(ctx.db, filesOn(volume.id), listing);
  ctx.memory.tally.use(volume.id, { reads: 1 });
  return mapPage(await bucketOf(ctx, volume).list(listing), (entry) =>
    typeof entry === "string" ? entry : asFile(entry),
  );
}

/** The caller needs a right to the folder that the prefix is in. */
export async function listByPrefix(ctx: Context, caller: Caller, name: string, listing: Listing): Promise<EntryPage> {
  const folder = listing.prefix.slice(0, listing.prefix.lastIndexOf("/") + 1);
  const volume = await volumeFor(ctx.db, caller, name, "read", [folder]);
  // No file is below such a folder, and a user's bucket might follow a ".." in it.
  return folder === "" || isKey(folder) ? listOn(ctx, volume, listing) : { items: [] };
}

export async function listFolder(ctx: Context, caller: Caller, name: string, query: ListQuery): Promise<Page<Entry>> {
  const folder = withoutOuterSlashes(query.folder);
  if (folder !== "") checkPath(folder);
  const volume = await volumeFor(ctx.db, caller, name, "read", [folder]);
  const { cursor, limit, recursive, search } = query;
  const listing = { prefix: asFolder(folder), delimiter: recursive ? undefined : "/", cursor, limit };
  const page = await (search ? searchOn(ctx, volume, listing, search) : listOn(ctx, volume, listing));
  const count = query.count ? await countOn(ctx, volume, listing, query, page) : undefined;
  return mapPage({ ...page, count }, (entry): Entry => {
    if (typeof entry === "string") return { kind: "folder", path: entry };
    return entry.path.endsWith("/") && entry.size === 0 ? { kind: "folder", path: entry.path } : entry;
  });
}

/** True of a `path` that has the text after the folder's own name. */
function hasBelow(prefix: string, text: string | undefined): SQL {
  return hasText(text, sql`substr(path, length(${prefix}::text) + 1)`);
}

/** The files at any depth whose paths have the text. A bucket cannot search, so a page of its listing is sifted. */
async function searchOn(ctx: Context, volume: VolumeRow, listing: Listing, text: string): Promise<EntryPage> {
  const { prefix, cursor } = listing;
  if (volume.kind === "external") {
    const page = await listOn(ctx, volume, { prefix, cursor, limit: PAGE_FILES });
    const items = page.items.filter((entry) =>
      pathOfEntry(entry).slice(prefix.length).toLowerCase().includes(text.toLowerCase()),
    );
    return { ...page, items };
  }
  const ahead = sql`
    select path from volume_files where volume_id = ${volume.id} and ${isUnder(prefix)} and path > ${cursor ?? ""}
    order by path offset ${MOST_SEARCHED} limit 1`;
  const [last] = await rows<{ path: string }>(ctx.db, ahead);
  const found = sql`${filesOn(volume.id)} and ${hasBelow(prefix, text)} and ${last ? sql`path <= ${last.path}` : sql`true`}`;
  const page = await listRows(ctx.db, found, { ...listing, delimiter: undefined });
  return { ...page, cursor: page.cursor ?? last?.path };
}

/** A folder's entries are counted by listing them, so only as far as one full page goes. */
async function countOn(
  ctx: Context,
  volume: VolumeRow,
  listing: Listing,
  query: ListQuery,
  page: EntryPage,
): Promise<Count | undefined> {
  const { prefix, delimiter, cursor } = listing;
  const { search } = query;
  if (volume.kind !== "external" && (search || !delimiter)) {
    const isListed = sql`volume_id = ${volume.id} and ${isUnder(prefix)}`;
    return countOf(ctx.db, query, sql`volume_files`, isListed, hasBelow(prefix, search));
  }
  const whole = { prefix, delimiter, limit: PAGE_FILES };
  const isWhole = !cursor && (search || !page.cursor);
  const first = isWhole ? page : await (search ? searchOn(ctx, volume, whole, search) : listOn(ctx, volume, whole));
  // A folder's own marker is not in it.
  return {
    total: first.items.filter((entry) => pathOfEntry(entry) !== prefix).length,
    more: first.cursor !== undefined,
  };
}

/** What is at a path, and the kind of volume that it is on. A user's bucket can have both a file and a folder there. */
export async function lookUpPath(
  ctx: Context,
  caller: Caller,
  name: string,
  { path, prefer }: { path: string; prefer?: "file" | "folder" },
): Promise<PathInfo> {
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const found = path === "" ? undefined : await fileAt(ctx, volume, path);
  const isFolder =
    path === "" ||
    ((!found || prefer === "folder") && (await listOn(ctx, volume, { prefix: `${path}/`, limit: 1 })).items.length > 0);
  const file = isFolder ? undefined : found;
  const { bucket } = volume;
  const address = bucket
    ? `${bucket.endpointUrl ?? "aws"} ${bucketOf(ctx, volume).addressOf(path)}`
    : formatPlace({ volume: volume.id, path });
  return { volumeId: volume.id, volumeKind: volume.kind, address: address.replace(/\/$/, ""), file, isFolder };
}

const LAST_CODE_POINT = 0x10ffff;
const SURROGATES = { first: 0xd800, after: 0xe000 };

/** The least text that is greater than all which start with `prefix`. Nothing if there is none. */
function successor(prefix: string): string | undefined {
  const points = [...prefix];
  const last = points.pop()?.codePointAt(0);
  if (last === undefined) return undefined;
  if (last === LAST_CODE_POINT) return successor(points.join(""));
  return points.join("") + String.fromCodePoint(last + 1 === SURROGATES.first ? SURROGATES.after : last + 1);
}

/** True of a `path` that starts so, in a form that an index can answer. */
export function isUnder(prefix: string): SQL {
  const end = successor(prefix);
  return end === undefined ? sql`path >= ${prefix}` : sql`(path >= ${prefix} and path < ${end})`;
}

/** The folder that a listing rolls a path up into, if it does. */
export function folderIn({ prefix, delimiter }: Listing, path: string): string | undefined {
  const at = delimiter && path.startsWith(prefix) ? path.indexOf(delimiter, prefix.length) : -1;
  return at < 0 ? undefined : path.slice(0, at + (delimiter?.length ?? 0));
}

/** A page of a subquery's `FileFacts`, in the order of their paths. */
export async function listRows(db: Database, all: SQL, listing: Listing): Promise<EntryPage> {
  const found = await rows<FileFacts>(db, pageQuery(all, listing));
  const entries = found.map((row) => folderIn(listing, row.path) ?? asFile(row));
  return toPage(entries, listing, pathOfEntry);
}

/** Selects one more entry than the page holds, in a time that follows the page and not the table. */
function pageQuery(all: SQL, listing: Listing): SQL {
  const { prefix, delimiter } = listing;
  const after = listing.cursor || listing.after || "";
  const limit = listing.limit + 1;
  const from = (start: SQL, count: number): SQL =>
    sql`select * from (${all}) listed where ${isUnder(prefix)} and ${start} order by path limit ${sql.raw(String(count))}`;
  const pastFolder = folderIn(listing, after) === after ? successor(after) : undefined;
  const start = pastFolder === undefined ? sql`path > ${after}` : sql`path >= ${pastFolder}`;
  if (!delimiter) return from(start, limit);
  // Each step is one descent of the index, which leaps over the rest of a folder.
  const at = sql`strpos(substr(last.path, length(${prefix}::text) + 1), ${delimiter}::text)`;
  const leap = sql`case when ${at} > 0 then left(last.path, length(${prefix}::text) + ${at} - 1) || ${successor(delimiter) ?? ""}::text else last.path end`;
  return sql`
    with recursive steps as (
      select first.*, 1 as step from (${from(start, 1)}) first
      union all
      select next.*, step + 1 from steps last cross join lateral (${from(sql`path > last.path and path >= ${leap}`, 1)}) next
      where step < ${limit}
    )
    select * from steps order by step`;
}
