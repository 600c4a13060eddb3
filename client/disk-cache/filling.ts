import { constants, existsSync, statSync } from "node:fs";
import { chmod, copyFile, link, rename, rm, symlink } from "node:fs/promises";
import { resolve } from "node:path";
import { inPages } from "../../protocol/batches.ts";
import { ignoring } from "../../protocol/errors.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { sum } from "../../protocol/quantities.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import { missingRuns } from "../download/file-sink.ts";
import { sumFiles } from "../local/file-sums.ts";
import { FolderLock } from "../local/lock.ts";
import type { Donor } from "../pull/delta.ts";
import type { PullOptions } from "../pull/options.ts";
import type { Staged } from "../pull/stage.ts";
import { type CacheEntry, type DiskCache, writeWhole } from "./cache.ts";

const LOCKS_AT_ONCE = 256;

/** Downloads whole files to their locations. */
export type Obtain = (files: Staged[], donors: Donor[]) => Promise<void>;

/** Makes room for files that the cache lacks, and names those that may have chunks of them. */
type Prepare = (lacking: PlanFile[]) => Promise<Donor[]>;

/** Whether the cache's blob is there and right. A worker with a link to it, or a power cut, may have changed it. */
export async function hasRightBlob(cache: DiskCache, file: PlanFile, { verify }: PullOptions): Promise<boolean> {
  const location = cache.at("blobs", file.digest);
  if (
    statSync(location, { throwIfNoEntry: false })?.size !== file.size ||
    (await missingRuns(location, file)).length > 0
  )
    return false;
  return verify !== "sha256" || (await sumFiles([{ location, size: file.size }], () => {}))[0]?.digest === file.digest;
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
    return (await entries).map(({ digest, chunks }) => ({ location: cache.at("blobs", digest), chunks }));
  };
  for (const batch of inPages(
    files.toSorted((a, b) => comparePaths(a.digest, b.digest)),
    LOCKS_AT_ONCE,
  )) {
    const locks: FolderLock[] = [];
    let hasWaited = false;
    const onWait = (): void => {
      if (!hasWaited) options.onNote?.(`Waiting for another worker that is filling ${cache.dir}.`);
      hasWaited = true;
    };
    try {
      // In one order, so that two workers cannot each wait for the other.
      for (const { digest } of batch) {
        const lock = new FolderLock(cache.at("locks", digest));
        await lock.acquire(onWait, options.signal);
        locks.push(lock);
      }
      await fillBatch(cache, batch, prepare, obtain, options);
    } finally {
      for (const lock of locks) await lock.release();
    }
  }
}

async function fillBatch(
  cache: DiskCache,
  batch: PlanFile[],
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
    await writeWhole(cache.at("records", digest), JSON.stringify({ size, path, chunks }));
  const staged = lacking.map((file) => ({ file, location: cache.at("partial", file.digest) }));
  for (const { location } of staged) await chmod(location, 0o644).catch(ignoring("ENOENT"));
  await obtain(staged, donors);
  for (const { file, location } of staged) {
    // A worker that took over the lock, while this one stood still, may have finished first.
    await chmod(location, 0o444)
      .then(() => rename(location, cache.at("blobs", file.digest)))
      .catch(ignoring("ENOENT"));
  }
}

/** A copy is the worker's own to change. A link is not. */
export async function copyOut(from: string, to: string, isLinked = false): Promise<void> {
  await rm(to, { force: true });
  if (isLinked) return link(from, to).catch(() => symlink(resolve(from), to));
  await copyFile(from, to, constants.COPYFILE_FICLONE);
  await chmod(to, 0o644);
}
