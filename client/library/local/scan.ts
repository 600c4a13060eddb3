import { isUtf8 } from "node:buffer";
import { type BigIntStats, existsSync } from "node:fs";
import { lstat, readdir, readlink } from "node:fs/promises";
import { basename, dirname, join, posix, resolve } from "node:path";
import { inParallel } from "../../../protocol/batches.ts";
import { checkFileCount } from "../../../protocol/bounds.ts";
import type { FileKind } from "../../../protocol/checksums.ts";
import { badSource, codeOf, messageOf, type WarmstartError } from "../../../protocol/errors.ts";
import type { Listed } from "../../../protocol/formats/inspect.ts";
import {
  describeSelection,
  isNarrowed,
  type Matcher,
  pathMatcher,
  type Selection,
  selector,
} from "../../../protocol/globs.ts";
import { isClutter, onlyCredentials, takenOf } from "../../../protocol/left-out.ts";
import { MAX_PACK_ENTRIES } from "../../../protocol/limits.ts";
import { addWithFolders, asFolder, checkPath, checkPathOf, comparePaths } from "../../../protocol/paths.ts";
import { counted } from "../../../protocol/quantities.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import { holdsCredentials } from "./credentials.ts";
import { stampOf, statOf } from "./disk.ts";
import { executablesAmong, type FoundFile } from "./executables.ts";
import type { Sums } from "./file-sums.ts";

export interface SourceFile extends Listed {
  kind?: FileKind;
  stamp: string;
}

export type SummedFile = SourceFile & Sums;

export interface PackEntry extends SourceFile {
  type: "File" | "Directory" | "SymbolicLink";
  mode: number;
  target?: string;
}

export interface Pack {
  path: string;
  entries: PackEntry[];
}

export interface Scan<File extends Listed = SourceFile> {
  files: File[];
  packs: Pack[];
  /** Only those that hold nothing at all. A folder whose files were all left out is left out too. */
  emptyFolders: string[];
  /** Never part of a model: tools' own folders, and what is neither file nor folder. */
  leftOut: string[];
  /** Left out too, since a version goes to every worker. */
  credentials: string[];
  /** Files and folders that the globs passed over. */
  deselected: string[];
  /** A sentence for each glob of `include` that matches nothing. */
  unmatched: string[];
}

export function emptyScan<File extends Listed>(): Scan<File> {
  return { files: [], packs: [], emptyFolders: [], leftOut: [], credentials: [], deselected: [], unmatched: [] };
}

type ScanOptions = Selection & { pack?: string[]; from?: string; isVersion?: boolean };

const STATS_AT_ONCE = 8;

/**
 * Lists what a publish or a copy takes from a folder or a file. Outside packs, links are followed, as a Hugging Face
 * cache needs. Only a version leaves credentials out: a copy is a backup or half of a move, and has to be whole.
 * Only a version has executables and empty folders.
 */
export async function scan(source: string, selection: ScanOptions, isLeftOut = isClutter): Promise<Scan> {
  const packs = await packsIn(source, selection.pack ?? []);
  const { found, loose } = await walk(source, packs, selection, isLeftOut);
  for (const pack of packs) checkPack(pack);
  const taken = [...found.files, ...packs.flatMap(({ entries }) => entries)].map(({ path }) => path);
  const seen = taken.concat(found.emptyFolders, found.deselected, found.credentials);
  found.unmatched = describeUnmatched(selection.include, seen.sort());
  checkNotEmpty(found, source, selection);

  const executables = await executablesAmong(selection.isVersion ? loose : []);
  for (const file of found.files) if (executables.has(file.path)) file.kind = "executable";
  found.files.sort((a, b) => comparePaths(a.path, b.path));
  found.leftOut.sort(comparePaths);
  found.credentials.sort(comparePaths);
  return found;
}

