// Which links a pull may write through: the user's own, and never one that a release brought.

import { lutimesSync, realpathSync, statSync, symlinkSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { WarmstartError } from "../../../protocol/errors.ts";
import { foldersOf } from "../../../protocol/paths.ts";
import { leavesOf, pullsIn, readState, statsAt } from "./state.ts";

/** The modification time, in seconds, that marks a link as a pull's. The mark outlives the folder's state. */
const BROUGHT_AT = 1_000_000_000;

export function makeMarkedLink(target: string, location: string): void {
  symlinkSync(target, location);
  lutimesSync(location, BROUGHT_AT, BROUGHT_AT);
}

/** Version 0.1.0 marked none, and a copy may lose the mark, so the state of each folder above is asked too. */
function wasBrought(link: string): boolean {
  if (Number(statsAt(dirname(link), basename(link))?.mtimeMs) === BROUGHT_AT * 1000) return true;
  for (let dir = link; dir !== dirname(dir); ) {
    dir = dirname(dir);
    const path = relative(dir, link);
    if (pullsIn(readState(dir)).some(({ files }) => leavesOf(files).includes(path))) return true;
  }
  return false;
}

/** For a copy into `dir`, which follows any link but a release's. */
export function checkNoLinkWasBrought(dir: string, paths: string[]): void {
  for (const folder of new Set(paths.flatMap(foldersOf)))
    if (statsAt(dir, folder)?.isSymbolicLink() && wasBrought(resolve(dir, folder)))
      throw new WarmstartError(
        "conflict",
        `${join(dir, folder)} is a link that a release brought, and nothing is written through those.`,
        "Remove it, or copy to another folder.",
      );
}

/** A `junction` is the user's link to a folder elsewhere, or a mount point. Files cannot be renamed into one. */
type Kind = "folder" | "junction" | "closed";

/** The folders under `dir`, each as it was when first asked about. */
export class Folders {
  readonly #kinds = new Map<string, Kind>([[".", "folder"]]);

  constructor(private readonly dir: string) {}

  kindOf(folder: string): Kind {
    const kind = this.#kinds.get(folder) ?? this.#look(folder);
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

  /** Two paths have the same one if two links lead to one folder. */
  realPathOf(path: string): string {
    const junction = this.junctionOf(path);
    return join(realpathSync.native(join(this.dir, junction)), path.slice(junction.length));
  }

  #look(folder: string): Kind {
    const stats = this.canEnter(folder) ? statsAt(this.dir, folder) : undefined;
    const location = resolve(this.dir, folder);
    if (stats?.isDirectory())
      return stats.dev === statSync(dirname(location), { bigint: true }).dev ? "folder" : "junction";
    const target = stats?.isSymbolicLink() ? statsAt(location, ".") : undefined;
    if (!target?.isDirectory() || wasBrought(location)) return "closed";
    // A link back into the folder leads to no other disk, and could reach the pull's own state.
    const isInside = `${realpathSync.native(location)}/`.startsWith(`${realpathSync.native(this.dir)}/`);
    return isInside && target.dev === statsAt(this.dir, ".")?.dev ? "closed" : "junction";
  }
}
