import { constants, existsSync, lstatSync, realpathSync, type Stats, statSync } from "node:fs";
import { chmod, copyFile, link, rename, rm, symlink } from "node:fs/promises";
import { join, resolve } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { ChunkSource } from "../download/reuse.ts";
import { missingRuns } from "../download/sinks.ts";
import { sumFiles } from "../local/file-sums.ts";
import type { FolderLock } from "../local/lock.ts";
import type { PullOptions } from "../pull/options.ts";
import type { Staged } from "../pull/stage.ts";
import type { CacheEntry, DiskCache } from "./cache.ts";

const LOCKS_AT_ONCE = 256;

/** Downloads whole files to their locations. */
export type Obtain = (files: Staged[], donors: ChunkSource[]) => Promise<void>;

/** Makes room for files that the cache lacks, and names those that may have chunks of them. */
type Prepare = (lacking: PlanFile[]) => Promise<ChunkSource[]>;

function statsOf(location: string): Stats | undefined {
  return lstatSync(location, { throwIfNoEntry: false });
}

async function hasDigest(location: string, { size, digest }: PlanFile): Promise<boolean> {
  return statsOf(location)?.size === size && (await sumFiles([{ location, size }], () => {}))[0]?.digest === digest;
}

/** Whether the cache's blob is there and right. A worker with a link to it, or a power cut, may have changed it. */
export async function hasRightBlob(cache: DiskCache, file: PlanFile, { verify }: PullOptions): Promise<boolean> {
  const location = cache.at("blobs", file.digest);
  const stats = statsOf(location);
  if (!stats?.isFile() || stats.size !== file.size) return false;
  cache.checked.set(file.digest, stats.ino);
  // CRC32s catch accidents, and another user could make them fit.
  if (verify === "sha256" || !cache.isOwn(stats)) return hasDigest(location, file);
  return (await missingRuns(location, file)).length === 0;
}

/** Brings files of different digests into the cache, each once however many workers want it. The caller holds a lease. */
export async function fillCache(
  cache: DiskCache,
  files: PlanFile[],
  obtain: Obtain,
  options: PullOptions,
): Promise<void> {
  // Both read every record, so they are done once and not for each batch.
  let trimmed: Promise<unknown> | undefined;
  let entries: Promise<CacheEntry[]> | undefined;
  const prepare: Prepare = async (lacking) => {
    const isAbsent = ({ digest }: PlanFile): boolean => !existsSync(cache.at("blobs", digest));
    if (lacking.length > 0) trimmed ??= cache.trim(sum(files.filter(isAbsent), ({ size }) => size));
    await trimmed;
    if (!lacking.some(({ chunks }) => chunks)) return [];
    entries ??= cache.entries();
    return (await entries).map(({ digest, chunks }) => ({
      location: cache.at("blobs", digest),
      chunks,
      needsProof: cache.isShared,
    }));
  };
  for (const batch of inPages(
    files.toSorted((a, b) => comparePaths(a.digest, b.digest)),
    LOCKS_AT_ONCE,
  )) {
    const locks = new Map<string, FolderLock>();
    let hasWaited = false;
    const onWait = (): void => {
      if (!hasWaited) options.onNote?.(`Waiting for another worker that is filling ${cache.dir}.`);
      hasWaited = true;
    };
    try {
      // In one order, so that two workers cannot each wait for the other.
      for (const { digest } of batch) {
        const lock = cache.lockOf(digest);
        await lock.acquire(onWait, options.signal);
        locks.set(digest, lock);
      }
      await fillBatch(cache, batch, locks, prepare, obtain, options);
    } finally {
      for (const lock of locks.values()) await lock.release();
    }
  }
}

async function fillBatch(
  cache: DiskCache,
  batch: PlanFile[],
  locks: Map<string, FolderLock>,
  prepare: Prepare,
  obtain: Obtain,
  options: PullOptions,
): Promise<void> {
  const lacking: PlanFile[] = [];
  for (const file of batch) if (!(await hasRightBlob(cache, file, options))) lacking.push(file);
  for (const { digest } of lacking)
    for (const folder of ["blobs", "records"] as const) await rm(cache.at(folder, digest), { force: true });
  const donors = await prepare(lacking);
  // Before the bytes, so that a download which is never finished is counted, and evicted in its turn.
  for (const { digest, size, path, chunks } of batch)
    await cache.write(cache.at("records", digest), JSON.stringify({ size, path, chunks }));
  const staged = lacking.map((file) => ({ file, location: cache.at("partial", file.digest) }));
  const leftByOthers: ChunkSource[] = [];
  for (const { file, location } of staged) {
    const stats = statsOf(location);
    if (stats?.isFile() && stats.nlink === 1 && cache.isOwn(stats)) {
      await chmod(location, 0o644);
      continue;
    }
    // Another user's download gives its right chunks to a new one, and goes with the lock.
    const aside = join(locks.get(file.digest)?.folder ?? "", "partial");
    if (stats) await rename(location, aside).catch(ignoring("ENOENT"));
    if (statsOf(aside)?.isFile()) leftByOthers.push({ location: aside, chunks: file.chunks, needsProof: true });
    await cache.create(location).catch(ignoring("EEXIST"));
  }
  await obtain(staged, [...leftByOthers, ...donors]);
  for (const { file, location } of staged) {
    cache.checked.set(file.digest, statsOf(location)?.ino ?? 0);
    // A worker that took over the lock, while this one stood still, may have finished first.
    await chmod(location, 0o444)
      .then(() => rename(location, cache.at("blobs", file.digest)))
      .catch(ignoring("ENOENT"));
  }
}

/** Another user can change a blob of theirs at any time. So that is never linked to, and it is the copy that is checked. */
export async function takeBlob(cache: DiskCache, file: PlanFile, to: string, isLinked: boolean): Promise<void> {
  const blob = cache.at("blobs", file.digest);
  const isChecked = (stats: Stats | undefined): boolean =>
    stats !== undefined && cache.isOwn(stats) && (!cache.isShared || stats.ino === cache.checked.get(file.digest));
  const before = statsOf(blob);
  await copyOut(blob, to, isLinked && isChecked(before));
  const after = statsOf(blob);
  // A new link moves the change time, and so does a swap that is undone again.
  const isSame = isLinked ? isChecked(statSync(to)) : isChecked(after) && after?.ctimeMs === before?.ctimeMs;
  if ((isChecked(before) && isSame) || (await hasDigest(realpathSync(to), file))) return;
  await rm(to);
  throw new WarmstartError(
    "transfer_failed",
    `${JSON.stringify(file.path)} was changed in the cache ${cache.dir} while it was being read.`,
    "Pull again. If it goes on, use a cache that other users cannot write to.",
  );
}

/** A copy is the worker's own to change. A link is not. */
export async function copyOut(from: string, to: string, isLinked = false): Promise<void> {
  await rm(to, { force: true });
  if (isLinked) return link(from, to).catch(() => symlink(resolve(from), to));
  await copyFile(from, to, constants.COPYFILE_FICLONE);
  await chmod(to, 0o644);
}
