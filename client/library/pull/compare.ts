import { readdir } from "node:fs/promises";
import { join, relative } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { isNarrowed } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, foldersOf } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Plan, PlanFile } from "../../../protocol/wire/plans.ts";
import type { ChunkSource } from "../download/reuse.ts";
import { stampOf } from "../local/disk.ts";
import { sumFiles } from "../local/file-sums.ts";
import { track } from "../observer.ts";
import { Folders } from "./folders.ts";
import { othersAfter } from "./hub-cache.ts";
import type { PullOptions } from "./options.ts";
import type { Resolver } from "./plans.ts";
import {
  type FolderState,
  kindOf,
  leavesOf,
  looksExecutable,
  type PulledFile,
  pullsIn,
  statsAt,
  untouchedFiles,
} from "./state.ts";

/** How a folder differs from a plan. */
export interface FolderDiff {
  /** Right as they are. */
  kept: PulledFile[];
  needed: PlanFile[];
  /** The paths that earlier pulls wrote, and that are to be replaced or removed. */
  outgoing: Set<string>;
  /** Where the folder has each content that is known, by digest. */
  locations: Map<string, string>;
  donors: ChunkSource[];
  others: FolderState[];
}

export async function compareFolder(
  dir: string,
  state: FolderState | undefined,
  plan: Plan,
  resolve: Resolver,
  options: PullOptions,
): Promise<FolderDiff> {
  // Links must not stay where the worker now expects files of its own.
  const isUnlinking = state?.link && !options.link;
  const others = othersAfter(dir, state, plan.release);
  const trusted = options.verify === "sha256" ? [] : [...others, state].filter((each) => options.link || !each?.link);
  const known = new Map(trusted.flatMap((each) => untouchedFiles(dir, each)).map((held) => [held.path, held]));
  const planned = new Set(plan.files.map(({ path }) => path));
  const unplanned = state?.files.filter(({ path }) => !planned.has(path)) ?? [];
  const unselected = isNarrowed(options) ? await stillInRelease(unplanned, plan, resolve, options) : [];
  const loose = [...plan.files, ...unselected].filter((file) => ["file", "executable"].includes(kindOf(file)));
  const unknown = loose.filter(({ path }) => !known.has(path) && !isUnlinking);
  const [folders, wasWritten] = [new Folders(dir), writtenByPulls(state)];
  for (const held of await identify(dir, unknown, state, options))
    known.set(held.path, folders.junctionOf(held.path) && !wasWritten(held) ? { ...held, adopted: true } : held);

  const isRight = (file: PulledFile): boolean => isSame(file, known.get(file.path));
  const kept = [...plan.files, ...unselected]
    .filter(isRight)
    .map(({ path, chunks }) => ({ chunks, ...(known.get(path) as PulledFile) }));
  const needed = plan.files.filter((file) => !isRight(file));
  const staying = new Set(leavesOf([...kept, ...others.flatMap(({ files }) => files)]));
  const outgoing = new Set(leavesOf(state?.files ?? []).filter((path) => !staying.has(path)));
  const isDropped = (path: string): boolean => outgoing.has(path) && !planned.has(path);
  for (const path of await usersOwn(dir, state?.files ?? [], isDropped, options)) outgoing.delete(path);
  await checkNoObstacles(
    dir,
    needed.map(({ path, kind }) => (kind === "pack" || kind === "folder" ? asFolder(path) : path)).filter(Boolean),
    outgoing,
  );
  const whole = [...known.values()].filter(({ members }) => !members);
  const donors = (state?.files ?? []).map(({ path, chunks }) => ({ location: join(dir, path), chunks }));
  return {
    kept,
    needed,
    outgoing,
    donors,
    others,
    locations: new Map(whole.map(({ path, digest }) => [digest, join(dir, path)])),
  };
}

/** Tells whether a file that has just been read is one that the state lists as a pull's work. */
function writtenByPulls(state: FolderState | undefined): (found: PulledFile) => boolean {
  const written = pullsIn(state).flatMap(({ files }) => files.filter(({ adopted }) => !adopted));
  const marks = new Set(
    written.flatMap(
      ({ path, digest, members }) => members?.map((each) => `${each.stamp} ${each.path}`) ?? `${digest} ${path}`,
    ),
  );
  return ({ path, digest, stamp }) => marks.has(`${digest} ${path}`) || marks.has(`${stamp} ${path}`);
}

/**
 * The dropped paths behind a link where the file is not provably a pull's. The user may have changed it, or have made
 * the link since, to a folder where other files have the same names. A pack's member has only its stamp for proof.
 */
