import { mkdir, rename, rm, rmdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import { inParallel } from "../../protocol/batches.ts";
import { codeOf, ignoring } from "../../protocol/errors.ts";
import type { Selection } from "../../protocol/globs.ts";
import { foldersOf } from "../../protocol/paths.ts";
import type { Plan } from "../../protocol/wire/plans.ts";
import { withFile } from "../file-sums.ts";
import { type Staged, stagingFolder } from "./stage.ts";
import { bootId, type FolderState, type Held, hasRebootedSince, lookAt, STATE_FORMAT, writeState } from "./state.ts";
import type { Survey } from "./survey.ts";

const RENAMES_AT_ONCE = 8;

export interface Change extends Survey, Selection {
  plan: Plan;
  staged: Staged[];
  before: FolderState | undefined;
}

/**
 * Gives the staged files their names and removes the obsolete ones. Meanwhile the state says `switching` and lists
 * both, so after a crash the folder is not taken for current, and the next pull knows which files are its own.
 */
export async function switchFolder(
  dir: string,
  lockFolder: string,
  { plan, staged, kept, obsolete, before, include = [], exclude = [] }: Change,
): Promise<void> {
  const arriving = staged.map(({ file: { path, size, digest } }): Held => ({ path, size, digest }));
  // After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
  const hasRebooted = hasRebootedSince(before);
  if (hasRebooted)
    for (const { path } of kept) await withFile(join(dir, path), (file) => file.sync()).catch(ignoring("ENOENT"));
  const unflushedIn = hasRebooted && staged.length === 0 ? undefined : bootId();
  const state = { format: STATE_FORMAT, release: plan.release, models: plan.models, include, exclude, unflushedIn };
  await writeState(dir, lockFolder, { ...state, status: "switching", files: [...kept, ...obsolete, ...arriving] });

  await inParallel(obsolete, RENAMES_AT_ONCE, ({ path }) =>
    unlink(join(dir, path)).catch(ignoring("ENOENT", "ENOTDIR", "EISDIR", "EPERM")),
  );
  for (const folder of foldersIn(obsolete).reverse())
    await rmdir(join(dir, folder)).catch(ignoring("ENOENT", "ENOTDIR", "ENOTEMPTY", "EEXIST"));
  for (const folder of foldersIn(arriving)) await mkdir(join(dir, folder), { recursive: true });
  await inParallel(staged, RENAMES_AT_ONCE, ({ file, location }) => place(location, join(dir, file.path)));

  const arrived = arriving.map((held) => ({ ...held, stamp: lookAt(dir, held.path)?.stamp }));
  await writeState(dir, lockFolder, { ...state, status: "current", files: [...kept, ...arrived] });
  await rm(stagingFolder(lockFolder), { recursive: true, force: true });
}

/** Parents before their children. */
function foldersIn(files: Held[]): string[] {
  return [...new Set(files.flatMap(({ path }) => foldersOf(path)))].sort();
}

async function place(from: string, to: string): Promise<void> {
  try {
    await rename(from, to);
  } catch (error) {
    if (codeOf(error) !== "EISDIR") throw error;
    // The survey has found no file of the worker's own in it.
    await rm(to, { recursive: true });
    await rename(from, to);
  }
}
