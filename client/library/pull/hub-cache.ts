// A folder in the Hub's layout holds a release of each endpoint and model that was pulled into it.

import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { statsAt } from "../local/disk.ts";
import { checkNoObstacles, Folders } from "./folders.ts";
import type { StagedFile, Staging } from "./staging.ts";
import {
  type FolderState,
  leavesOf,
  type PulledFile,
  pullsIn,
  readState,
  STATE_FORMAT,
  untouchedFiles,
} from "./state.ts";

export function isRef({ layout }: Pick<FolderState, "layout">, path: string): boolean {
  return layout === "hf" && path.split("/")[1] === "refs";
}

/** The folder's state as one target sees it: its own files, with the pulls that it must leave alone as `others`. */
export function stateFor(dir: string, target: string, layout: "hf" | undefined): FolderState | undefined {
  const state = readState(dir);
  if (!state) return undefined;
  const pulls = pullsIn(state);
  if (layout && state.layout) {
    const own = pulls.find((each) => each.target === target);
    const blank = { format: STATE_FORMAT, release: "", models: [], include: [], exclude: [], files: [] };
    return { ...blank, status: "current", ...own, others: pulls.filter((each) => each !== own) };
  }
  const files = new Map(
    pulls.toReversed().flatMap((each) => each.files.map((pulled) => [pulled.path, pulled] as const)),
  );
  return state.others ? { ...state, others: undefined, files: [...files.values()] } : state;
}

/** The other pulls that the folder goes on holding when this one moves to `release`. */
export function othersAfter(dir: string, state: FolderState | undefined, release: string): FolderState[] {
  // No two endpoints share a release, so a pull with this one's old release was this endpoint, by another key or address.
  const isOutdated = (other: FolderState): boolean =>
    other.release.startsWith("rel-") && other.release === state?.release && other.release !== release;
  const isDeleted = (other: FolderState): boolean =>
    other.files.every(({ path }) => isRef(other, path) || !statsAt(dir, path));
  return (state?.others ?? []).filter((other) => !isOutdated(other) && !isDeleted(other));
}

/** Gives the other pulls the stamps of the files that they share with `files`. */
export function restamped(others: FolderState[], files: PulledFile[]): FolderState[] {
  const latest = new Map(files.map((pulled) => [`${pulled.digest} ${pulled.path}`, pulled]));
  return others.map((other) => ({
    ...other,
    files: other.files.map((pulled) => latest.get(`${pulled.digest} ${pulled.path}`) ?? pulled),
  }));
}

/** The refs that a pull of another revision has changed. */
export function movedRefs(dir: string, state: FolderState | undefined): PulledFile[] {
  if (!state) return [];
  const refs = state.files.filter(({ path }) => isRef(state, path));
  const untouched = untouchedFiles(dir, { ...state, files: refs });
  return refs.filter((pulled) => !untouched.includes(pulled));
}

/** The version that a ref should name. Every model has a ref `main`, even if it was pulled by another tag. */
function versionAt({ models }: FolderState, ref: string): string {
  const mounts = models.filter(({ model }) => ref.startsWith(`models--${model.replace("/", "--")}/`));
  return (mounts.findLast(({ tag }) => ref.endsWith(`/refs/${tag}`)) ?? mounts[0])?.version ?? "";
}

/**
 * A ref that this pull gives up stays if another pull has it too. It is pointed at that pull's version, before the
 * snapshot that it names now is removed. `staying` is what this pull will hold.
 */
export async function handOverRefs(
  staging: Staging,
  state: FolderState,
  staying: PulledFile[],
  others: FolderState[],
): Promise<void> {
  const { dir } = staging;
  const folders = new Folders(dir);
  const has = (files: PulledFile[], ref: string): boolean =>
    files.some(({ path, digest }) => path === ref && digest !== "");
  for (const { path, digest } of state.files) {
    if (!isRef(state, path) || digest === "" || has(staying, path)) continue;
    const versions = others.filter(({ files }) => has(files, path)).map((other) => versionAt(other, path));
    const [heir, own] = [versions[0], versionAt(state, path)];
    if (!heir || versions.includes(own) || !folders.canEnter(path) || !statsAt(dir, path)?.isFile()) continue;
    if ((await readFile(join(dir, path), "utf8")) !== own) continue;
    const draft = join(staging.folderFor(folders.junctionOf(path)), "ref");
    await writeFile(draft, heir);
    await rename(draft, join(dir, path));
  }
}

/** Stages the `moved` refs as they should be, so that the Hub's clients find the revision which this pull asked for. */
export async function stageRefs(staging: Staging, state: FolderState, moved: PulledFile[]): Promise<StagedFile[]> {
  await checkNoObstacles(staging.dir, leavesOf(moved), new Set());
  await staging.open();
  const folders = new Folders(staging.dir);
  const staged: StagedFile[] = [];
  for (const [count, file] of moved.entries()) {
    const location = join(staging.folderFor(folders.junctionOf(file.path)), `${file.digest}.${count}`);
    await rm(location, { force: true });
    await writeFile(location, versionAt(state, file.path));
    staged.push({ file, location });
  }
  return staged;
}
