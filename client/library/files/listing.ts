import { lstat, readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { asFolder, comparePaths } from "../../../protocol/paths.ts";
import { isPlace, parsePlace } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Entry, FileCount } from "../../../protocol/wire/files.ts";
import type { Api } from "../api.ts";
import { stampOf } from "../local/disk.ts";
import { checkChange, deleteAt, filesAtPlace, listEntries, lookUp, needsRecursion, nothingAt } from "./places.ts";

/** What is in a folder, here or on a volume. For a file, that file. */
export async function list(api: Api, typed: string, isRecursive: boolean): Promise<Entry[]> {
  if (!isPlace(typed)) return listLocal(typed, isRecursive);
  const place = parsePlace(typed);
  const { file, isFolder } = await lookUp(api, place);
  if (file) return [file];
  if (!isFolder) throw nothingAt(typed);
  const entries = await listEntries(api, place, isRecursive);
  return entries.filter(({ kind, path }) => kind === "file" || (!isRecursive && path !== asFolder(place.path)));
}

async function listLocal(location: string, isRecursive: boolean): Promise<Entry[]> {
  const top = await stat(location).catch(ignoring("ENOENT", "ENOTDIR"));
  if (!top) throw nothingAt(location);
  const paths = top.isDirectory()
    ? (await readdir(location, { recursive: isRecursive, withFileTypes: true })).map(({ parentPath, name }) =>
        join(parentPath, name),
      )
    : [location];
  const entries: Entry[] = [];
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
): Promise<FileCount> {
  if (isPlace(typed)) {
    const place = parsePlace(typed);
    const { files, markers, isFolder, volumeKind } = await filesAtPlace(api, place, recursive);
    if (isFolder && volumeKind === "external") await checkChange(api, place.volume, { folder: place.path });
    return deleteAt(api, place.volume, [
      ...files.map(({ path }) => ({ path, ifEtag })),
      ...markers.map((path) => ({ path })),
    ]);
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
