import { constants, existsSync, lstatSync, type Stats, statSync } from "node:fs";
import { chmod, copyFile, link, rename, rm, symlink } from "node:fs/promises";
import { join, resolve } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { ChunkSource } from "../download/reuse.ts";
import { type Destination, missingRuns } from "../download/sinks.ts";
import { withRightContent } from "../local/file-sums.ts";
import type { FolderLock } from "../local/lock.ts";
import type { Observer } from "../observer.ts";
import type { CacheEntry, DiskCache } from "./cache.ts";

const LOCKS_AT_ONCE = 256;

/** Completes these files, taking what it can from `sources`. */
export type Fetch = (files: Destination[], sources: ChunkSource[]) => Promise<void>;

type FillOptions = Observer & { verify?: "crc32" | "sha256" };

function statsOf(location: string): Stats | undefined {
  return lstatSync(location, { throwIfNoEntry: false });
}

function canUseOthers({ chunks, delta }: PlanFile): boolean {
  return Boolean(chunks ?? delta);
}

async function hasDigest(location: string, file: PlanFile): Promise<boolean> {
  return (await withRightContent([{ location, file }])).length > 0;
}

/** Whether the cache's blob is there and right. A worker with a link to it, or a power cut, may have changed it. */
export async function hasRightBlob(cache: DiskCache, file: PlanFile, { verify }: FillOptions): Promise<boolean> {
  const location = cache.at("blobs", file.digest);
  const stats = statsOf(location);
  if (!stats?.isFile() || stats.size !== file.size) return false;
  cache.checked.set(file.digest, stats.ino);
  // CRC32s only catch accidents: another user could forge a file that passes them.
  if (verify === "sha256" || !cache.isOwn(stats)) return hasDigest(location, file);
  return (await missingRuns(location, file)).length === 0;
}

/** Puts files of different digests into the cache, each once however many workers want it. The caller holds a lease. */
export async function fillCache(
  cache: DiskCache,
  files: PlanFile[],
  fetch: Fetch,
  options: FillOptions,
): Promise<void> {
  // Trimming and listing both read every entry, so they are done once and not for each batch.
  let trimmed: Promise<unknown> | undefined;
  let entries: CacheEntry[] | undefined;
  const isAbsent = ({ digest }: PlanFile): boolean => !existsSync(cache.at("blobs", digest));
  const bases = [...new Set(files.flatMap(({ delta }) => delta?.bases ?? []))];
  // Bases go last, but they do go if the cap leaves no room for both versions. Those that stay are then leased.
  for (const digest of bases) await cache.touch(digest);
  // Locks are taken in one order, so that two workers cannot each wait for the other.
  const sorted = files.toSorted((a, b) => comparePaths(a.digest, b.digest));
  for (const batch of inPages(sorted, LOCKS_AT_ONCE)) {
    await withLocks(cache, batch, options, async (locks) => {
      const lacking = await dropWrongBlobs(cache, batch, options);
      if (lacking.length > 0) trimmed ??= cache.trim(totalSize(files.filter(isAbsent)));
      await trimmed;
      if (lacking.some(canUseOthers)) entries ??= await cache.entries();
      // Entries come before the bytes, so that a download which is never finished is counted, and evicted in its turn.
      for (const { digest, size, path, chunks } of batch)
        await cache.write(cache.at("records", digest), JSON.stringify({ size, path, chunks }));
      const add = (): Promise<void> => addBlobs(cache, lacking, locks, entries ?? [], fetch);
      await (bases.length > 0 ? cache.withLease(bases, add) : add());
    });
  }
}

async function withLocks(
  cache: DiskCache,
  files: PlanFile[],
  { onNote, signal }: Observer,
  work: (locks: Map<PlanFile, FolderLock>) => Promise<void>,
): Promise<void> {
  const locks = new Map<PlanFile, FolderLock>();
  let waits = 0;
  const onWait = (): unknown => waits++ === 0 && onNote?.(`Waiting for another worker that is filling ${cache.dir}.`);
  try {
    for (const file of files) {
      const lock = cache.lockOf(file.digest);
      await lock.acquire(onWait, signal);
      locks.set(file, lock);
    }
    await work(locks);
  } finally {
    for (const lock of locks.values()) await lock.release();
  }
}

