import { abridged, WarmstartError } from "./errors.ts";
import { MAX_PATH_BYTES, MAX_SEGMENT_BYTES } from "./limits.ts";

/** Where a pull keeps its own state, at the top of the worker's folder. */
export const STATE_FOLDER = ".warmstart";
/** Starts the name of the folder in which a pull stages files behind a link. */
export const STAGING_PREFIX = ".warmstart-staging-";

function flawOf(path: string): string | undefined {
  if (Buffer.byteLength(path) > MAX_PATH_BYTES) return `it is longer than ${MAX_PATH_BYTES} bytes`;
  const segments = path.split("/");
  if (path === "") return "it is empty";
  if (path.startsWith("/")) return "it is absolute";
  if (path.includes("\0")) return "it holds a NUL";
  if (!path.isWellFormed()) return "it is not valid Unicode";
  if (segments.includes("..")) return 'it has a ".." segment';
  if (segments.includes(".") || segments.includes("")) return 'it has an empty or "." segment';
  if (segments[0]?.toLowerCase() === STATE_FOLDER) return `${STATE_FOLDER} is where a pull keeps its own state`;
  if (segments.some((name) => Buffer.byteLength(name) > MAX_SEGMENT_BYTES)) {
    return `a name in it is longer than ${MAX_SEGMENT_BYTES} bytes`;
  }
  return undefined;
}

/** Refuses a path that could leave its folder or could not be written there. Paths are never normalised. */
export function checkPath(path: string): void {
  const flaw = flawOf(path);
  if (flaw) throw new WarmstartError("invalid", `The path ${JSON.stringify(abridged(path))} cannot be used: ${flaw}.`);
}

const TRAILING_SLASH = /(?<=[^/])\/$/;

/** Checks a path on a volume, which may end in a slash if it marks a folder. */
export function checkKey(key: string): void {
  checkPath(key.replace(TRAILING_SLASH, ""));
}

export function isKey(key: string): boolean {
  return flawOf(key.replace(TRAILING_SLASH, "")) === undefined;
}

/** The path of a pack that is unpacked at the top. Any other has the path of its folder. */
export const TOP_PACK = ".";

export function checkPathOf({ path, kind }: Entry): void {
  if (kind !== "pack" || path !== TOP_PACK) checkPath(path);
}

export function withoutOuterSlashes(path: string): string {
  return path.replace(/^\/+|(?<!\/)\/+$/g, "");
}

/** What the paths in a folder start with. */
export function asFolder(path: string): string {
  return path === "" || path === TOP_PACK ? "" : `${path}/`;
}

export function nameOf(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** The folders that lead to a path: `a` and `a/b` for `a/b/c`. */
export function foldersOf(path: string): string[] {
  const folders: string[] = [];
  for (let at = path.indexOf("/"); at >= 0; at = path.indexOf("/", at + 1)) folders.push(path.slice(0, at));
  return folders;
}

/** Adds a path and the folders that lead to it, to a set that was filled in this way. */
export function addWithFolders(paths: Set<string>, path: string): void {
  for (let end = path.length; end > 0 && !paths.has(path.slice(0, end)); end = path.lastIndexOf("/", end - 1))
    paths.add(path.slice(0, end));
}

/** Says why these paths cannot share one folder, if they cannot. */
export function collisionIn(paths: readonly string[]): string | undefined {
  const files = new Set<string>();
  for (const path of paths) {
    if (files.has(path)) return `${JSON.stringify(path)} appears twice`;
    files.add(path);
  }
  for (const path of paths) {
    const both = foldersOf(path).find((folder) => files.has(folder));
    if (both !== undefined) return `${JSON.stringify(both)} is both a file and a folder`;
  }
  return undefined;
}

/** Orders by UTF-8 bytes, which is the order of code points and not that of JavaScript's UTF-16 units. */
export function comparePaths(a: string, b: string): number {
  let at = 0;
  while (at < a.length && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

/** A version lists a folder only if it is empty. Any other is implied by the paths in it. */
interface Entry {
  path: string;
  kind?: string;
}

export function withoutFolders<E extends Entry>(entries: readonly E[]): E[] {
  return entries.filter(({ kind }) => kind !== "folder");
}

/** For a list that is merged from several: drops each folder that another entry fills, or that is listed already. */
export function withoutFilledFolders<E extends Entry>(entries: E[]): E[] {
  if (!entries.some(({ kind }) => kind === "folder")) return entries;
  const filled = new Set<string>();
  for (const { path, kind } of entries)
    addWithFolders(filled, kind === "pack" ? path : path.slice(0, Math.max(0, path.lastIndexOf("/"))));
  return entries.filter(({ path, kind }) => kind !== "folder" || (!filled.has(path) && filled.add(path)));
}

export function pathsOf(files: readonly { path: string }[]): string[] {
  return files.map(({ path }) => path);
}
