// What tools leave among a model's files. It is never part of a version.

import { groupBy } from "./batches.ts";
import { foldersOf, STAGING_PREFIX, STATE_FOLDER } from "./paths.ts";

const NAMES = new Set([".git", ".cache", "__pycache__", ".DS_Store"]);
/** Where a disk or an archive cannot hold a file's attributes, macOS puts them beside it under this prefix. */
const SIDECAR_PREFIX = "._";
const MOST_NAMED = 5;

const nameOf = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

/** A folder that a pull keeps for itself. */
export function isPullFolder(name: string): boolean {
  return name === STATE_FOLDER || name.startsWith(STAGING_PREFIX);
}

export function isClutter(name: string): boolean {
  return NAMES.has(name) || name.startsWith(SIDECAR_PREFIX) || isPullFolder(name);
}

/** The path itself, or the folder above it, that is clutter. */
export function clutterAt(path: string): string | undefined {
  return [...foldersOf(path), path].find((each) => isClutter(nameOf(each)));
}

export function describeLeftOut(paths: string[]): string[] {
  const more = paths.length > MOST_NAMED ? `, and ${paths.length - MOST_NAMED} more` : "";
  // One of each name comes first, so that a hundred __pycache__ folders do not hide the rest.
  const firsts = [...groupBy(paths, nameOf).values()].map(([path]) => path);
  const named = [...new Set([...firsts, ...paths])].slice(0, MOST_NAMED);
  return paths.length > 0 ? [`Left out: ${named.join(", ")}${more}.`] : [];
}
