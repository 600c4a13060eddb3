// Writes to this machine. A file gets its name only when it is whole.

import { createHash, randomUUID } from "node:crypto";
import { constants, createReadStream, existsSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { copyFile, mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import type { SignedFile, VolumeFile } from "../../../protocol/wire/files.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import { type DownloadOptions, download } from "../download/download.ts";
import { toDisk } from "../download/sinks.ts";
import { bytesIn } from "../download/spans.ts";
import { inSlices, isOutOfSpace } from "../local/disk.ts";
import { atExit } from "../local/exit.ts";
import { hasSize, withRightContent } from "../local/file-sums.ts";
import { checkUnchanged, type SourceFile } from "../local/scan.ts";
import { track } from "../observer.ts";
import { reportBadBlock } from "../pull/report.ts";
import { hashFiles } from "../upload/deliver.ts";
import { type RoutedFile, signedFiles } from "./places.ts";
import type { Copying } from "./writing.ts";

const MD5 = /^[0-9a-f]{32}$/;

/** The time that a saved file is given, in seconds. Its fraction comes from the etag, so it tells contents apart. */
function savedTime({ modifiedAt = "", etag = "" }: Partial<VolumeFile>): number {
  return Math.floor(Date.parse(modifiedAt) / 1000) + (fastCrc32(Buffer.from(etag)) % 1e5) / 1e5;
}

/** Gives each file a draft beside its place, for `fill` to write, and then its name. */
async function throughDrafts<F extends { location: string }>(
  files: F[],
  fill: (drafts: (F & { draft: string })[]) => Promise<void>,
): Promise<void> {
  const drafts = files.map((file) => ({ ...file, draft: join(dirname(file.location), `.warmstart-${randomUUID()}`) }));
  const cancelAtExit = atExit(() => {
    for (const { draft } of drafts) rmSync(draft, { force: true });
  });
  try {
    for (const folder of new Set(files.map(({ location }) => dirname(location))))
      await mkdir(folder, { recursive: true });
    await fill(drafts);
    await inSlices(drafts, ({ draft, location }) => renameSync(draft, location));
  } catch (error) {
    for (const { draft } of drafts) await rm(draft, { force: true }).catch(() => {});
    if (!isOutOfSpace(error)) throw error;
    throw new WarmstartError("disk_full", `The disk under ${dirname(files[0]?.location ?? "")} ran out of room.`);
  } finally {
    cancelAtExit();
  }
}

/** The files that are not at their location already. Each is judged by the best sum that it has. */
async function withoutUnchanged<F extends Pick<RoutedFile, "location" | "size"> & Partial<RoutedFile>>(
  { options, result, isMove }: Copying,
  files: F[],
): Promise<F[]> {
  const candidates = files.map((file) => ({ file, location: file.location }));
  const same = new Set((await withRightContent(candidates, options)).map(({ location }) => location));
  for (const file of files) {
    const { location, size, digest, etag } = file;
    if (digest || etag === undefined || !hasSize(location, size)) continue;
    const hasSavedTime = Math.abs(statSync(location).mtimeMs / 1000 - savedTime(file)) < 5e-6;
    if (MD5.test(etag) ? (await md5Of(location)) === etag : hasSavedTime && !isMove) same.add(location);
  }
  result.unchanged += same.size;
  return files.filter(({ location }) => !same.has(location));
}

async function md5Of(location: string): Promise<string> {
  const hash = createHash("md5");
  for await (const piece of createReadStream(location, { highWaterMark: BLOCK_BYTES })) hash.update(piece);
  return hash.digest("hex");
}

/** The etag stands for the content, since a file in a user's bucket has no digest. */
function asPlanFile({ path, size, etag, crc32 = "", sources }: SignedFile): PlanFile {
  return { path, kind: "file", size, digest: etag, crc32, sources };
}

export async function saveFiles(copying: Copying, volume: string, all: RoutedFile[]): Promise<void> {
  const { api, options, result } = copying;
  const needed = await withoutUnchanged(copying, all);
  const advance = track(options, "downloading", totalSize(needed));
  const downloading: DownloadOptions = {
    signal: options.signal,
    onNote: options.onNote,
    renew: async (paths, signal) => (await signedFiles(api, volume, paths, signal)).map(asPlanFile),
    onBlock(bytes) {
      result.bytesTransferred += bytes;
      advance(bytes);
    },
    onBadSource: ({ source, block }) => reportBadBlock(api, source, block),
  };
  for (const page of inPages(needed, PAGE_FILES)) {
    const paths = page.map(({ path }) => path);
    const signed = await signedFiles(api, volume, paths, options.signal);
    const files = signed.map((file, at) => ({ ...file, location: page[at]?.location ?? "" }));
    await throughDrafts(files, async (drafts) => {
      for (const { draft, size } of drafts) if (size === 0) await writeFile(draft, "");
      const requests = drafts.map((file) => toDisk({ file: asPlanFile(file), location: file.draft }));
      await download(requests.filter(bytesIn), downloading);
      await inSlices(drafts, (file) => utimesSync(file.draft, new Date(), savedTime(file)));
    });
  }
}

/** Each file's `path` is where it is to go. */
export async function copyLocalFiles(copying: Copying, files: SourceFile[]): Promise<void> {
  const overwriting = files.filter(({ path }) => existsSync(path));
  const digests = new Map((await hashFiles(overwriting, copying.options)).map(({ path, digest }) => [path, digest]));
  const all = files.map((from) => ({ from, location: from.path, size: from.size, digest: digests.get(from.path) }));
  const needed = await withoutUnchanged(copying, all);
  await throughDrafts(needed, async (drafts) => {
    for (const { from, draft } of drafts) await copyFile(from.location, draft, constants.COPYFILE_FICLONE);
    await checkUnchanged(needed.map(({ from }) => from));
  });
  copying.result.bytesTransferred += totalSize(needed);
}