/** Sorts each entry under `source` into one list of a scan. `loose` are all the files outside packs, selected or not. */
async function walk(
  source: string,
  packs: Pack[],
  selection: ScanOptions,
  isLeftOut: (name: string) => boolean,
): Promise<{ found: Scan; loose: FoundFile[] }> {
  const found: Scan = { ...emptyScan(), packs };
  const loose: FoundFile[] = [];
  const isSelected = selector(selection);
  const isExcluded = pathMatcher(selection.exclude ?? []);

  const root = await follow(source);
  const top = root.isDirectory() ? source : dirname(source);
  /** The folders of credentials that a glob names, each with what it takes of them. */
  const named = new Map<string, Matcher>();

  function isLeftOutAsCredential(location: string, path: string, isFolder: boolean, isPacked: boolean): boolean {
    if (!selection.isVersion || !(isFolder || isSelected(path))) return false;
    // A virtual environment is often called .env. What is in it is still judged.
    if (packs.some((pack) => pack.path === path) && existsSync(join(location, "pyvenv.cfg"))) return false;
    const outer = [...named].find(([folder]) => path.startsWith(`${folder}/`))?.[1];
    if (!outer && !holdsCredentials(top, path, location, !isPacked)) return false;
    const isTaken = outer ?? takenOf(path, selection);
    if (isTaken && isFolder && !outer) named.set(path, isTaken);
    if (isTaken && (isFolder || isTaken(path))) return false;
    found.credentials.push(path);
    return true;
  }

  async function visitPacked(location: string, path: string, above: string[], { entries }: Pack): Promise<void> {
    const stats = await lstat(location, { bigint: true });
    if (isLeftOutAsCredential(location, path, stats.isDirectory(), true)) return;
    const entry = { path, location, stamp: stampOf(stats), size: 0, mode: Number(stats.mode) & 0o777 };
    if (!isSelected(path)) found.deselected.push(path);
    else if (stats.isFile()) entries.push({ ...entry, type: "File", size: Number(stats.size) });
    else if (stats.isDirectory()) entries.push({ ...entry, type: "Directory" });
    else if (stats.isSymbolicLink())
      entries.push({ ...entry, type: "SymbolicLink", mode: 0o777, target: await readlink(location) });
    else found.leftOut.push(path);
    if (stats.isDirectory()) await enter(location, `${path}/`, stats, above);
  }

  async function visit(location: string, path: string, above: string[]): Promise<void> {
    const pack = found.packs.find((each) => path.startsWith(asFolder(each.path)));
    if (pack) return visitPacked(location, path, above, pack);
    const stats = await follow(location).catch((error: unknown) => {
      if (isSelected(path) && !isLeftOutAsCredential(location, path, false, false)) throw error;
    });
    if (stats && isLeftOutAsCredential(location, path, stats.isDirectory(), false)) return;
    if (stats?.isDirectory()) {
      const isEmpty = (await enter(location, `${path}/`, stats, above)) === 0;
      if (isEmpty && selection.isVersion && isSelected(path)) {
        checkPath(path);
        found.emptyFolders.push(path);
      }
      return;
    }
    if (stats?.isFile()) loose.push({ path, location, mode: Number(stats.mode) });
    if (!stats || !isSelected(path)) found.deselected.push(path);
    else if (!stats.isFile()) found.leftOut.push(path);
    else {
      checkPath(path);
      found.files.push({ path, location, size: Number(stats.size), stamp: stampOf(stats) });
      if (selection.isVersion) checkFileCount(found.files.length + found.packs.length, source);
    }
  }

  /** Visits all that is in a folder, and gives how many entries it has. `above` identifies the folders that it is in. */
  async function enter(location: string, prefix: string, { dev, ino }: BigIntStats, above: string[]): Promise<number> {
    const identity = `${dev}:${ino}`;
    if (above.includes(identity))
      throw badSource(
        `The link ${location} makes a loop: it leads to a folder that it is in.`,
        "Remove it, or --exclude it.",
      );
    const names = await readdir(location, "buffer");
    await inParallel(names, above.length < 2 ? STATS_AT_ONCE : 1, async (bytes) => {
      const name = bytes.toString();
      const path = prefix + name;
      if (isLeftOut(name)) found.leftOut.push(path);
      else if (isExcluded(path)) found.deselected.push(path);
      else if (!isUtf8(bytes))
        throw badSource(`The name of ${join(location, name)} is not UTF-8.`, "Rename it, or --exclude it.");
      else await visit(join(location, name), path, [...above, identity]);
    });
    return names.length;
  }

  if (root.isDirectory()) await enter(source, "", root, []);
  else await visit(source, basename(resolve(source)), []);
  return { found, loose };
}

