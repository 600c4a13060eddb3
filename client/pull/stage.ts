import { existsSync } from "node:fs";
import { chmod, mkdir, readdir, rename, rm, statfs, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { blockCount } from "../../protocol/checksums.ts";
import { withoutFolders } from "../../protocol/empty-folders.ts";
import { codeOf, ignoring, WarmstartError } from "../../protocol/errors.ts";
import { STATE_FOLDER } from "../../protocol/paths.ts";
import { formatSize, sum } from "../../protocol/quantities.ts";
import { bytesOfRun } from "../../protocol/runs.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import { copyOut, fillCache } from "../disk-cache/filling.ts";
import { fileSink, missingRuns } from "../download/file-sink.ts";
import type { Wanted } from "../download/spans.ts";
import { isOutOfSpace } from "../local/disk.ts";
import type { Unpacked } from "../packs/unpack.ts";
import { unpack } from "../packs/unpack.ts";
import type { Donor } from "./delta.ts";
import { takeFromDonors } from "./delta.ts";
import type { PullOptions } from "./options.ts";
import { needsBytes } from "./plans.ts";
import { type Held, statsAt } from "./state.ts";
import type { Survey } from "./survey.ts";

/** A file that is whole and checked, and waits for its real name. */
export interface Arrival {
  file: Held;
  location: string;
  /** What came out of it, if it is a pack. An empty folder has only itself, and no location. */
  members?: Unpacked[];
}

export interface Staged extends Arrival {
  file: PlanFile;
}

export type Fetch = (wanted: (Wanted & Staged)[]) => Promise<void>;

/** Ends the name of a staged executable. So it is never taken for a plain file with the same content, nor a link for it. */
export const EXECUTABLE_MARK = ".x";

export function asEmptyFolder<File extends Held>(file: File): Arrival & { file: File } {
  return { file, location: "", members: [{ path: `${file.path}/` }] };
}

/** Inside the lock's folder while a pull is at work, and beside the lock after one has failed. */
export function stagingFolder(parent: string): string {
  return join(parent, "staging");
}

async function moveStaging(from: string, to: string): Promise<void> {
  await rename(stagingFolder(from), stagingFolder(to)).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
}

/** Gives this pull's staging folder, with whatever an earlier pull has left in it. */
export async function openStaging(dir: string, lockFolder: string): Promise<string> {
  await moveStaging(join(dir, STATE_FOLDER), lockFolder);
  await mkdir(stagingFolder(lockFolder)).catch(ignoring("EEXIST"));
  return stagingFolder(lockFolder);
}

/** Keeps what a failed pull has fetched for the next. */
export function parkStaging(dir: string, lockFolder: string): Promise<void> {
  return moveStaging(lockFolder, join(dir, STATE_FOLDER));
}

export function bytesIn({ file, runs }: Wanted): number {
  return sum(runs, (run) => bytesOfRun(file.size, run).length);
}

/**
 * Brings every needed file into the staging folder. Each content is fetched once, and only if the folder lacks it.
 * A download is named by its digest and takes only checked blocks, so any pull can go on with another's.
 */
export async function stage(
  dir: string,
  lockFolder: string,
  found: Survey,
  fetch: Fetch,
  cache: DiskCache | undefined,
  options: PullOptions,
): Promise<Staged[]> {
  const folder = await openStaging(dir, lockFolder);
  const digests = new Set(found.needed.map(({ digest }) => digest));
  for (const name of await readdir(folder))
    if (!digests.has(name)) await rm(join(folder, name), { recursive: true, force: true });

  // Only a download is named by its digest alone, so a link is never taken for one and written to.
  const staged: Staged[] = withoutFolders(found.needed).map((file, count) => ({
    file,
    location: join(folder, `${file.digest}.${count}`),
  }));
  const origins = new Map<string, { from: string; isLinked?: boolean }>();
  const downloads: Staged[] = [];
  const cached: PlanFile[] = [];
  for (const each of staged.filter(({ file }) => needsBytes(file) && !mountedAt(file, options))) {
    const { digest } = each.file;
    if (origins.has(digest)) continue;
    if (cache) cached.push(each.file);
    else if (!found.locations.has(digest)) downloads.push(Object.assign(each, { location: join(folder, digest) }));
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
  const otherBytes = sum(
    staged,
    (each) => each.file.size * (Number(isCopied(each)) + Number(each.file.kind === "pack")),
  );

  const obtain = async (place: string, files: Staged[], donors: Donor[], moreBytes: number): Promise<void> => {
    const wanted: (Wanted & Staged)[] = [];
    for (const { file, location } of files) {
      const runs = existsSync(location) ? await missingRuns(location, file) : [{ from: 0, to: blockCount(file.size) }];
      wanted.push({ file, location, runs, sink: fileSink(location) });
    }
    await withRoom(place, sum(wanted, bytesIn) + moreBytes, async () => {
      await takeFromDonors(wanted, [...found.donors, ...donors]);
      await fetch(wanted);
    });
  };
  if (cache) await fillCache(cache, cached, (files, donors) => obtain(cache.dir, files, donors, 0), options);
  else await obtain(dir, downloads, [], otherBytes);

  await withRoom(dir, otherBytes, async () => {
    for (const { file, location } of staged.filter((each) => !isDownloaded.has(each))) {
      const [mounted, origin] = [mountedAt(file, options), origins.get(file.digest)];
      if (mounted) await symlink(mounted, location);
      else if (origin) await copyOut(origin.from, location, isLinked(file));
      else await writeFile(location, file.inline ?? "", "base64");
    }
    for (const pack of staged.filter(({ file }) => file.kind === "pack"))
      pack.members = await unpack(pack, `${pack.location}.unpacked`);
  });
  for (const [count, each] of staged.entries()) {
    if (each.file.kind !== "executable") continue;
    const location = join(folder, `${each.file.digest}.${count}${EXECUTABLE_MARK}`);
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

async function withRoom(dir: string, bytes: number, write: () => Promise<void>): Promise<void> {
  const { bavail, bsize, blocks } = await statfs(dir);
  // Some network filesystems report no size at all.
  if (blocks > 0 && bytes > bavail * bsize)
    throw diskFull(dir, bytes, `has ${formatSize(bavail * bsize, Math.floor)} free`);
  await write().catch((error: unknown) => {
    throw isOutOfSpace(error) ? diskFull(dir, bytes, `ran out of room (${codeOf(error)})`) : error;
  });
}

function diskFull(dir: string, bytes: number, state: string): WarmstartError {
  return new WarmstartError(
    "disk_full",
    `The pull needs ${formatSize(bytes, Math.ceil)} (${bytes} bytes) of space, and the disk under ${dir} ${state}.`,
    "Make room, or pull less with --include. An update keeps the old files until the new ones are whole.",
  );
}