/** Gives the files whose blob is absent or wrong, having removed whatever the cache had of them. */
async function dropWrongBlobs(cache: DiskCache, files: PlanFile[], options: FillOptions): Promise<PlanFile[]> {
  const lacking: PlanFile[] = [];
  for (const file of files) if (!(await hasRightBlob(cache, file, options))) lacking.push(file);
  for (const { digest } of lacking)
    for (const folder of ["blobs", "records"] as const) await rm(cache.at(folder, digest), { force: true });
  return lacking;
}

/** Downloads files into `partial/`, with the help of the cache's `entries`, and then makes them blobs. */
async function addBlobs(
  cache: DiskCache,
  files: PlanFile[],
  locks: Map<PlanFile, FolderLock>,
  entries: CacheEntry[],
  fetch: Fetch,
): Promise<void> {
  const partials = files.map((file) => ({ file, location: cache.at("partial", file.digest) }));
  const sources: ChunkSource[] = [];
  for (const partial of partials) sources.push(...(await openPartial(cache, partial, locks.get(partial.file))));
  for (const { digest, chunks } of files.some(canUseOthers) ? entries : [])
    sources.push({ location: cache.at("blobs", digest), digest, chunks, isUntrusted: cache.isShared });
  await fetch(partials, sources);
  for (const { file, location } of partials) {
    cache.checked.set(file.digest, statsOf(location)?.ino ?? 0);
    // A worker that took over the lock, while this one stood still, may have finished first.
    await chmod(location, 0o444)
      .then(() => rename(location, cache.at("blobs", file.digest)))
      .catch(ignoring("ENOENT"));
  }
}

/**
 * Makes a download's file, or goes on with this user's earlier one. Another user's cannot be written to: it is moved
 * into the lock's folder, to be deleted with that, and is returned as a source of chunks.
 */
async function openPartial(
  cache: DiskCache,
  { file, location }: Destination,
  lock?: FolderLock,
): Promise<ChunkSource[]> {
  const stats = statsOf(location);
  if (stats?.isFile() && stats.nlink === 1 && cache.isOwn(stats)) return chmod(location, 0o644).then(() => []);
  const aside = join(lock?.folder ?? "", "partial");
  if (stats) await rename(location, aside).catch(ignoring("ENOENT"));
  await cache.create(location).catch(ignoring("EEXIST"));
  return statsOf(aside)?.isFile() ? [{ location: aside, chunks: file.chunks, isUntrusted: true }] : [];
}

/** Copies or links a blob out of the cache. Another user's may change at any time, so it is copied, and the copy checked. */
export async function takeBlob(cache: DiskCache, file: PlanFile, to: string, isLinked: boolean): Promise<void> {
  const blob = cache.at("blobs", file.digest);
  const isChecked = (stats: Stats | undefined): boolean =>
    stats !== undefined && cache.isOwn(stats) && (!cache.isShared || stats.ino === cache.checked.get(file.digest));
  const before = statsOf(blob);
  await copyOut(blob, to, isLinked && isChecked(before));
  const after = statsOf(blob);
  // A new link moves the change time, and so does a swap that is undone again.
  const isSame = isLinked ? isChecked(statSync(to)) : isChecked(after) && after?.ctimeMs === before?.ctimeMs;
  if ((isChecked(before) && isSame) || (await hasDigest(to, file))) return;
  await rm(to);
  throw new WarmstartError(
    "transfer_failed",
    `${JSON.stringify(file.path)} was changed in the cache ${cache.dir} while it was being read.`,
    "Pull again. If it goes on, use a cache that other users cannot write to.",
  );
}

/** Makes a copy, which the worker may change, or a link, which it must not. */
export async function copyOut(from: string, to: string, isLinked = false): Promise<void> {
  await rm(to, { force: true });
  if (isLinked) return link(from, to).catch(() => symlink(resolve(from), to));
  await copyFile(from, to, constants.COPYFILE_FICLONE);
  await chmod(to, 0o644);
}
