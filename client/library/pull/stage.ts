import { existsSync } from "node:fs";
import { chmod, rename, statfs, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { blockCount, bytesOfRun } from "../../../protocol/checksums.ts";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import { asFolder, withoutFolders } from "../../../protocol/paths.ts";
import { formatSize, sum } from "../../../protocol/quantities.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import { copyOut, fillCache, takeBlob } from "../disk-cache/filling.ts";
import { type ChunkSource, reuseChunks } from "../download/reuse.ts";
import { fileSink, missingRuns } from "../download/sinks.ts";
import type { FileRequest } from "../download/spans.ts";
import { isOutOfSpace } from "../local/disk.ts";
import { type Unpacked, unpack } from "../packs.ts";
import type { FolderDiff } from "./compare.ts";
import { Folders } from "./folders.ts";
import type { PullOptions } from "./options.ts";
import { needsBytes } from "./plans.ts";
import { openStaging, pruneStaging, stagingFor } from "./staging.ts";
import { type PulledFile, statsAt } from "./state.ts";

/** A file that is whole and checked, and waits for its real name. */
export interface StagedFile {
  file: PulledFile;
  location: string;
  /** What came out of it, if it is a pack. An empty folder has only itself, and no location. */
  members?: Unpacked[];
}

export interface Staged extends StagedFile {
  file: PlanFile;
}

export type Fetch = (wanted: (FileRequest & Staged)[]) => Promise<void>;

/** Ends the name of a staged executable. So it is never taken for a plain file with the same content, nor a link for it. */
export const EXECUTABLE_MARK = ".x";

export function asEmptyFolder<File extends PulledFile>(file: File): StagedFile & { file: File } {
  return { file, location: "", members: [{ path: `${file.path}/` }] };
}

export function bytesIn({ file, runs }: FileRequest): number {
  return sum(runs, (run) => bytesOfRun(file.size, run).length);
}

/**
 * Brings every needed file into the staging folder. Each content is fetched once, and only if the folder lacks it.
 * A download is named by its digest and takes only checked blocks, so any pull can go on with another's.
 */
export async function stage(
  dir: string,
  lockFolder: string,
  found: FolderDiff,
  fetch: Fetch,
  cache: DiskCache | undefined,
  options: PullOptions,
): Promise<Staged[]> {
  await openStaging(dir, lockFolder);
  const folders = new Folders(dir);
  const junctionOf = ({ path, kind }: PlanFile): string => folders.junctionOf(kind === "pack" ? asFolder(path) : path);
  const downloadOf = (file: PlanFile): string => join(stagingFor(dir, lockFolder, junctionOf(file)), file.digest);
  await pruneStaging(lockFolder, found.needed.map(downloadOf));

  // Only a download is named by its digest alone, so a link is never taken for one and written to.
  const staged: Staged[] = withoutFolders(found.needed).map((file, count) => ({
    file,
    location: `${downloadOf(file)}.${count}`,
  }));
  const origins = new Map<string, { from: string; isLinked?: boolean }>();
  const downloads: Staged[] = [];
  const cached: PlanFile[] = [];
  for (const each of staged.filter(({ file }) => needsBytes(file) && !mountedAt(file, options))) {
    const { digest } = each.file;
    if (origins.has(digest)) continue;
    if (cache) cached.push(each.file);
    else if (!found.locations.has(digest)) downloads.push(Object.assign(each, { location: downloadOf(each.file) }));
    origins.set(
      digest,
      cache
        ? { from: cache.at("blobs", digest), isLinked: options.link }
        : { from: found.locations.get(digest) ?? each.location },
    );
  }
  const isDownloaded = new Set(downloads);
  // A link shares its mode with the cache's blob, so an executable is always a file of its own.
  const isLinked = ({ digest, kind }: PlanFile): boolean =>
    kind !== "executable" && Boolean(origins.get(digest)?.isLinked);
  const isCopied = (each: Staged): boolean =>
    !isDownloaded.has(each) && !mountedAt(each.file, options) && !isLinked(each.file);
  const placeOf = ({ file }: Staged): string => join(dir, junctionOf(file));
  const otherNeeds = staged.map(
    (each): Need => [placeOf(each), each.file.size * (Number(isCopied(each)) + Number(each.file.kind === "pack"))],
  );

  const obtain = async (files: Staged[], donors: ChunkSource[]): Promise<void> => {
    const wanted: (FileRequest & Staged)[] = [];
    for (const { file, location } of files) {
      const runs = existsSync(location) ? await missingRuns(location, file) : [{ from: 0, to: blockCount(file.size) }];
      wanted.push({ file, location, runs, sink: fileSink(location) });
    }
    const needs = wanted.map((each): Need => [cache?.dir ?? placeOf(each), bytesIn(each)]);
    await withRoom(cache ? needs : [...needs, ...otherNeeds], async () => {
      await reuseChunks(wanted, [...found.donors, ...donors]);
      await fetch(wanted);
    });
  };
  if (cache) await fillCache(cache, cached, obtain, options);
  else await obtain(downloads, []);

  await withRoom(otherNeeds, async () => {
    for (const { file, location } of staged.filter((each) => !isDownloaded.has(each))) {
      const [mounted, origin] = [mountedAt(file, options), origins.get(file.digest)];
      if (mounted) await symlink(mounted, location);
      else if (origin && cache) await takeBlob(cache, file, location, isLinked(file));
      else if (origin) await copyOut(origin.from, location);
      else await writeFile(location, file.inline ?? "", "base64");
    }
    for (const pack of staged.filter(({ file }) => file.kind === "pack"))
      pack.members = await unpack(pack, `${pack.location}.unpacked`);
  });
  for (const [count, each] of staged.entries()) {
    if (each.file.kind !== "executable") continue;
    const location = `${downloadOf(each.file)}.${count}${EXECUTABLE_MARK}`;
    await rename(each.location, location);
    await chmod(location, 0o755);
    each.location = location;
  }
  return [...staged, ...found.needed.filter(({ kind }) => kind === "folder").map(asEmptyFolder)];
}

/** Where the region's own store has a file, if the worker has that mounted and wants links. */
function mountedAt({ kind, size, sources }: PlanFile, { link, verify }: PullOptions): string | undefined {
  const file = link && kind === "file" && verify !== "sha256" ? sources[0]?.file : undefined;
  const stats = file === undefined ? undefined : statsAt(dirname(file), basename(file));
  return stats?.isFile() && Number(stats.size) === size ? file : undefined;
}

/** Bytes that are to be written under a folder. */
export type Need = [folder: string, bytes: number];

export async function withRoom(needs: Need[], write: () => Promise<void>): Promise<void> {
  const byFolder = new Map<string, number>();
  for (const [folder, bytes] of needs) byFolder.set(folder, (byFolder.get(folder) ?? 0) + bytes);
  const byDisk = new Map<bigint | undefined, Need>();
  for (const [folder, bytes] of byFolder) {
    const disk = statsAt(folder, ".")?.dev;
    byDisk.set(disk, [folder, bytes + (byDisk.get(disk)?.[1] ?? 0)]);
  }
  const freeUnder = async (folder: string): Promise<number> => {
    const { bavail, bsize, blocks } = await statfs(folder);
    // Some network filesystems report no size at all.
    return blocks > 0 ? bavail * bsize : Number.POSITIVE_INFINITY;
  };
  for (const [folder, bytes] of byDisk.values()) {
    const free = await freeUnder(folder);
    if (bytes > free) throw diskFull(folder, bytes, `has ${formatSize(free, Math.floor)} free`);
  }
  await write().catch((error: unknown) => {
    if (!isOutOfSpace(error)) throw error;
    const disks = [...byDisk.values()];
    const where = disks.map(([folder]) => folder).join(" or ");
    throw diskFull(
      where,
      sum(disks, ([, bytes]) => bytes),
      `ran out of room (${codeOf(error)})`,
    );
  });
}

function diskFull(dir: string, bytes: number, state: string): WarmstartError {
  return new WarmstartError(
    "disk_full",
    `The pull needs ${formatSize(bytes, Math.ceil)} (${bytes} bytes) of space, and the disk under ${dir} ${state}.`,
    "Make room, or pull less with --include. An update keeps the old files until the new ones are whole.",
  );
}
