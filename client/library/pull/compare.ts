import { join } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { isNarrowed } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder } from "../../../protocol/paths.ts";
import type { Plan, PlanFile } from "../../../protocol/wire/plans.ts";
import type { ChunkSource } from "../download/reuse.ts";
import { stampOf, statsAt } from "../local/disk.ts";
import { sumFiles } from "../local/file-sums.ts";
import type { Observer } from "../observer.ts";
import { checkNoObstacles, Folders } from "./folders.ts";
import { othersAfter } from "./hub-cache.ts";
import type { PullOptions } from "./options.ts";
import type { PlanService } from "./plans.ts";
import {
  type FolderState,
  kindOf,
  leavesOf,
  looksExecutable,
  type PulledFile,
  pullsIn,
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
  chunkSources: ChunkSource[];
  /** In the Hub's layout, the pulls of other endpoints and models that stay in the folder. */
  others: FolderState[];
}

/** Finds what a pull must keep, fetch and remove. It changes nothing. With no `service`, the pull is offline. */
export async function compareFolder(
  dir: string,
  state: FolderState | undefined,
  plan: Plan,
  service: PlanService | undefined,
  options: PullOptions,
): Promise<FolderDiff> {
  const pulled = state?.files ?? [];
  const others = othersAfter(dir, state, plan.release);
  const planned = new Set(plan.files.map(({ path }) => path));
  const unplanned = pulled.filter(({ path }) => !planned.has(path));
  const unselected = service && isNarrowed(options) ? await stillInRelease(unplanned, plan, service, options) : [];
  const allowed = [...plan.files, ...unselected];
  const known = await knownContents(dir, allowed, state, others, options);

  const isRight = (file: PulledFile): boolean => isSame(file, known.get(file.path));
  const kept = allowed.filter(isRight).map(({ path, chunks }) => ({ chunks, ...(known.get(path) as PulledFile) }));
  const needed = plan.files.filter((file) => !isRight(file));
  const staying = new Set(leavesOf([...kept, ...others.flatMap(({ files }) => files)]));
  const outgoing = new Set(leavesOf(pulled).filter((path) => !staying.has(path)));
  const isDropped = (path: string): boolean => outgoing.has(path) && !planned.has(path);
  for (const path of await usersOwn(dir, pulled, isDropped, options)) outgoing.delete(path);
  const arriving = needed.map(({ path, kind }) => (kind === "pack" || kind === "folder" ? asFolder(path) : path));
  await checkNoObstacles(dir, arriving.filter(Boolean), outgoing);

  const whole = [...known.values()].filter(({ members }) => !members);
  const locations = new Map(whole.map(({ path, digest }) => [digest, join(dir, path)]));
  return { kept, needed, outgoing, locations, chunkSources: sourcesIn(dir, state), others };
}

/** A file that was touched since its pull is among them, since all that is taken from one is checked. */
function sourcesIn(dir: string, state: FolderState | undefined): ChunkSource[] {
  const pulled = pullsIn(state).flatMap(({ files }) => files.filter(({ members }) => !members));
  return pulled.map(({ path, digest, chunks }) => ({ location: join(dir, path), digest, chunks }));
}

function isSame(file: PulledFile, other: PulledFile | undefined): boolean {
  return other?.digest === file.digest && kindOf(other) === kindOf(file);
}

/** Files outside the selection stay if the release has them unchanged. Otherwise the folder would mix two releases. */
async function stillInRelease(
  files: PulledFile[],
  { release }: Plan,
  service: PlanService,
  { signal }: Observer,
): Promise<PulledFile[]> {
  const listed = new Map<string, PlanFile>();
  for (const page of inPages(files, PAGE_FILES)) {
    const paths = page.map(({ path }) => path);
    const plan = await service.resolve({ release, paths, purpose: "list", folders: true }, signal);
    for (const file of plan.files) listed.set(file.path, file);
  }
  return files.filter((file) => isSame(file, listed.get(file.path)));
}

/** What the folder holds, by path: from the state where the stamps still match, and else by reading `wanted` paths. */
async function knownContents(
  dir: string,
  wanted: PulledFile[],
  state: FolderState | undefined,
  others: FolderState[],
  options: PullOptions,
): Promise<Map<string, PulledFile>> {
  // Links must not stay where the worker now expects files of its own.
  const isUnlinking = (pull: FolderState | undefined): boolean => Boolean(pull?.link) && !options.link;
  const trusted = options.verify === "sha256" ? [] : [...others, state].filter((pull) => !isUnlinking(pull));
  const known = new Map(trusted.flatMap((pull) => untouchedFiles(dir, pull)).map((file) => [file.path, file]));
  if (isUnlinking(state)) return known;

  const unknown = wanted.filter((file) => ["file", "executable"].includes(kindOf(file)) && !known.has(file.path));
  const [folders, wasWritten] = [new Folders(dir), writtenByPulls(state)];
  for (const file of await identify(dir, unknown, state?.files ?? [], options))
    known.set(file.path, folders.junctionOf(file.path) && !wasWritten(file) ? { ...file, adopted: true } : file);
  return known;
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
 * The dropped paths behind a junction that must not be removed, since the file there is not provably a pull's: the user
 * may have changed it, or linked to another folder with the same names. A pack's member has only its stamp for proof.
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
  for (const pulled of files)
    for (const { path, stamp } of pulled.members ?? [pulled]) {
      const stats = stamp && isDropped(path) && folders.junctionOf(path) ? statsAt(dir, path) : undefined;
      if (!stats?.isFile() || (!pulled.adopted && stamp === stampOf(stats))) continue;
      own.add(path);
      if (!pulled.adopted && !pulled.members) doubtful.set(path, pulled);
    }
  for (const { path, digest } of await identify(dir, [...doubtful.values()], [], options))
    if (digest === doubtful.get(path)?.digest) own.delete(path);
  return [...own];
}

/** Reads those of the files that are in the folder with the right size, to learn what they hold. */
async function identify(
  dir: string,
  files: PulledFile[],
  pulled: PulledFile[],
  observer: Observer,
): Promise<PulledFile[]> {
  // On some filesystems every file looks executable, so the mode counts only where a release has set it.
  const executables = new Set([...files, ...pulled].flatMap(({ path, kind }) => (kind === "executable" ? [path] : [])));
  const folders = new Folders(dir);
  const candidates = files.flatMap(({ path, size }) => {
    const stats = statsAt(dir, path);
    if (!stats?.isFile() || Number(stats.size) !== size || !folders.canEnter(path)) return [];
    const kind = executables.has(path) && looksExecutable(stats) ? ("executable" as const) : undefined;
    return [{ path, size, kind, stamp: stampOf(stats), location: join(dir, path) }];
  });
  const summed = await sumFiles(candidates, observer);
  return summed.map(({ path, size, digest, kind, stamp }) => ({ path, size, digest, kind, stamp }));
}
