import { type BigIntStats, existsSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { FileKind } from "../../../protocol/checksums.ts";
import { tryOrUndefined } from "../../../protocol/errors.ts";
import type { Selection } from "../../../protocol/globs.ts";
import { checkKey, STATE_FOLDER } from "../../../protocol/paths.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { newerFormat, stampOf, statsAt } from "../local/disk.ts";

export const STATE_FORMAT = 1;

/** A file that a pull wrote. Its content is known only while the file on disk still has this `stamp`. */
export interface PulledFile {
  path: string;
  size: number;
  digest: string;
  /** Only for an executable or an empty folder. */
  kind?: FileKind;
  stamp?: string;
  chunks?: string;
  /** It was found behind a user's link with the right bytes. No pull wrote it, so none removes it from there. */
  adopted?: true;
  /** For a pack, which is not kept itself: all that came out of it. For an empty folder: itself. A folder's path ends in a slash. */
  members?: { path: string; stamp?: string }[];
}

export function kindOf({ kind, members }: PulledFile): FileKind {
  return kind ?? (members ? "pack" : "file");
}

export function looksExecutable(stats: BigIntStats | undefined): boolean {
  return stats !== undefined && (stats.mode & 0o100n) !== 0n;
}

/** The paths that these files have in the folder: a file's own, or those of a pack's members. */
export function leavesOf(files: PulledFile[]): string[] {
  return files.flatMap((pulled) => (pulled.members ?? [pulled]).map(({ path }) => path));
}

/** `DIR/.warmstart/state.json`. docs/reference/formats.md describes it. */
export interface FolderState {
  format: number;
  status: "current" | "switching";
  release: string;
  models: MountedVersion[];
  include: readonly string[];
  exclude: readonly string[];
  target?: string;
  layout?: "hf";
  link?: boolean;
  /** The boot during which files were written and not flushed. After a power cut they could hold anything. */
  unflushedIn?: string;
  files: PulledFile[];
  /** In the Hub's layout, what earlier pulls of other endpoints and models have put in the folder. */
  others?: FolderState[];
}

/** What a state says of the release and how it was asked for. */
export type Pulled = Pick<FolderState, "release" | "models" | "target" | "layout" | "link" | "others"> & Selection;

/** The latest pull, and the `others`. */
export function pullsIn(state: FolderState | undefined): FolderState[] {
  if (!state) return [];
  const { others = [], ...latest } = state;
  return [latest, ...others];
}

function stateFile(dir: string): string {
  return join(dir, STATE_FOLDER, "state.json");
}

/** Linux's name for this boot of the machine. Nothing where there is none. */
export function bootId(): string | undefined {
  return tryOrUndefined(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim());
}

/** Nothing if there is no state, or it is damaged: then the files are judged by their content. */
export function readState(dir: string): FolderState | undefined {
  let state: FolderState;
  try {
    state = JSON.parse(readFileSync(stateFile(dir), "utf8"));
    if (state.format === STATE_FORMAT) for (const { files } of pullsIn(state)) leavesOf(files).forEach(checkKey);
  } catch {
    return undefined;
  }
  if (state.format > STATE_FORMAT) throw newerFormat(`${dir} was pulled`);
  return state.format === STATE_FORMAT ? state : undefined;
}

/** The draft is in the lock's folder, so a pull that has lost the lock cannot write the state. */
export async function writeState(dir: string, lockFolder: string, state: FolderState): Promise<void> {
  const draft = join(lockFolder, "state.json");
  await writeFile(draft, JSON.stringify(state));
  await rename(draft, stateFile(dir));
}

/** The stamp that a pulled file has on disk now or, for a pack, that each of its members has. */
export function stampsAt(dir: string, { path, digest, members }: PulledFile): (string | undefined)[] {
  // A folder's stamp says only that it is one, since a worker may add files to it.
  const stampFrom = (stats: BigIntStats | undefined): string | undefined =>
    stats && (stats.isDirectory() ? "folder" : stampOf(stats));
  if (members) return members.map((member) => stampFrom(statsAt(dir, member.path)));
  const stats = statsAt(dir, path);
  if (!stats?.isSymbolicLink()) return [stampFrom(stats)];
  // A link that --link made has its target's stamp, and none if that has gone.
  if (!existsSync(join(dir, path))) return [undefined];
  const target = statSync(join(dir, path), { bigint: true });
  // Another user of a cache can put a file with the same size and time in a blob's place.
  const isAnothers = target.uid !== stats.uid && readlinkSync(join(dir, path)).endsWith(`/blobs/${digest}`);
  return [`${stampFrom(target)}${isAnothers ? `:${target.uid}` : ""}`];
}

export function hasRebootedSince(state: FolderState | undefined): boolean {
  return state?.unflushedIn !== undefined && state.unflushedIn !== bootId();
}

/** The files that are known, without reading them, to be as a pull left them. */
export function untouchedFiles(dir: string, state: FolderState | undefined): PulledFile[] {
  if (!state || hasRebootedSince(state)) return [];
  return state.files.filter((pulled) =>
    stampsAt(dir, pulled).every((stamp, at) => stamp !== undefined && stamp === (pulled.members?.[at] ?? pulled).stamp),
  );
}
