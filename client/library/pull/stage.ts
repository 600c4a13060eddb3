import { chmod, link, rename, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { groupBy } from "../../../protocol/batches.ts";
import { asFolder, withoutFolders } from "../../../protocol/paths.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import { copyOut, type Fetch, fillCache, takeBlob } from "../disk-cache/filling.ts";
import { statsAt } from "../local/disk.ts";
import { unpack } from "../packs.ts";
import type { FolderDiff } from "./compare.ts";
import type { Fetcher } from "./fetch.ts";
import { Folders } from "./folders.ts";
import type { FollowersPull, PullOptions } from "./options.ts";
import { needsBytes } from "./plans.ts";
import { withRoom } from "./room.ts";
import { EXECUTABLE_MARK, type StagedFile, type Staging, stagedEmptyFolders } from "./staging.ts";

/** How a needed file gets into staging. */
type Origin =
  { by: "download" | "plan" | "cache copy" | "cache link" } | { by: "copy" | "link" | "symlink"; from: string };

interface Incoming extends StagedFile {
  file: PlanFile;
  origin: Origin;
  /** `DIGEST.N`. Only a download is named by its digest alone, so a link is never taken for one and written to. */
  ownLocation: string;
}

/**
 * Gets every needed file into staging. Each content is fetched once, and only if the folder lacks it. A download is
 * named by its digest and holds only checked blocks, so any pull can go on with another's.
 */
export async function stage(
  staging: Staging,
  diff: FolderDiff,
  fetcher: Fetcher,
  cache: DiskCache | undefined,
  options: PullOptions & FollowersPull,
): Promise<StagedFile[]> {
  const folders = new Folders(staging.dir);
  const junctionOf = ({ path, kind }: PlanFile): string => folders.junctionOf(kind === "pack" ? asFolder(path) : path);
  const downloadOf = (file: PlanFile): string => join(staging.folderFor(junctionOf(file)), file.digest);
  const diskOf = (file: PlanFile): string => join(staging.dir, junctionOf(file));
  await staging.open();
  await staging.prune(diff.needed.map(downloadOf));

  const onDisk = new Map(diff.locations);
  const incoming = withoutFolders(diff.needed).map((file, count): Incoming => {
    const [origin, download] = [originOf(file, onDisk, cache, options), downloadOf(file)];
    if (origin.by === "download") onDisk.set(file.digest, download);
    const ownLocation = `${download}.${count}`;
    return { file, origin, ownLocation, location: origin.by === "download" ? download : ownLocation };
  });
  const localNeeds = incoming.map((each) => ({ folder: diskOf(each.file), size: bytesMadeLocally(each) }));

  if (cache) {
    const cached = incoming.flatMap(({ file, origin }) => (origin.by.startsWith("cache") ? [file] : []));
    const distinct = [...groupBy(cached, ({ digest }) => digest).values()].map(([first]) => first);
    const fetch: Fetch = (files, sources) => fetcher.fetch(files, [...diff.chunkSources, ...sources], () => cache.dir);
    await fillCache(cache, distinct, fetch, options);
  } else {
    const downloads = incoming.filter(({ origin }) => origin.by === "download");
    await fetcher.fetch(downloads, diff.chunkSources, diskOf, localNeeds);
  }
  await withRoom(localNeeds, async () => {
    for (const each of incoming) await makeLocally(each, cache);
    for (const pack of incoming.filter(({ file }) => file.kind === "pack"))
      pack.members = await unpack(pack, `${pack.location}.unpacked`);
  });
  for (const each of incoming.filter(({ file }) => file.kind === "executable")) await markExecutable(each);
  return [...incoming, ...stagedEmptyFolders(diff.needed)];
}

/** `onDisk` says, by digest, where the folder has a content already or is about to download it. */
function originOf(
  file: PlanFile,
  onDisk: Map<string, string>,
  cache: DiskCache | undefined,
  options: PullOptions & FollowersPull,
): Origin {
  const [mounted, present] = [mountedAt(file, options), onDisk.get(file.digest)];
  if (mounted) return { by: "symlink", from: mounted };
  if (!needsBytes(file)) return { by: "plan" };
  if (present && options.sharesFiles && file.kind === "file" && isShareable(present))
    return { by: "link", from: present };
  // A link shares its mode with the cache's blob, so an executable is always a file of its own.
  if (cache) return { by: options.link && file.kind !== "executable" ? "cache link" : "cache copy" };
  return present ? { by: "copy", from: present } : { by: "download" };
}

/** Nobody may write to it, and it is no executable, whose mode a link would share. */
function isShareable(location: string): boolean {
  const stats = statsAt(dirname(location), basename(location));
  return Boolean(stats?.isFile() && (stats.mode & 0o333n) === 0n);
}

/** Where the region's own store has a file, if the worker has that mounted and wants links. */
function mountedAt({ kind, size, sources }: PlanFile, { link, verify }: PullOptions): string | undefined {
  const file = link && kind === "file" && verify !== "sha256" ? sources[0]?.file : undefined;
  const stats = file === undefined ? undefined : statsAt(dirname(file), basename(file));
  return stats?.isFile() && Number(stats.size) === size ? file : undefined;
}

/** The room that a file takes apart from any download: for a copy of it, and for a pack's members. */
function bytesMadeLocally({ file, origin }: Incoming): number {
  const isCopied = ["plan", "copy", "cache copy"].includes(origin.by);
  return file.size * (Number(isCopied) + Number(file.kind === "pack"));
}

async function makeLocally({ file, origin, location }: Incoming, cache: DiskCache | undefined): Promise<void> {
  if (origin.by === "symlink") await symlink(origin.from, location);
  else if (origin.by === "link") await link(origin.from, location).catch(() => copyOut(origin.from, location));
  else if (origin.by === "copy") await copyOut(origin.from, location);
  else if (origin.by === "plan") await writeFile(location, file.inline ?? "", "base64");
  else if (cache) await takeBlob(cache, file, location, origin.by === "cache link");
}

async function markExecutable(staged: Incoming): Promise<void> {
  const location = staged.ownLocation + EXECUTABLE_MARK;
  await rename(staged.location, location);
  await chmod(location, 0o755);
  staged.location = location;
}
