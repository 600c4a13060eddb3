import { chmodSync, mkdirSync, readlinkSync, renameSync, rmSync } from "node:fs";
import { copyFile, lstat, mkdir, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import type { Selection } from "../../../protocol/globs.ts";
import { collisionIn, foldersOf } from "../../../protocol/paths.ts";
import { inSlices, withFile } from "../local/disk.ts";
import type { Unpacked } from "../packs.ts";
import { checkNoObstacles } from "./compare.ts";
import { Folders, makeMarkedLink } from "./folders.ts";
import { isRef, restamped } from "./hub-cache.ts";
import { type StagedFile, withRoom } from "./stage.ts";
import { pruneStaging, stagingFolder, stagingFolders, stagingFor } from "./staging.ts";
import type { FolderState, PulledFile } from "./state.ts";
import { bootId, hasRebootedSince, leavesOf, STATE_FORMAT, stampsAt, statsAt, writeState } from "./state.ts";

export interface Change
  extends Selection,
    Pick<FolderState, "release" | "models" | "target" | "layout" | "link" | "others"> {
  kept: PulledFile[];
  /** What earlier pulls wrote and does not stay as it is. */
  outgoing: Set<string>;
  staged: StagedFile[];
  before: FolderState | undefined;
}

/**
 * Takes away every old file that changes or goes, and only then gives the staged files their names, so the folder
 * never holds both. Meanwhile the state says `switching` and lists both, so after a crash the folder is not taken for
 * current, and the next pull can finish the switch.
 */
export async function switchFolder(
  dir: string,
  lockFolder: string,
  { release, models, staged, kept, outgoing, before, include = [], exclude = [], target, layout, link, others }: Change,
): Promise<void> {
  const arriving = staged.map(
    ({ file: { path, size, digest, kind, chunks }, members }): PulledFile => ({
      path,
      size,
      digest,
      kind: kind === "executable" || kind === "folder" ? kind : undefined,
      chunks,
      members: members?.map(({ path }) => ({ path })),
    }),
  );
  const leaves = staged.flatMap(
    ({ file, location, members }): Unpacked[] => members ?? [{ path: file.path, location }],
  );
  // A reader of the Hub's layout starts from a ref, so refs go first and come last: none names a partial snapshot.
  const rank = (path: string): number => Number(isRef({ layout }, path));
  leaves.sort((a, b) => rank(a.path) - rank(b.path));
  const paths = leaves.map(({ path }) => path);
  if ([...kept, ...staged].some(({ members }) => members)) await checkPacksFit(dir, kept, paths, outgoing);
  const isArriving = new Set(paths);
  const folders = new Folders(dir);
  const behind = realPathsBehind(folders, [...leavesOf(kept), ...paths]);
  const isAlias = (path: string): boolean => folders.junctionOf(path) !== "" && behind.has(folders.realPathOf(path));
  const obsolete = [...outgoing].filter((path) => !isArriving.has(path) && !isAlias(path));
  await moveToTheirDisks(dir, lockFolder, folders, leaves);

  // After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
  const hasRebooted = hasRebootedSince(before);
  if (hasRebooted)
    for (const { path } of kept) await withFile(join(dir, path), (file) => file.sync()).catch(ignoring("ENOENT"));
  const unflushedIn = hasRebooted && staged.length === 0 ? undefined : bootId();
  const state = {
    format: STATE_FORMAT,
    release,
    models,
    include,
    exclude,
    target,
    layout,
    link,
    unflushedIn,
    others: others?.length ? others : undefined,
  };
  const leftOver = obsolete.map((path) => ({ path, size: 0, digest: "" }));
  await writeState(dir, lockFolder, { ...state, status: "switching", files: [...kept, ...leftOver, ...arriving] });

  const leaving = [...obsolete, ...paths].sort((a, b) => rank(b) - rank(a));
  await removeOldFiles(dir, lockFolder, leaving, [...leavesOf(kept), ...paths]);
  // The survey has found no file of the worker's own in a folder that stands where a file is to go.
  const isInTheWay = ({ path, location }: Unpacked): boolean => Boolean(location && statsAt(dir, path)?.isDirectory());
  await inSlices(leaves, (leaf) => isInTheWay(leaf) && rmSync(join(dir, leaf.path), { recursive: true }));
  // All folders come first. A link cannot be renamed over one, so nothing is placed through a link that arrives.
  await inSlices(foldersIn(paths), (folder) => mkdirSync(join(dir, folder), { recursive: true }));
  await inSlices(leaves, (leaf) => place(dir, leaf));
  await inSlices(arriving, (held) => {
    for (const [at, stamp] of stampsAt(dir, held).entries()) (held.members?.[at] ?? held).stamp = stamp;
  });
  // Before the folder is current, since a pull that finds it so cleans up nothing.
  for (const staging of await stagingFolders(lockFolder))
    await rm(oldFolder(staging), { recursive: true, force: true });
  const files = [...kept, ...arriving];
  await writeState(dir, lockFolder, {
    ...state,
    status: "current",
    files,
    others: state.others && restamped(state.others, files),
  });
  await pruneStaging(lockFolder, []);
  await rmdir(stagingFolder(lockFolder));
}

/** Where the files that are behind junctions really are. Two links to one folder must not bring two files together. */
function realPathsBehind(folders: Folders, paths: string[]): Set<string> {
  const real = paths
    .filter((path) => !path.endsWith("/") && folders.junctionOf(path))
    .map((path) => folders.realPathOf(path));
  const collision = collisionIn(real);
  if (collision)
    throw new WarmstartError(
      "conflict",
      `Two links lead to one folder, where ${collision}.`,
      "Give each link a folder of its own.",
    );
  return new Set(real);
}

/** A pack is unpacked on one disk, and some of its members may belong behind a junction to another. */
async function moveToTheirDisks(dir: string, lockFolder: string, folders: Folders, leaves: Unpacked[]): Promise<void> {
  for (const [at, leaf] of leaves.entries()) {
    const [from, junction] = [leaf.location, folders.junctionOf(leaf.path)];
    if (from === undefined || junction === "") continue;
    const staging = stagingFor(dir, lockFolder, junction);
    if (from.startsWith(`${staging}/`)) continue;
    const [to, stats] = [join(staging, `member.${at}`), await lstat(from)];
    await rm(to, { force: true });
    if (stats.isSymbolicLink()) makeMarkedLink(readlinkSync(from), to);
    else await withRoom([[join(dir, junction), stats.size]], () => copyFile(from, to));
    leaf.location = to;
  }
}

/** What is inside a pack is known only now. */
async function checkPacksFit(
  dir: string,
  kept: PulledFile[],
  arriving: string[],
  outgoing: Set<string>,
): Promise<void> {
  const all = [...leavesOf(kept), ...arriving];
  const collision = collisionIn([
    ...all.filter((path) => !path.endsWith("/")),
    ...new Set(all.filter((path) => path.endsWith("/"))),
  ]);
  if (collision)
    throw new WarmstartError(
      "conflict",
      `The release's packs cannot be unpacked: ${collision}.`,
      "Mount each model in a folder of its own.",
    );
  await checkNoObstacles(dir, arriving, outgoing);
}

/** Parents before their children. */
function foldersIn(paths: string[]): string[] {
  return [...new Set(paths.flatMap(foldersOf))].sort();
}

function oldFolder(staging: string): string {
  return join(staging, "old");
}

/**
 * Takes the files at `paths` out of the folder, and the folders that are then empty and not above one of `staying`.
 * They are moved into the staging folder: that is much quicker than deleting a large file, and a pull that has lost
 * the lock cannot do it to its successor's files.
 */
export async function removeOldFiles(
  dir: string,
  lockFolder: string,
  paths: string[],
  staying: string[],
): Promise<void> {
  const folders = new Folders(dir);
  const present = paths.filter(
    (path) => !path.endsWith("/") && folders.canEnter(path) && statsAt(dir, path)?.isDirectory() === false,
  );
  for (const junction of new Set(present.map((path) => folders.junctionOf(path))))
    await mkdir(oldFolder(stagingFor(dir, lockFolder, junction))).catch(ignoring("EEXIST"));
  await inSlices(present.entries(), ([at, path]) => {
    const old = oldFolder(stagingFor(dir, lockFolder, folders.junctionOf(path)));
    // Through a second link to its folder, it may have gone already.
    if (statsAt(dir, path)) renameSync(join(dir, path), `${old}/${at}`);
  });
  const needed = new Set(foldersIn(staying));
  for (const folder of foldersIn(paths)
    .reverse()
    .filter((each) => !needed.has(each) && folders.kindOf(each) === "folder"))
    await rmdir(join(dir, folder)).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
}

function place(dir: string, { path, location, mode }: Unpacked): void {
  const to = `${dir}/${path}`;
  if (location !== undefined) renameSync(location, to);
  // Its owner keeps all rights to a folder, or the next pull could not change it. One behind a link keeps its mode.
  else if (mode !== undefined && statsAt(dir, path)?.isDirectory()) chmodSync(to, (mode & 0o777) | 0o700);
}
