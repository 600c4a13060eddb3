import { constants } from "node:fs";
import { copyFile, mkdir, readdir, rename, rm, statfs, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { groupBy } from "../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount } from "../../protocol/checksums.ts";
import { codeOf, ignoring, WarmstartError } from "../../protocol/errors.ts";
import { STATE_FOLDER } from "../../protocol/paths.ts";
import { formatSize, sum } from "../../protocol/quantities.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import type { Wanted } from "../download/spans.ts";
import type { Unpacked } from "../packs/unpack.ts";
import { unpack } from "../packs/unpack.ts";
import { fileSink, missingRuns } from "./staged-file.ts";
import type { Survey } from "./survey.ts";

/** A file that is whole and checked, and waits for its real name. */
export interface Staged {
  file: PlanFile;
  location: string;
  /** What came out of it, if it is a pack. */
  members?: Unpacked[];
}

export type Fetch = (wanted: (Wanted & Staged)[]) => Promise<void>;

/** Inside the lock's folder while a pull is at work, and beside the lock after one has failed. */
export function stagingFolder(parent: string): string {
  return join(parent, "staging");
}

async function moveStaging(from: string, to: string): Promise<void> {
  await rename(stagingFolder(from), stagingFolder(to)).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
}

/** Keeps what a failed pull has fetched for the next. */
export function parkStaging(dir: string, lockFolder: string): Promise<void> {
  return moveStaging(lockFolder, join(dir, STATE_FOLDER));
}

export function bytesIn({ file, runs }: Wanted): number {
  return sum(runs, ({ from, to }) => Math.min(to * BLOCK_BYTES, file.size) - from * BLOCK_BYTES);
}

/**
 * Brings every needed file into the staging folder. Each content is fetched once, and only if the folder lacks it.
 * A download is named by its digest and takes only checked blocks, so any pull can go on with another's.
 */
export async function stage(
  dir: string,
  lockFolder: string,
  { needed, locations }: Survey,
  fetch: Fetch,
): Promise<Staged[]> {
  const folder = stagingFolder(lockFolder);
  const byDigest = groupBy(needed, ({ digest }) => digest);
  await moveStaging(join(dir, STATE_FOLDER), lockFolder);
  await mkdir(folder).catch(ignoring("EEXIST"));
  const leftOver = new Set(await readdir(folder));
  for (const name of leftOver) if (!byDigest.has(name)) await rm(join(folder, name), { recursive: true, force: true });

  const downloads: (Wanted & Staged)[] = [];
  const copies: (Staged & { from: string })[] = [];
  for (const [digest, files] of byDigest) {
    const location = join(folder, digest);
    const held = locations.get(digest);
    const [file] = files;
    if (!held) {
      const runs = leftOver.has(digest) ? await missingRuns(location, file) : [{ from: 0, to: blockCount(file.size) }];
      downloads.push({ file, location, runs: file.size > 0 ? runs : [], sink: fileSink(location) });
    }
    for (const [count, file] of files.slice(held ? 0 : 1).entries()) {
      copies.push({ file, location: `${location}.${count}`, from: held ?? location });
    }
  }

  const bytesNeeded =
    sum(downloads, bytesIn) +
    sum(copies, ({ file }) => file.size) +
    sum(needed, ({ kind, size }) => (kind === "pack" ? size : 0));
  const { bavail, bsize, blocks } = await statfs(folder);
  // Some network filesystems report no size at all.
  if (blocks > 0 && bytesNeeded > bavail * bsize)
    throw diskFull(dir, bytesNeeded, `has ${formatSize(bavail * bsize, Math.floor)} free`);
  try {
    await fetch(downloads.filter(({ file }) => file.size > 0));
    for (const { file, location } of downloads) if (file.size === 0) await writeFile(location, "");
    for (const { from, location } of copies) await copyFile(from, location, constants.COPYFILE_FICLONE);
    const staged: Staged[] = [...downloads, ...copies];
    for (const pack of staged.filter(({ file }) => file.kind === "pack"))
      pack.members = await unpack(pack, `${pack.location}.unpacked`);
    return staged;
  } catch (error) {
    throw isOutOfSpace(error) ? diskFull(dir, bytesNeeded, `ran out of room (${codeOf(error)})`) : error;
  }
}

export function isOutOfSpace(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT", "EFBIG"].includes(codeOf(error) ?? "");
}

function diskFull(dir: string, bytes: number, state: string): WarmstartError {
  return new WarmstartError(
    "disk_full",
    `The pull needs ${formatSize(bytes, Math.ceil)} (${bytes} bytes) of space, and the disk under ${dir} ${state}.`,
    "Make room, or pull less with --include. An update keeps the old files until the new ones are whole.",
  );
}
