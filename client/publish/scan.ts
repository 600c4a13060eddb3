import { isUtf8 } from "node:buffer";
import type { BigIntStats } from "node:fs";
import { readdir, readlink, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { inParallel } from "../../protocol/batches.ts";
import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { describeSelection, isNarrowed, pathMatcher, type Selection, selector } from "../../protocol/globs.ts";
import { checkPath, comparePaths, STATE_FOLDER } from "../../protocol/paths.ts";
import type { LocalFile } from "../file-sums.ts";
import { stampOf } from "../stamp.ts";

export interface SourceFile extends LocalFile {
  path: string;
  stamp: string;
}

export interface Scan {
  files: SourceFile[];
  /** Never part of a model: tools' own folders, and what is neither file nor folder. */
  leftOut: string[];
  /** Files and folders that the globs passed over. */
  deselected: string[];
}

const CLUTTER = new Set([".git", ".cache", "__pycache__", ".DS_Store", STATE_FOLDER]);
const STATS_AT_ONCE = 8;

export function badSource(message: string, hint?: string): WarmstartError {
  return new WarmstartError("bad_source", message, hint);
}

/** Lists what a publish takes from a folder or a file. Links are followed, as a Hugging Face cache needs. */
export async function scan(source: string, selection: Selection): Promise<Scan> {
  const found: Scan = { files: [], leftOut: [], deselected: [] };
  const isSelected = selector(selection);
  const isExcluded = pathMatcher(selection.exclude ?? []);

  async function visit(location: string, path: string, above: string[]): Promise<void> {
    const stats = await follow(location).catch((error: unknown) => {
      if (isSelected(path)) throw error;
    });
    if (stats?.isDirectory()) return enter(location, `${path}/`, stats, above);
    if (!stats || !isSelected(path)) found.deselected.push(path);
    else if (!stats.isFile()) found.leftOut.push(path);
    else {
      checkPath(path);
      found.files.push({ path, location, size: Number(stats.size), stamp: stampOf(stats) });
    }
  }

  async function enter(location: string, prefix: string, { dev, ino }: BigIntStats, above: string[]): Promise<void> {
    const identity = `${dev}:${ino}`;
    if (above.includes(identity))
      throw badSource(
        `The link ${location} makes a loop: it leads to a folder that it is in.`,
        "Remove it, or --exclude it.",
      );
    await inParallel(await readdir(location, "buffer"), above.length < 2 ? STATS_AT_ONCE : 1, async (bytes) => {
      const name = bytes.toString();
      const path = prefix + name;
      if (CLUTTER.has(name)) found.leftOut.push(path);
      else if (isExcluded(path)) found.deselected.push(path);
      else if (!isUtf8(bytes))
        throw badSource(`The name of ${join(location, name)} is not UTF-8.`, "Rename it, or --exclude it.");
      else await visit(join(location, name), path, [...above, identity]);
    });
  }

  const root = await follow(source);
  if (root.isDirectory()) await enter(source, "", root, []);
  else await visit(source, basename(resolve(source)), []);
  if (found.files.length === 0) {
    const isByGlobs = isNarrowed(selection) && found.deselected.length > 0;
    throw badSource(
      isByGlobs
        ? `No file in ${source} matches ${describeSelection(selection)}.`
        : `${source} has no files to publish.`,
    );
  }
  found.files.sort((a, b) => comparePaths(a.path, b.path));
  found.leftOut.sort(comparePaths);
  return found;
}

async function follow(location: string): Promise<BigIntStats> {
  try {
    return await stat(location, { bigint: true });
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
    const stats = await stat(file.location, { bigint: true }).catch(() => undefined);
    if (!stats || stampOf(stats) !== file.stamp) throw changed(file);
  });
}

export function changed({ location }: SourceFile): WarmstartError {
  return badSource(
    `${location} changed while it was being read, so no version was made.`,
    "Publish again once nothing is writing to it.",
  );
}
