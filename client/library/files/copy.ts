import { existsSync, lstatSync } from "node:fs";
import { realpath, rm, rmdir, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { inBatches } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { type Selection, selector } from "../../../protocol/globs.ts";
import { isPullFolder } from "../../../protocol/left-out.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { VolumeKind } from "../../../protocol/names.ts";
import { asFolder, checkPath, foldersOf } from "../../../protocol/paths.ts";
import { isPlace, parsePlace } from "../../../protocol/places.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { Condition, FileCount, PathInfo } from "../../../protocol/wire/files.ts";
import { type Api, at } from "../api.ts";
import { withTemporaryFolder } from "../local/disk.ts";
import { checkNotEmpty, checkUnchanged, type SourceFile, scan } from "../local/scan.ts";
import { checkNoLinkFromRelease } from "../pull/folders.ts";
import {
  checkChange,
  deleteAt,
  filesAtPlace,
  lookUp,
  type NamedFile,
  needsRecursion,
  noLocalEtag,
  type RoutedFile,
} from "./places.ts";
import { copyLocalFiles, saveFiles } from "./saving.ts";
import {
  type Copying,
  type CopyResult,
  type WriteOptions,
  writeHeldFiles,
  writeLocalFiles,
  writeToBucket,
} from "./writing.ts";

export interface CopyOptions extends WriteOptions, Selection {
  /** Needed for a folder. What is in it goes straight into the destination. */
  recursive?: boolean;
}

/** One end of a copy: a place on a volume, or else a path on this machine. */
interface End extends Pick<PathInfo, "address" | "isFolder"> {
  typed: string;
  volume?: { name: string; id: string; kind: VolumeKind };
  path: string;
}

interface Route {
  source: End;
  target: End;
  /** Where the source's file of this name goes. */
  pathFor(name: string): string;
}

/** What a copy takes: the files of this machine, or those that a volume holds, with its folder markers. */
type Files = { local: SourceFile[]; held?: undefined } | { held: NamedFile[]; markers: string[] };

/** What goes through this machine on its way to a user's bucket is held on its disk this much at a time. */
const RELAYED_AT_ONCE = { count: PAGE_FILES, weight: 2 ** 30 };

async function endAt(api: Api, typed: string): Promise<End> {
  if (isPlace(typed)) {
    const place = parsePlace(typed);
    const { volumeId: id, volumeKind: kind, address, isFolder } = await lookUp(api, typed);
    return { typed, volume: { name: place.volume, id, kind }, path: place.path, address, isFolder };
  }
  if (/^\w+:\/\//.test(typed))
    throw new WarmstartError(
      "invalid",
      `${typed} is neither a path nor a vol:// place.`,
      "Register a bucket with `warmstart volume create`.",
    );
  const isFolder = (await stat(typed).catch(ignoring("ENOENT", "ENOTDIR")))?.isDirectory() ?? false;
  return { typed, path: typed, address: await realpath(typed).catch(() => resolve(typed)), isFolder };
}

function below({ volume, path }: End, name: string): string {
  return volume ? asFolder(path) + name : join(path, name);
}

function isWithin(inner: End, outer: End): boolean {
  return `${inner.address}/`.startsWith(`${outer.address.replace(/\/$/, "")}/`);
}

/** A file goes into the destination if that is a folder, and otherwise takes its name. */
async function routeOf(api: Api, from: string, to: string): Promise<Route> {
  const [source, named] = [await endAt(api, from), await endAt(api, to)];
  const name = basename(source.path);
  const goesInto = !source.isFolder && (named.isFolder || to.endsWith("/"));
  const target = goesInto
    ? { ...named, path: below(named, name), address: `${named.address.replace(/\/$/, "")}/${name}` }
    : named;
  if (isWithin(target, source)) throw new WarmstartError("invalid", `${from} cannot go onto or into itself.`);
  return { source, target, pathFor: (each) => (source.isFolder ? below(target, each) : target.path) };
}

async function filesOf(api: Api, { volume, path, typed, isFolder }: End, options: CopyOptions): Promise<Files> {
  if (isFolder && !options.recursive) throw needsRecursion(typed);
  if (!volume) {
    const { files, leftOut, unmatched } = await scan(path, options, isPullFolder);
    if (leftOut.length > 0) options.onNote?.(`Left out: ${leftOut.join(", ")}.`);
    for (const note of unmatched) options.onNote?.(note);
    return { local: files };
  }
  const { files, markers } = await filesAtPlace(api, typed);
  const isSelected = selector(options);
  const held = files.filter(({ name }) => isSelected(name));
  const names = files.map(({ name }) => name);
  const unmatched = describeUnmatched(options.include, names);
  checkNotEmpty({ files: held, deselected: held.length < files.length ? [typed] : [], unmatched }, typed, options);
  for (const note of unmatched) options.onNote?.(note);
  // A user's bucket can hold keys that would lead out of the destination.
  for (const { name } of held) checkPath(name);
  return { held, markers };
}

async function transfer(start: Omit<Copying, "result">, route: Route, files: Files): Promise<CopyResult> {
  const { source, target, pathFor } = route;
  const all = files.held ?? files.local;
  const result = { files: all.length, bytes: totalSize(all), unchanged: 0, bytesTransferred: 0 };
  const copying = { ...start, result };
  const [from = "", to] = [source.volume?.name, target.volume];
  if (!to) {
    const names = files.held?.map(({ name }) => name) ?? all.map(({ path }) => path);
    checkLocalConditions(names.map(pathFor), start.options);
    if (source.isFolder) checkNoLinkFromRelease(target.path, names);
  }
  if (files.held) {
    const held = files.held.map((file) => ({ ...file, location: pathFor(file.name) }));
    if (!to) await saveFiles(copying, from, held);
    else await (to.kind === "external" ? relayToBucket : writeHeldFiles)(copying, to.name, from, held);
  } else {
    const local = files.local.map((file) => ({ ...file, path: pathFor(file.path) }));
    if (!to) await copyLocalFiles(copying, local);
    else await (to.kind === "external" ? writeToBucket : writeLocalFiles)(copying, to.name, local);
  }
  return result;
}

function checkLocalConditions(locations: string[], { ifAbsent, ifEtag }: Condition): void {
  if (ifEtag !== undefined) throw noLocalEtag();
  const taken = ifAbsent ? locations.find((location) => existsSync(location)) : undefined;
  if (taken) throw new WarmstartError("precondition_failed", `${taken} exists already, so nothing was changed.`);
}

/** No job writes to a user's bucket, so the bytes come through this machine. */
async function relayToBucket(copying: Copying, volume: string, source: string, files: RoutedFile[]): Promise<void> {
  const batches = inBatches(files, ({ size }) => size, RELAYED_AT_ONCE);
  // A single batch is checked once its files are here, and their digests are known.
  if (batches.length > 1)
    await checkChange(copying.api, volume, { files: files.map(({ location: path, digest }) => ({ path, digest })) });
  // Only the upload counts towards the result.
  const uncounted = { ...copying, result: { ...copying.result } };
  for (const batch of batches) {
    await withTemporaryFolder(async (folder) => {
      const numbered = batch.map((file, at) => ({ ...file, location: join(folder, String(at)) }));
      await saveFiles(uncounted, source, numbered);
      const saved = (await scan(folder, {})).files;
      const local = saved.map((file) => ({ ...file, path: batch[Number(file.path)]?.location ?? "" }));
      await writeToBucket(copying, volume, local);
    });
  }
}

export async function copy(api: Api, from: string, to: string, options: CopyOptions): Promise<CopyResult> {
  const route = await routeOf(api, from, to);
  return transfer({ api, options, isMove: false }, route, await filesOf(api, route.source, options));
}

/** Inside one global or network volume it is an atomic rename. Otherwise it copies, and then deletes what it copied. */
export async function move(api: Api, from: string, to: string, options: WriteOptions): Promise<CopyResult> {
  const route = await routeOf(api, from, to);
  const { source, target } = route;
  const { volume } = source;
  if (volume && volume.id === target.volume?.id && volume.kind !== "external" && source.path !== "") {
    const body = { from: source.path, to: target.path, ifAbsent: options.ifAbsent, ifEtag: options.ifEtag };
    const count = await api.call<FileCount>("POST", at`/volumes/${volume.name}/renames`, { body, once: true });
    return { ...count, unchanged: 0, bytesTransferred: 0 };
  }
  if (source.isFolder && isWithin(source, target)) {
    const message = `${from} is inside ${to}, and only a global or network volume can move a folder up safely.`;
    throw new WarmstartError("invalid", message);
  }
  const files = await filesOf(api, source, { ...options, recursive: true });
  if (!files.held && !target.volume) await checkNotLinked(files.local, route.pathFor);
  if (volume?.kind === "external")
    await checkChange(api, volume.name, source.isFolder ? { folder: source.path } : { files: [{ path: source.path }] });
  const result = await transfer({ api, options, isMove: true }, route, files);
  if (!files.held) await removeCopied(source, files.local);
  else {
    const copied = files.held.map(({ path, etag }) => ({ path, ifEtag: etag }));
    await deleteAt(api, volume?.name ?? "", copied, files.markers);
  }
  return result;
}

/** A destination that is a link to its source would count as unchanged, and the only copy would be deleted. */
async function checkNotLinked(files: SourceFile[], targetOf: (name: string) => string): Promise<void> {
  for (const { path, location } of files) {
    const isSame = (await realpath(targetOf(path)).catch(() => "")) === (await realpath(location));
    if (isSame) throw new WarmstartError("invalid", `${location} and ${targetOf(path)} are the same file.`);
  }
}

/** A link is removed, and never what it leads to. A folder stays if something in it was not copied. */
async function removeCopied({ path, isFolder }: End, files: SourceFile[]): Promise<void> {
  await checkUnchanged(files);
  const top = resolve(path);
  const folders = new Set<string>();
  for (const file of files) {
    // The folders from the top down to the file. If one is a link, that is removed and not the file.
    const way = isFolder ? [top, ...foldersOf(file.path).map((folder) => join(top, folder))] : [];
    const end = way.findIndex((folder) => !lstatSync(folder, { throwIfNoEntry: false })?.isDirectory());
    for (const folder of end < 0 ? way : way.slice(0, end)) folders.add(folder);
    await rm(way[end] ?? file.location, { force: true });
  }
  for (const folder of [...folders].sort().reverse()) await rmdir(folder).catch(ignoring("ENOTEMPTY", "EEXIST"));
}
