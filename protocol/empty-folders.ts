// A version lists a folder only if it is empty. Any other is implied by the paths in it.

import type { FileKind } from "./checksums.ts";
import { addWithFolders } from "./paths.ts";

interface Entry {
  path: string;
  kind?: FileKind;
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
