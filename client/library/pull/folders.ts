// Which links a pull may write through: the user's own, and never one that came in a release's pack.

import { lutimesSync, realpathSync, statSync, symlinkSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { basename, dirname, join, relative, resolve } from "node:path";
import { WarmstartError } from "../../../protocol/errors.ts";
import { foldersOf } from "../../../protocol/paths.ts";
import { statsAt } from "../local/disk.ts";
import { leavesOf, pullsIn, readState } from "./state.ts";

/** The modification time, in seconds, that marks a link as a pull's. The mark outlives the folder's state. */
const MARK_SECONDS = 1_000_000_000;

export function makeMarkedLink(target: string, location: string): void {
  symlinkSync(target, location);
  lutimesSync(location, MARK_SECONDS, MARK_SECONDS);
}

/** Version 0.1.0 marked none, and a copy may lose the mark, so the state of each folder above is searched too. */
function isFromRelease(link: string): boolean {
  if (Number(statsAt(dirname(link), basename(link))?.mtimeMs) === MARK_SECONDS * 1000) return true;
  for (let dir = link; dir !== dirname(dir); ) {
    dir = dirname(dir);
    const path = relative(dir, link);
    if (pullsIn(readState(dir)).some(({ files }) => leavesOf(files).includes(path))) return true;
  }
  return false;
}

/** For a copy into `dir`, which follows any link but a release's. */
export function checkNoLinkFromRelease(dir: string, paths: string[]): void {
  for (const folder of new Set(paths.flatMap(foldersOf)))
    if (statsAt(dir, folder)?.isSymbolicLink() && isFromRelease(resolve(dir, folder)))
      throw new WarmstartError(
        "conflict",
        `${join(dir, folder)} is a link that a release brought, and nothing is written through those.`,
        "Remove it, or copy to another folder.",
      );
}

/**
 * A `junction` is a mount point, or the user's link to a folder elsewhere: a file cannot be renamed across one.
 * `closed` is whatever a pull may not enter: nothing at all, a file, or any other link.
 */
type Kind = "folder" | "junction" | "closed";

/** The folders under `dir`, each as it was when first asked about. */
export class Folders {
  readonly #kinds = new Map<string, Kind>([[".", "folder"]]);

  constructor(private readonly dir: string) {}

  kindOf(folder: string): Kind {
    const kind = this.#kinds.get(folder) ?? this.#inspect(folder);
    this.#kinds.set(folder, kind);
    return kind;
  }

  /** Whether all the folders above a path are there, and may be entered. */
  canEnter(path: string): boolean {
    return this.kindOf(foldersOf(path).at(-1) ?? ".") !== "closed";
  }

  /** The last junction on the way to a path. Empty if there is none. */
  junctionOf(path: string): string {
    return foldersOf(path).findLast((folder) => this.kindOf(folder) === "junction") ?? "";
  }

  /** Where a path really is. Two paths can be in one place, if two links lead to one folder. */
  realPathOf(path: string): string {
    const junction = this.junctionOf(path);
    return join(realpathSync.native(join(this.dir, junction)), path.slice(junction.length));
  }

  #inspect(folder: string): Kind {
    const stats = this.canEnter(folder) ? statsAt(this.dir, folder) : undefined;
    const location = resolve(this.dir, folder);
    if (stats?.isDirectory())
      return stats.dev === statSync(dirname(location), { bigint: true }).dev ? "folder" : "junction";
    const target = stats?.isSymbolicLink() ? statsAt(location, ".") : undefined;
    if (!target?.isDirectory() || isFromRelease(location)) return "closed";
    // A link back into the folder leads to no other disk, and could reach the pull's own state.
    const isInside = `${realpathSync.native(location)}/`.startsWith(`${realpathSync.native(this.dir)}/`);
    return isInside && target.dev === statsAt(this.dir, ".")?.dev ? "closed" : "junction";
  }
}

/** Fails if the worker's own files stand where `paths` need a folder or a file. The `outgoing` paths will be gone. */
export async function checkNoObstacles(dir: string, paths: string[], outgoing: Set<string>): Promise<void> {
  const leftAlone = "No pull wrote it, so it is left alone. Move it, and pull again.";
  const badLink = `A link is followed only if you made it, and it leads to a folder outside ${dir}. Mend it or remove it.`;
  const inTheWay = (path: string, of: string, hint: string): WarmstartError =>
    new WarmstartError("conflict", `${join(dir, path)} is in the way of ${of}.`, hint);
  const folders = new Folders(dir);
  for (const folder of new Set(paths.flatMap(foldersOf))) {
    const found = folders.kindOf(folder) === "closed" && folders.canEnter(folder) && statsAt(dir, folder);
    if (found && !outgoing.has(folder))
      throw inTheWay(folder, "a folder of the release", found.isSymbolicLink() ? badLink : leftAlone);
  }
  for (const path of paths) {
    if (path.endsWith("/") || !folders.canEnter(path) || !statsAt(dir, path)?.isDirectory()) continue;
    const own = (await readdir(join(dir, path), { recursive: true, withFileTypes: true }))
      .filter((entry) => !entry.isDirectory())
      .map((entry) => relative(dir, join(entry.parentPath, entry.name)))
      .find((file) => !outgoing.has(file));
    if (own) throw inTheWay(own, `the release's file ${JSON.stringify(path)}`, leftAlone);
  }
}