async function usersOwn(
  dir: string,
  files: PulledFile[],
  isDropped: (path: string) => boolean,
  options: PullOptions,
): Promise<string[]> {
  const folders = new Folders(dir);
  const own = new Set<string>();
  const doubtful = new Map<string, PulledFile>();
  for (const held of files)
    for (const { path, stamp } of held.members ?? [held]) {
      const stats = stamp && isDropped(path) && folders.junctionOf(path) ? statsAt(dir, path) : undefined;
      if (!stats?.isFile() || (!held.adopted && stamp === stampOf(stats))) continue;
      own.add(path);
      if (!held.adopted && !held.members) doubtful.set(path, held);
    }
  if (doubtful.size === 0) return [...own];
  for (const { path, digest } of await identify(dir, [...doubtful.values()], undefined, options))
    if (digest === doubtful.get(path)?.digest) own.delete(path);
  return [...own];
}

function isSame(file: PulledFile, other: PulledFile | undefined): boolean {
  return other?.digest === file.digest && kindOf(other) === kindOf(file);
}

/** Reads the files that stand where the plan's would, and are the right size, to learn what they hold. */
async function identify(
  dir: string,
  files: PulledFile[],
  state: FolderState | undefined,
  options: PullOptions,
): Promise<PulledFile[]> {
  // On some filesystems every file looks executable, so the mode counts only where a release has set it.
  const executables = new Set(
    [...files, ...(state?.files ?? [])].flatMap(({ path, kind }) => (kind === "executable" ? [path] : [])),
  );
  const folders = new Folders(dir);
  const candidates = files.flatMap(({ path, size }) => {
    const stats = statsAt(dir, path);
    const kind = executables.has(path) && looksExecutable(stats) ? ("executable" as const) : undefined;
    const isCandidate = stats?.isFile() && Number(stats.size) === size && folders.canEnter(path);
    return stats && isCandidate ? [{ path, size, kind, stamp: stampOf(stats), location: join(dir, path) }] : [];
  });
  const summed = await sumFiles(
    candidates,
    track(
      options,
      "checking",
      sum(candidates, ({ size }) => size),
    ),
    options.signal,
  );
  return summed.map(({ path, size, digest, kind, stamp }) => ({ path, size, digest, kind, stamp }));
}

/** Files outside the selection stay if the release has them unchanged. Otherwise the folder would mix two releases. */
async function stillInRelease(
  others: PulledFile[],
  { release }: Plan,
  resolve: Resolver,
  { signal }: PullOptions,
): Promise<PulledFile[]> {
  const listed = new Map<string, PlanFile>();
  for (const page of inPages(others, PAGE_FILES)) {
    const paths = page.map(({ path }) => path);
    const { files } = await resolve({ release, paths, purpose: "list", folders: true }, signal);
    for (const file of files) listed.set(file.path, file);
  }
  return others.filter((held) => isSame(held, listed.get(held.path)));
}

/** Finds, before any byte is fetched, the worker's own files that stand where the release needs a folder or a file. */
export async function checkNoObstacles(dir: string, paths: string[], outgoing: Set<string>): Promise<void> {
  const inTheWay = (path: string, of: string): WarmstartError =>
    new WarmstartError(
      "conflict",
      `${join(dir, path)} is in the way of ${of}.`,
      "No pull wrote it, so it is left alone. Move it, and pull again.",
    );
  const folders = new Folders(dir);
  for (const folder of new Set(paths.flatMap(foldersOf))) {
    const found = folders.kindOf(folder) === "closed" && folders.canEnter(folder) && statsAt(dir, folder);
    if (!found || outgoing.has(folder)) continue;
    if (!found.isSymbolicLink()) throw inTheWay(folder, "a folder of the release");
    throw new WarmstartError(
      "conflict",
      `${join(dir, folder)} is in the way of a folder of the release.`,
      `A link is followed only if you made it, and it leads to a folder outside ${dir}. Mend it or remove it.`,
    );
  }
  for (const path of paths) {
    if (path.endsWith("/") || !folders.canEnter(path) || !statsAt(dir, path)?.isDirectory()) continue;
    const entries = await readdir(join(dir, path), { recursive: true, withFileTypes: true });
    const inside = entries
      .filter((entry) => !entry.isDirectory())
      .map((entry) => relative(dir, join(entry.parentPath, entry.name)));
    const own = inside.find((file) => !outgoing.has(file));
    if (own) throw inTheWay(own, `the release's file ${JSON.stringify(path)}`);
  }
}
