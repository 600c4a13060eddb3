import { chmodSync, mkdirSync, readlinkSync, renameSync, rmSync } from "node:fs";
import { copyFile, lstat, mkdir, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { collisionIn, foldersOf } from "../../../protocol/paths.ts";
import { inSlices, statsAt, withFile } from "../local/disk.ts";
import type { Unpacked } from "../packs.ts";
import type { FolderDiff } from "./compare.ts";
import { checkNoObstacles, Folders, makeMarkedLink } from "./folders.ts";
import { isRef, restamped } from "./hub-cache.ts";
import { withRoom } from "./room.ts";
import type { StagedFile, Staging } from "./staging.ts";
import {
  bootId,
  type FolderState,
  hasRebootedSince,
  leavesOf,
  type Pulled,
  type PulledFile,
  STATE_FORMAT,
  stampsAt,
  writeState,
} from "./state.ts";

/** The folder, in each staging folder, that takes the files which a switch removes. */
const OLD_FILES = "old";

type Change = Pick<FolderDiff, "kept" | "outgoing"> & { staged: StagedFile[] };

/**
 * Takes a folder from the state `before` to `next`. Every old file that changes or goes is removed before any staged
 * file gets its name, so the folder never mixes two releases. Meanwhile the state says `switching` and lists both, so
 * after a crash the folder is not taken for current, and the next pull can finish the switch.
 */
export async function switchFolder(
  staging: Staging,
  before: FolderState | undefined,
  next: Pulled,
  { kept, outgoing, staged }: Change,
): Promise<void> {
  const { dir, lockFolder } = staging;
  // A reader of the Hub's layout starts from a ref, so refs go first and come last: none names a partial snapshot.
  const rank = (path: string): number => Number(isRef(next, path));
  const leaves = staged
    .flatMap(({ file, location, members }): Unpacked[] => members ?? [{ path: file.path, location }])
    .sort((a, b) => rank(a.path) - rank(b.path));
  const paths = leaves.map(({ path }) => path);
  const finalPaths = [...leavesOf(kept), ...paths];
  if ([...kept, ...staged].some(({ members }) => members)) {
    // What is inside a pack is known only now.
    checkPacksFit(finalPaths);
    await checkNoObstacles(dir, paths, outgoing);
  }
  const obsolete = obsoletePaths(dir, outgoing, paths, finalPaths);
  await moveToTheirDisks(staging, leaves);

  const state = await nextState(dir, before, next, kept, staged.length > 0);
  const arriving = staged.map(entryOf);
  const leftOver = obsolete.map((path) => ({ path, size: 0, digest: "" }));
  await writeState(dir, lockFolder, { ...state, status: "switching", files: [...kept, ...leftOver, ...arriving] });

  const leaving = [...obsolete, ...paths].sort((a, b) => rank(b) - rank(a));
  await removeOldFiles(staging, leaving, finalPaths);
  await placeFiles(dir, leaves);
  await inSlices(arriving, (file) => {
    for (const [at, stamp] of stampsAt(dir, file).entries()) (file.members?.[at] ?? file).stamp = stamp;
  });
  // The old files are deleted before the folder is current, since a pull that finds it so cleans up nothing.
  for (const folder of [staging.top, ...(await staging.links())])
    await rm(join(folder, OLD_FILES), { recursive: true, force: true });

  const files = [...kept, ...arriving];
  const others = state.others && restamped(state.others, files);
  await writeState(dir, lockFolder, { ...state, status: "current", files, others });
  await staging.prune([]);
  await rmdir(staging.top);
}

/** A staged file as the state lists it, still without stamps. */
function entryOf({ file: { path, size, digest, kind, chunks }, members }: StagedFile): PulledFile {
  const listedKind = kind === "executable" || kind === "folder" ? kind : undefined;
  return { path, size, digest, kind: listedKind, chunks, members: members?.map(({ path }) => ({ path })) };
}

async function nextState(
  dir: string,
  before: FolderState | undefined,
  { include = [], exclude = [], others, ...next }: Pulled,
  kept: PulledFile[],
  isWriting: boolean,
): Promise<Omit<FolderState, "status" | "files">> {
  // After a reboot the kept files have just been read and found right. Once flushed, they need not be read again.
  const hasRebooted = hasRebootedSince(before);
  for (const { path } of hasRebooted ? kept : [])
    await withFile(join(dir, path), (file) => file.sync()).catch(ignoring("ENOENT"));
  const unflushedIn = hasRebooted && !isWriting ? undefined : bootId();
  return { format: STATE_FORMAT, ...next, include, exclude, unflushedIn, others: others?.length ? others : undefined };
}

function checkPacksFit(paths: string[]): void {
  const folders = new Set(paths.filter((path) => path.endsWith("/")));
  const collision = collisionIn([...paths.filter((path) => !folders.has(path)), ...folders]);
  const hint = "Mount each model in a folder of its own.";
  if (collision) throw new WarmstartError("conflict", `The release's packs cannot be unpacked: ${collision}.`, hint);
}

/**
 * The outgoing paths that nothing replaces. Two links can lead to one folder, and so give a file two paths: then it is
 * not removed by one while it stays by the other, and two files that would meet there are an error.
 */
function obsoletePaths(dir: string, outgoing: Set<string>, arriving: string[], finalPaths: string[]): string[] {
  const folders = new Folders(dir);
  const behindJunctions = finalPaths.filter((path) => !path.endsWith("/") && folders.junctionOf(path));
  const realPaths = behindJunctions.map((path) => folders.realPathOf(path));
  const collision = collisionIn(realPaths);
  const hint = "Give each link a folder of its own.";
  if (collision) throw new WarmstartError("conflict", `Two links lead to one folder, where ${collision}.`, hint);

  const [replaced, taken] = [new Set(arriving), new Set(realPaths)];
  const isAlias = (path: string): boolean => folders.junctionOf(path) !== "" && taken.has(folders.realPathOf(path));
  return [...outgoing].filter((path) => !replaced.has(path) && !isAlias(path));
}

/** A pack is unpacked on one disk, and some of its members may belong behind a junction to another. */
async function moveToTheirDisks(staging: Staging, leaves: Unpacked[]): Promise<void> {
  const folders = new Folders(staging.dir);
  for (const [at, leaf] of leaves.entries()) {
    const [from, junction] = [leaf.location, folders.junctionOf(leaf.path)];
    if (from === undefined || junction === "") continue;
    const folder = staging.folderFor(junction);
    if (from.startsWith(`${folder}/`)) continue;
    const [to, stats] = [join(folder, `member.${at}`), await lstat(from)];
    await rm(to, { force: true });
    if (stats.isSymbolicLink()) makeMarkedLink(readlinkSync(from), to);
    else await withRoom([{ folder: join(staging.dir, junction), size: stats.size }], () => copyFile(from, to));
    leaf.location = to;
  }
}

/** Parents before their children. */
function foldersIn(paths: string[]): string[] {
  return [...new Set(paths.flatMap(foldersOf))].sort();
}

/**
 * Takes the files at `paths` out of the folder, and the folders that are then empty and not above one of `staying`.
 * They are moved into staging: that is much quicker than deleting a large file, and a pull that has lost the lock
 * cannot do it to its successor's files.
 */
export async function removeOldFiles(staging: Staging, paths: string[], staying: string[]): Promise<void> {
  const { dir } = staging;
  const folders = new Folders(dir);
  const present = paths.filter(
    (path) => !path.endsWith("/") && folders.canEnter(path) && statsAt(dir, path)?.isDirectory() === false,
  );
  const oldFolderOf = (junction: string): string => join(staging.folderFor(junction), OLD_FILES);
  for (const junction of new Set(present.map((path) => folders.junctionOf(path))))
    await mkdir(oldFolderOf(junction)).catch(ignoring("EEXIST"));
  await inSlices(present.entries(), ([at, path]) => {
    // Through a second link to its folder, it may have gone already.
    if (statsAt(dir, path)) renameSync(join(dir, path), `${oldFolderOf(folders.junctionOf(path))}/${at}`);
  });
  const needed = new Set(foldersIn(staying));
  const unneeded = foldersIn(paths).filter((folder) => !needed.has(folder) && folders.kindOf(folder) === "folder");
  for (const folder of unneeded.reverse())
    await rmdir(join(dir, folder)).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
}

async function placeFiles(dir: string, leaves: Unpacked[]): Promise<void> {
  // A folder where a file is to go holds nothing of the worker's own, or `checkNoObstacles` would have failed.
  const isInTheWay = ({ path, location }: Unpacked): boolean => Boolean(location && statsAt(dir, path)?.isDirectory());
  await inSlices(leaves, (leaf) => isInTheWay(leaf) && rmSync(join(dir, leaf.path), { recursive: true }));
  // All folders come first. A link cannot be renamed over one, so nothing is placed through a link that arrives.
  const folders = foldersIn(leaves.map(({ path }) => path));
  await inSlices(folders, (folder) => mkdirSync(join(dir, folder), { recursive: true }));
  await inSlices(leaves, ({ path, location, mode }) => {
    const to = `${dir}/${path}`;
    if (location !== undefined) renameSync(location, to);
    // Its owner keeps all rights to a folder, or the next pull could not change it. One behind a link keeps its mode.
    else if (mode !== undefined && statsAt(dir, path)?.isDirectory()) chmodSync(to, (mode & 0o777) | 0o700);
  });
}
