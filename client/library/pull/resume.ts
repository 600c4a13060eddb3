// Finishes a switch that a kill has cut short. The state names each file's digest, so this needs no service.

import { statSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { asFolder, withoutFolders } from "../../../protocol/paths.ts";
import { sumFiles } from "../local/file-sums.ts";
import { unpack } from "../packs.ts";
import { checkNoObstacles } from "./compare.ts";
import { Folders } from "./folders.ts";
import { asEmptyFolder, EXECUTABLE_MARK, type StagedFile } from "./stage.ts";
import { openStaging, stagingFolders, stagingFor } from "./staging.ts";
import {
  type FolderState,
  kindOf,
  leavesOf,
  looksExecutable,
  type PulledFile,
  stampsAt,
  statsAt,
  untouchedFiles,
} from "./state.ts";
import { removeOldFiles, switchFolder } from "./switch.ts";

/** A staged file is named `DIGEST` or `DIGEST.N`, and an executable `DIGEST.N.x`. */
const STAGED_NAME = /^([0-9a-f]{64})(?:\.\d+)?(\.x)?$/;

function stagedAs({ digest, kind }: PulledFile): string {
  return digest + (kind === "executable" ? EXECUTABLE_MARK : "");
}

/**
 * Finds each file of a `switching` state by its content, in its place or staged, and switches. If one is nowhere,
 * it only takes away what is left of the old release, and the pull fetches the rest.
 */
export async function resumeSwitch(
  dir: string,
  lockFolder: string,
  state: FolderState,
  signal: AbortSignal,
): Promise<void> {
  await openStaging(dir, lockFolder);
  const waiting = new Map<string, string[]>();
  for (const staging of await stagingFolders(lockFolder))
    for (const name of await readdir(staging)) {
      const key = join(staging, STAGED_NAME.exec(name)?.slice(1).join("") ?? "");
      waiting.set(key, [...(waiting.get(key) ?? []), join(staging, name)]);
    }
  const folders = new Folders(dir);
  const stagedFor = (held: PulledFile): string[] => {
    const staging = stagingFor(dir, lockFolder, folders.junctionOf(held.members ? asFolder(held.path) : held.path));
    return waiting.get(join(staging, stagedAs(held))) ?? [];
  };

  const kept = untouchedFiles(dir, state);
  const isUntouched = new Set(kept);
  // An obsolete file is listed with no digest.
  const unknown = state.files.filter((held) => held.digest !== "" && !isUntouched.has(held));
  // After a change of mode alone, the old file has the right content.
  const isOld = (held: PulledFile): boolean =>
    stagedFor(held).length > 0 && looksExecutable(statsAt(dir, held.path)) !== (held.kind === "executable");
  const inPlace = unknown.filter(
    (held) => folders.canEnter(held.path) && couldBePlaced(dir, held, state) && !isOld(held),
  );
  const placed = await withRightContent(
    inPlace.map((file) => ({ file, location: join(dir, file.path) })),
    signal,
  );
  for (const { file } of placed) kept.push({ ...file, stamp: stampsAt(dir, file)[0] });
  const isPlaced = new Set(placed.map(({ file }) => file));
  const needed = unknown.filter((held) => !isPlaced.has(held));
  const staged: StagedFile[] = await withRightContent(
    withoutFolders(needed).flatMap((file) =>
      stagedFor(file)
        .splice(-1)
        .map((location) => ({ file, location })),
    ),
    signal,
  );
  staged.push(...needed.filter(({ kind }) => kind === "folder").map(asEmptyFolder));

  const staying = new Set(leavesOf(kept));
  const goingOf = (files: PulledFile[]): string[] => leavesOf(files).filter((path) => !staying.has(path));
  if (staged.length < needed.length) {
    // A file with a stamp is the same in both releases.
    const changing = state.files.filter((held) => (held.members ?? [held]).some(({ stamp }) => !stamp));
    return removeOldFiles(dir, lockFolder, goingOf(changing), [...staying]);
  }
  const outgoing = new Set(goingOf(state.files));
  await checkNoObstacles(dir, leavesOf(needed), outgoing);
  for (const pack of staged.filter(({ file }) => kindOf(file) === "pack")) {
    const folder = `${pack.location}.unpacked`;
    await rm(folder, { recursive: true, force: true });
    pack.members = await unpack(pack, folder);
  }
  await switchFolder(dir, lockFolder, { ...state, kept, outgoing, staged, before: state });
}

/** A link does not count where the worker expects a file of its own. */
function couldBePlaced(dir: string, { path, members }: PulledFile, { link }: FolderState): boolean {
  if (members) return false;
  const stats = statsAt(dir, path);
  return stats !== undefined && (link === true || (stats.isFile() && stats.nlink === 1n));
}

async function withRightContent(candidates: StagedFile[], signal: AbortSignal): Promise<StagedFile[]> {
  const sized = candidates.flatMap(({ file, location }) => {
    const stats = statSync(location, { throwIfNoEntry: false });
    return stats?.isFile() && stats.size === file.size ? [{ file, location, size: file.size }] : [];
  });
  return (await sumFiles(sized, () => {}, signal)).filter(({ file, digest }) => digest === file.digest);
}
