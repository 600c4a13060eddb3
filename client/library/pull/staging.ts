// Staging is where whole, checked files wait to be renamed into the worker's folder. It is inside the lock's folder,
// so a pull that has lost the lock cannot reach it. Files that belong behind a junction wait on that disk, in a folder
// which staging has a link to.

import { randomUUID } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
} from "node:fs";
import { mkdir, readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { ignoring, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { STAGING_PREFIX, STATE_FOLDER } from "../../../protocol/paths.ts";
import { statsAt } from "../local/disk.ts";
import type { Unpacked } from "../packs.ts";
import type { PulledFile } from "./state.ts";

/** A file that is whole and checked, and waits for its real name. */
export interface StagedFile {
  file: PulledFile;
  location: string;
  /** What came out of it, if it is a pack. An empty folder has only itself, and no location. */
  members?: Unpacked[];
}

/** Ends the name of a staged executable, so that it is never taken for a plain file or a link with the same content. */
export const EXECUTABLE_MARK = ".x";

const LINK_PREFIX = "behind.";
/** A container's own disk can vanish in mid-pull, and with it the only link to what was staged on a volume. */
const ABANDONED_AFTER_MS = 24 * 3600 * 1000;

export function stagedEmptyFolders(files: PulledFile[]): StagedFile[] {
  const folders = files.filter(({ kind }) => kind === "folder");
  return folders.map((file) => ({ file, location: "", members: [{ path: `${file.path}/` }] }));
}

/** The staging folders of the pull that holds the lock on `dir`. */
export class Staging {
  readonly top: string;
  /** Where a failed pull leaves its staging folder. */
  readonly #parked: string;

  constructor(
    readonly dir: string,
    readonly lockFolder: string,
  ) {
    this.top = join(lockFolder, "staging");
    this.#parked = join(dir, STATE_FOLDER, "staging");
  }

  /** Makes the top folder, with whatever an earlier pull has left in it. */
  async open(): Promise<void> {
    moveIfPossible(this.#parked, this.top);
    await mkdir(this.top).catch(ignoring("EEXIST"));
  }

  /** Keeps what a failed pull has fetched for the next. */
  park(): void {
    moveIfPossible(this.top, this.#parked);
  }

  /** The folder from which files can be renamed to behind `junction`. It is made if need be. */
  folderFor(junction: string): string {
    if (junction === "") return this.top;
    const disk = realpathSync.native(join(this.dir, junction));
    const link = join(this.top, LINK_PREFIX + sha256Hex(disk).slice(0, 16));
    if (existsSync(link)) return link;
    // Named at random, since other workers' folders may have links to the same place.
    const folder = join(disk, STAGING_PREFIX + randomUUID());
    rmSync(link, { force: true });
    symlinkSync(folder, link);
    try {
      mkdirSync(folder);
    } catch (error) {
      throw cannotWriteTo(join(this.dir, junction), error);
    }
    removeAbandoned(disk);
    return link;
  }

  /** The links to the staging folders behind junctions. */
  async links(): Promise<string[]> {
    return (await readdir(this.top))
      .filter((name) => name.startsWith(LINK_PREFIX))
      .map((name) => join(this.top, name))
      .filter((link) => existsSync(link) && basename(readlinkSync(link)).startsWith(STAGING_PREFIX));
  }

  /** Removes all that is staged but the files at `kept`. */
  async prune(kept: string[]): Promise<void> {
    const staying = new Set([...kept, ...kept.map((location) => dirname(location))]);
    const links = await this.links();
    for (const link of links.filter((each) => !staying.has(each))) await rm(readlinkSync(link), { recursive: true });
    for (const folder of [this.top, ...links.filter((each) => staying.has(each))])
      for (const name of await readdir(folder))
        if (!staying.has(join(folder, name))) await rm(join(folder, name), { recursive: true, force: true });
  }
}

export function cannotWriteTo(folder: string, error: unknown): WarmstartError {
  return new WarmstartError("invalid", `Cannot write to the folder ${folder}: ${messageOf(error)}`);
}

function moveIfPossible(from: string, to: string): void {
  try {
    renameSync(from, to);
  } catch (error) {
    ignoring("ENOENT", "ENOTEMPTY", "EEXIST")(error);
  }
}

function removeAbandoned(disk: string): void {
  for (const name of readdirSync(disk).filter((each) => each.startsWith(STAGING_PREFIX))) {
    const folder = join(disk, name);
    const isOld = (entry: string): boolean => Date.now() - Number(statsAt(folder, entry)?.mtimeMs) > ABANDONED_AFTER_MS;
    try {
      if ([".", ...readdirSync(folder)].every(isOld)) rmSync(folder, { recursive: true });
    } catch {
      // It is another user's, or another pull has just removed it.
    }
  }
}
