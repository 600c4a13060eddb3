// Writes to this machine. A file gets its name only when it is whole.

import { createHash, randomUUID } from "node:crypto";
import type { Stats } from "node:fs";
import { constants, createReadStream, existsSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { copyFile, mkdir, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { inPages } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, blockCount } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { SignedFile, VolumeFile } from "../../../protocol/wire/files.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { Api } from "../api.ts";
import type { DownloadOptions } from "../download/download.ts";
import { download } from "../download/download.ts";
import { fileSink } from "../download/sinks.ts";
import { inSlices, isOutOfSpace } from "../local/disk.ts";
import { atExit } from "../local/exit.ts";
import { sumFiles } from "../local/file-sums.ts";
import type { SourceFile } from "../local/scan.ts";
import { checkUnchanged } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import { track } from "../observer.ts";
import { reporterFor } from "../pull/plans.ts";
import { hashFiles } from "../upload/deliver.ts";
import { signedFiles } from "./places.ts";
import type { Moved } from "./writing.ts";

/** A file of a volume, and where it is to go. */
export type Saved = VolumeFile & { location: string };

const MD5 = /^[0-9a-f]{32}$/;

export interface SaveOptions extends Observer {
  /** The source is about to be deleted, so only a sum can show that a file is there already. */
  needsProof?: boolean;
}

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

/** Those of the files that stand at their location already. Each is judged by the best sum that it has. */
async function alreadyThere<F extends Pick<Saved, "location" | "size" | "digest"> & Partial<Saved>>(
  files: F[],
  observer: SaveOptions,
): Promise<Set<string>> {
  const stats = (location: string): Stats | undefined => statSync(location, { throwIfNoEntry: false });
  const candidates = files.filter(({ location, size }) => stats(location)?.isFile() && stats(location)?.size === size);
  const summable = candidates.flatMap(({ location, size, digest }) =>
    digest ? [{ location, size, expected: digest }] : [],
  );
  const summed = await sumFiles(
    summable,
    track(
      observer,
      "checking",
      sum(summable, ({ size }) => size),
    ),
    observer.signal,
  );
  const same = new Set(summed.filter(({ digest, expected }) => digest === expected).map(({ location }) => location));
  for (const file of candidates.filter(({ digest }) => !digest)) {
    const { location, etag = "" } = file;
    const hasSavedTime = Math.abs((stats(location)?.mtimeMs ?? 0) / 1000 - savedTime(file)) < 5e-6;
    const isSame = MD5.test(etag) ? (await md5Of(location)) === etag : hasSavedTime && !observer.needsProof;
    if (isSame) same.add(location);
  }
  return same;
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

export async function saveFiles(api: Api, volume: string, all: Saved[], observer: SaveOptions): Promise<Moved> {
  const same = await alreadyThere(all, observer);
  const needed = all.filter(({ location }) => !same.has(location));
  const advance = track(
    observer,
    "downloading",
    sum(needed, ({ size }) => size),
  );
  const reports: Promise<unknown>[] = [];
  let bytesTransferred = 0;
  const options: DownloadOptions = {
    signal: observer.signal,
    onNote: observer.onNote,
    renew: async (paths, signal) => (await signedFiles(api, volume, paths, signal)).map(asPlanFile),
    onBlock(bytes) {
      bytesTransferred += bytes;
      advance(bytes);
    },
    onBadSource: ({ copy }, _, block) => copy && reports.push(reporterFor(api)(copy, block)),
  };
  for (const page of inPages(needed, PAGE_FILES)) {
    const signed = await signedFiles(
      api,
      volume,
      page.map(({ path }) => path),
      observer.signal,
    );
    const files = signed.map((file, at) => ({ ...file, location: page[at]?.location ?? "" }));
    await throughDrafts(files, async (drafts) => {
      for (const { draft, size } of drafts) if (size === 0) await writeFile(draft, "");
      const wanted = drafts
        .filter(({ size }) => size > 0)
        .map((file) => ({
          file: asPlanFile(file),
          runs: [{ from: 0, to: blockCount(file.size) }],
          sink: fileSink(file.draft),
        }));
      await download(wanted, options).finally(() => Promise.all(reports));
      await inSlices(drafts, (file) => utimesSync(file.draft, new Date(), savedTime(file)));
    });
  }
  return { unchanged: same.size, bytesTransferred };
}

/** Each file's `path` is where it is to go. */
export async function copyLocalFiles(files: SourceFile[], observer: Observer): Promise<Moved> {
  const hashed = await hashFiles(
    files.filter(({ path }) => existsSync(path)),
    observer,
  );
  const same = await alreadyThere(
    hashed.map((file) => ({ size: file.size, digest: file.digest, location: file.path })),
    observer,
  );
  const needed = files.filter(({ path }) => !same.has(path));
  await throughDrafts(
    needed.map(({ location: from, path }) => ({ from, location: path })),
    async (drafts) => {
      for (const { from, draft } of drafts) await copyFile(from, draft, constants.COPYFILE_FICLONE);
      await checkUnchanged(needed);
    },
  );
  return { unchanged: same.size, bytesTransferred: sum(needed, ({ size }) => size) };
}
