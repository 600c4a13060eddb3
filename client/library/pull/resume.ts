// Finishes a switch that a kill has cut short. The state names each file's digest, so this needs no service.

import { readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { groupBy } from "../../../protocol/batches.ts";
import { asFolder, withoutFolders } from "../../../protocol/paths.ts";
import { statsAt } from "../local/disk.ts";
import { withRightContent } from "../local/file-sums.ts";
import { unpack } from "../packs.ts";
import { checkNoObstacles, Folders } from "./folders.ts";
import { EXECUTABLE_MARK, type StagedFile, type Staging, stagedEmptyFolders } from "./staging.ts";
import {
  type FolderState,
  kindOf,
  leavesOf,
  looksExecutable,
  type PulledFile,
  stampsAt,
  untouchedFiles,
} from "./state.ts";
import { removeOldFiles, switchFolder } from "./switch.ts";

/** A staged file is named `DIGEST` or `DIGEST.N`, and an executable `DIGEST.N.x`. */
const STAGED_NAME = /^([0-9a-f]{64})(?:\.\d+)?(\.x)?$/;

/**
 * Finds each file of a `switching` state by its content, in its place or staged, and switches. If one is nowhere,
 * it only removes what is left of the old release, and the pull fetches the rest.
 */
export async function resumeSwitch(staging: Staging, state: FolderState, signal: AbortSignal): Promise<void> {
  const { dir } = staging;
  await staging.open();
  const stagedFor = await indexStaging(staging);
  const untouched = new Set(untouchedFiles(dir, state));
  // An obsolete file is listed with no digest.
  const unknown = state.files.filter((file) => file.digest !== "" && !untouched.has(file));

  // After a change of mode alone, the old file has the right content.
  const isOld = (file: PulledFile): boolean =>
    stagedFor(file).length > 0 && looksExecutable(statsAt(dir, file.path)) !== (file.kind === "executable");
  const folders = new Folders(dir);
  const inPlace = unknown
    .filter((file) => folders.canEnter(file.path) && couldBePlaced(dir, file, state) && !isOld(file))
    .map((file) => ({ file, location: join(dir, file.path) }));
  const placed = new Set((await withRightContent(inPlace, { signal })).map(({ file }) => file));
  const kept = [...untouched, ...[...placed].map((file) => ({ ...file, stamp: stampsAt(dir, file)[0] }))];

  const needed = unknown.filter((file) => !placed.has(file));
  const waiting = withoutFolders(needed).flatMap((file) => {
    const location = stagedFor(file).pop();
    return location ? [{ file, location }] : [];
  });
  const staged: StagedFile[] = [...(await withRightContent(waiting, { signal })), ...stagedEmptyFolders(needed)];

  const staying = new Set(leavesOf(kept));
  const outgoingOf = (files: PulledFile[]): string[] => leavesOf(files).filter((path) => !staying.has(path));
  if (staged.length < needed.length) {
    // A file with a stamp is the same in both releases.
    const changing = state.files.filter((file) => (file.members ?? [file]).some(({ stamp }) => !stamp));
    return removeOldFiles(staging, outgoingOf(changing), [...staying]);
  }
  const outgoing = new Set(outgoingOf(state.files));
  await checkNoObstacles(dir, leavesOf(needed), outgoing);
  for (const pack of staged.filter(({ file }) => kindOf(file) === "pack")) {
    const folder = `${pack.location}.unpacked`;
    await rm(folder, { recursive: true, force: true });
    pack.members = await unpack(pack, folder);
  }
  await switchFolder(staging, state, state, { kept, outgoing, staged });
}

/** Gives a function that lists, by their names, the staged files which may be a given file. */
async function indexStaging(staging: Staging): Promise<(file: PulledFile) => string[]> {
  const locations: string[] = [];
  for (const folder of [staging.top, ...(await staging.links())])
    for (const name of await readdir(folder)) locations.push(join(folder, name));
  const byContent = groupBy(locations, (each) => join(dirname(each), basename(each).replace(STAGED_NAME, "$1$2")));
  const folders = new Folders(staging.dir);
  return ({ path, digest, kind, members }) => {
    const folder = staging.folderFor(folders.junctionOf(members ? asFolder(path) : path));
    return byContent.get(join(folder, digest + (kind === "executable" ? EXECUTABLE_MARK : ""))) ?? [];
  };
}

/** A link does not count where the worker expects a file of its own. */
function couldBePlaced(dir: string, { path, members }: PulledFile, { link }: FolderState): boolean {
  if (members) return false;
  const stats = statsAt(dir, path);
  return stats !== undefined && (link === true || (stats.isFile() && stats.nlink === 1n));
}
