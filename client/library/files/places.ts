import { posix } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder } from "../../../protocol/paths.ts";
import { formatPlace, type Place } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type {
  ChangeCheck,
  DeleteRequest,
  Entry,
  FileCount,
  PathInfo,
  SignedFile,
  VolumeFile,
} from "../../../protocol/wire/files.ts";
import { type Api, at } from "../api.ts";

/** A file at or below a place. Its `name` is its path from there or, if the place is that file, its last segment. */
export type NamedFile = VolumeFile & { name: string };

/** A file of a volume, and where it is to be copied to. */
export type RoutedFile = VolumeFile & { location: string };

export function lookUp(api: Api, { volume, path }: Place): Promise<PathInfo> {
  return api.call("GET", at`/volumes/${volume}/path?path=${path}`);
}

export function listEntries(api: Api, { volume, path }: Place, isRecursive: boolean): Promise<Entry[]> {
  return api.list(at`/volumes/${volume}/files?folder=${path}&recursive=${String(isRecursive)}`);
}

export function nothingAt(typed: string): WarmstartError {
  return new WarmstartError("not_found", `There is no file or folder ${typed}.`, "`warmstart ls` shows what there is.");
}

export function needsRecursion(typed: string): WarmstartError {
  return new WarmstartError("invalid", `${typed} is a folder.`, "Pass -r to take all that is in it.");
}

/** The file at a place, or all those below it, and apart from them the empty objects that mark folders. */
export async function filesAtPlace(
  api: Api,
  place: Place,
  isRecursive = true,
): Promise<PathInfo & { files: NamedFile[]; markers: string[] }> {
  const info = await lookUp(api, place);
  if (info.file) return { ...info, files: [{ ...info.file, name: posix.basename(place.path) }], markers: [] };
  if (!info.isFolder) throw nothingAt(formatPlace(place));
  if (!isRecursive) throw needsRecursion(formatPlace(place));
  const entries = await listEntries(api, place, true);
  return {
    ...info,
    files: entries.flatMap((entry) =>
      entry.kind === "file" ? [{ ...entry, name: entry.path.slice(asFolder(place.path).length) }] : [],
    ),
    markers: entries.flatMap(({ kind, path }) => (kind === "folder" ? [path] : [])),
  };
}

export async function signedFiles(
  api: Api,
  volume: string,
  paths: string[],
  signal?: AbortSignal,
): Promise<SignedFile[]> {
  const request = { body: { paths }, signal };
  return (await api.call<{ files: SignedFile[] }>("POST", at`/volumes/${volume}/reads`, request)).files;
}

/** Fails if an endpoint needs one of these files in a user's bucket, before a change that takes many requests begins. */
export async function checkChange(api: Api, volume: string, change: ChangeCheck): Promise<void> {
  const bodies = "files" in change ? inPages(change.files, PAGE_FILES).map((files) => ({ files })) : [change];
  for (const body of bodies) await api.call("POST", at`/volumes/${volume}/checks`, { body });
}

export async function deleteAt(api: Api, volume: string, files: DeleteRequest["files"]): Promise<FileCount> {
  const counts: FileCount[] = [];
  for (const page of inPages(files, PAGE_FILES))
    counts.push(await api.call("POST", at`/volumes/${volume}/deletions`, { body: { files: page } }));
  return { files: sum(counts, ({ files }) => files), bytes: sum(counts, ({ bytes }) => bytes) };
}