export function checkNotEmpty(
  found: { files: unknown[] } & Partial<Omit<Scan, "files">>,
  source: string,
  selection: Selection & { from?: string },
): void {
  if (found.files.length > 0 || found.packs?.length) return;
  if (selection.from !== undefined && found.emptyFolders?.length) return;
  if (found.credentials?.[0] !== undefined) throw onlyCredentials(source, found.credentials[0]);
  const hint = found.unmatched?.join(" ") || undefined;
  if (isNarrowed(selection) && found.deselected?.length)
    throw badSource(`No file in ${source} matches ${describeSelection(selection)}.`, hint);
  const clutter = found.leftOut?.[0];
  throw badSource(`${source} has no files${clutter ? `, apart from clutter such as ${clutter}` : ""}.`);
}

async function packsIn(source: string, typed: string[]): Promise<Pack[]> {
  const paths = [...new Set(typed.map((each) => posix.normalize(each.trim()).replace(/(?<=.)\/$/, "")))];
  for (const path of paths) {
    checkPathOf({ path, kind: "pack" });
    if (!(await follow(join(source, path))).isDirectory())
      throw badSource(`--pack ${path} is not a folder of ${source}.`);
    const outer = paths.find((other) => other !== path && path.startsWith(asFolder(other)));
    if (outer) throw badSource(`--pack ${path} is inside --pack ${outer}.`, "Name only one of them.");
  }
  return paths.map((path) => ({ path, entries: [] }));
}

function checkPack({ path, entries }: Pack): void {
  if (entries.every(({ type }) => type === "Directory")) throw badSource(`--pack ${path} has no files.`);
  const paths = new Set<string>();
  for (const entry of entries) addWithFolders(paths, entry.path.slice(asFolder(path).length));
  if (paths.size > MAX_PACK_ENTRIES)
    throw badSource(
      `--pack ${path} has more than ${counted(MAX_PACK_ENTRIES, "entry")}.`,
      "Pack the folders in it one by one.",
    );
  for (const entry of entries) checkPath(entry.path);
}

async function follow(location: string): Promise<BigIntStats> {
  try {
    return await statOf(location);
  } catch (error) {
    if (codeOf(error) === "ELOOP") throw badSource(`The link ${location} makes a loop.`, "Remove it, or --exclude it.");
    if (codeOf(error) !== "ENOENT") throw badSource(`Cannot read ${location}: ${messageOf(error)}`);
    const target = await readlink(location).catch(() => undefined);
    if (target === undefined) throw badSource(`There is no file or folder ${location}.`);
    throw badSource(
      `The link ${location} is dangling: there is no ${target}.`,
      "If it is part of a download, finish that first.",
    );
  }
}

/** Fails if a file is not as the scan found it, since then its sums and its bytes may not belong together. */
export function checkUnchanged(files: readonly SourceFile[]): Promise<void> {
  return inParallel(files, STATS_AT_ONCE, async (file) => {
    const stats = await statOf(file.location).catch(() => undefined);
    if (!stats || stampOf(stats) !== file.stamp) throw changed(file);
  });
}

export function changed({ location }: SourceFile): WarmstartError {
  return badSource(
    `${location} changed while it was being read, so nothing was made.`,
    "Try again once nothing is writing to it.",
  );
}
