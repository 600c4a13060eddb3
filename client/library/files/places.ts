// Looks up, lists and deletes what is at a place: a path on a volume, or on this machine.

import { lstat, readdir, rm, stat } from "node:fs/promises";
import { basename, join, posix, relative } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, comparePaths } from "../../../protocol/paths.ts";
import { formatPlace, isPlace, type Place, parsePlace } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type * as wire from "../../../protocol/wire/files.ts";
import { type Api, at, queryOf, type SearchOptions } from "../api.ts";
import { stampOf } from "../local/disk.ts";

/** A file at or below a place. Its `name` is its path from there or, if the place is that file, its last segment. */
export type NamedFile = wire.VolumeFile & { name: string };

/** A file of a volume, and where it is to be copied to. */
export type RoutedFile = wire.VolumeFile & { location: string };

/** Where a user's bucket has a file and a folder of one name, a slash at the end means the folder. */
export function lookUp(api: Api, typed: string): Promise<wire.PathInfo> {
  const { volume, path } = parsePlace(typed);
  return api.call("GET", at`/volumes/${volume}/path?path=${path}&prefer=${typed.endsWith("/") ? "folder" : "file"}`);
}

function listEntries(api: Api, { volume, path }: Place, recursive: boolean, search?: string): Promise<wire.Entry[]> {
  return api.list(at`/volumes/${volume}/files` + queryOf({ folder: path, recursive, search }));
}

function nothingAt(typed: string): WarmstartError {
  return new WarmstartError("not_found", `There is no file or folder ${typed}.`, "`warmstart ls` shows what there is.");
}

export function needsRecursion(typed: string): WarmstartError {
  return new WarmstartError("invalid", `${typed} is a folder.`, "Pass -r to take all that is in it.");
}

/** The file at a place, or all those below it, and apart from them the empty objects that mark folders. */
export async function filesAtPlace(
  api: Api,
  typed: string,
  isRecursive = true,
): Promise<wire.PathInfo & { files: NamedFile[]; markers: string[] }> {
  const [place, info] = [parsePlace(typed), await lookUp(api, typed)];
  if (info.file) return { ...info, files: [{ ...info.file, name: posix.basename(place.path) }], markers: [] };
  if (!info.isFolder) throw nothingAt(formatPlace(place));
  if (!isRecursive) throw needsRecursion(formatPlace(place));
  const entries = await listEntries(api, place, true);
  const files = entries
    .filter((entry) => entry.kind === "file")
    .map((file) => ({ ...file, name: file.path.slice(asFolder(place.path).length) }));
  return { ...info, files, markers: entries.flatMap(({ kind, path }) => (kind === "folder" ? [path] : [])) };
}

export async function signedFiles(
  api: Api,
  volume: string,
  paths: string[],
  signal?: AbortSignal,
): Promise<wire.SignedFile[]> {
  const request = { body: { paths }, signal };
  return (await api.call<{ files: wire.SignedFile[] }>("POST", at`/volumes/${volume}/reads`, request)).files;
}

/** Fails if an endpoint needs one of these files in a user's bucket, before a change that takes many requests begins. */
export async function checkChange(api: Api, volume: string, change: wire.ChangeCheck): Promise<void> {
  const bodies = "files" in change ? inPages(change.files, PAGE_FILES).map((files) => ({ files })) : [change];
  for (const body of bodies) await api.call("POST", at`/volumes/${volume}/checks`, { body });
}

export function totalCount(parts: wire.FileCount[]): wire.FileCount {
  return { files: sum(parts, ({ files }) => files), bytes: sum(parts, ({ bytes }) => bytes) };
}

type Deletions = wire.DeleteRequest["files"];

/** Deletes files, and then the empty objects that mark their folders. */
export async function deleteAt(api: Api, volume: string, files: Deletions, markers: string[]): Promise<wire.FileCount> {
  const counts: wire.FileCount[] = [];
  for (const page of inPages([...files, ...markers.map((path) => ({ path }))], PAGE_FILES))
    counts.push(await api.call("POST", at`/volumes/${volume}/deletions`, { body: { files: page } }));
  return totalCount(counts);
}

/** A search goes to any depth, and looks at the part of each path that is below the folder. */
export type ListOptions = SearchOptions & { recursive?: boolean };

/** What is in a folder, here or on a volume. For a file, that file. */
export async function list(api: Api, typed: string, { recursive = false, search }: ListOptions): Promise<wire.Entry[]> {
  const isRecursive = recursive || Boolean(search);
  const isFound = (name: string): boolean => !search || name.toLowerCase().includes(search.toLowerCase());
  if (!isPlace(typed))
    return (await listLocal(typed, isRecursive)).filter(({ path }) => isFound(relative(typed, path) || basename(path)));
  const place = parsePlace(typed);
  const { file, isFolder } = await lookUp(api, typed);
  if (file) return isFound(posix.basename(file.path)) ? [file] : [];
  if (!isFolder) throw nothingAt(typed);
  const entries = await listEntries(api, place, isRecursive, search);
  return entries.filter(({ kind, path }) => kind === "file" || (!isRecursive && path !== asFolder(place.path)));
}

async function listLocal(location: string, isRecursive: boolean): Promise<wire.Entry[]> {
  const top = await stat(location).catch(ignoring("ENOENT", "ENOTDIR"));
  if (!top) throw nothingAt(location);
  const inside = top.isDirectory() && (await readdir(location, { recursive: isRecursive, withFileTypes: true }));
  const paths = inside ? inside.map(({ parentPath, name }) => join(parentPath, name)) : [location];
  const entries: wire.Entry[] = [];
  for (const path of paths.sort(comparePaths)) {
    const stats = await stat(path, { bigint: true }).catch(() => lstat(path, { bigint: true }));
    const file = { path, size: Number(stats.size), etag: stampOf(stats), modifiedAt: stats.mtime.toISOString() };
    if (!stats.isDirectory()) entries.push({ kind: "file", ...file, contentType: "application/octet-stream" });
    else if (!isRecursive) entries.push({ kind: "folder", path: `${path}/` });
  }
  return entries;
}

export async function remove(
  api: Api,
  typed: string,
  { recursive = false, ifEtag }: { recursive?: boolean; ifEtag?: string },
): Promise<wire.FileCount> {
  if (isPlace(typed)) {
    const place = parsePlace(typed);
    const { files, markers, isFolder, volumeKind } = await filesAtPlace(api, typed, recursive);
    if (isFolder && volumeKind === "external") await checkChange(api, place.volume, { folder: place.path });
    const deletions = files.map(({ path }) => ({ path, ifEtag }));
    return deleteAt(api, place.volume, deletions, markers);
  }
  if (ifEtag !== undefined) throw noLocalEtag();
  const top = await lstat(typed).catch(ignoring("ENOENT", "ENOTDIR"));
  if (!top) throw nothingAt(typed);
  if (top.isDirectory() && !recursive) throw needsRecursion(typed);
  const sizes = top.isDirectory()
    ? (await listLocal(typed, true)).map((entry) => (entry.kind === "file" ? entry.size : 0))
    : [top.size];
  await rm(typed, { recursive });
  return { files: sizes.length, bytes: sum(sizes, Number) };
}

export function noLocalEtag(): WarmstartError {
  return new WarmstartError("invalid", "Only a file on a volume has an etag to match.");
}
