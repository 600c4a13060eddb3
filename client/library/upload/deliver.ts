import { inBatches } from "../../../protocol/batches.ts";
import { checkFileSize } from "../../../protocol/bounds.ts";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { clamp, totalSize } from "../../../protocol/quantities.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { ManifestFile, Pending, Uploads } from "../../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { type Sums, sumFiles } from "../local/file-sums.ts";
import { checkUnchanged, type SourceFile, type SummedFile } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import type { Unchanged } from "./patches.ts";
import { type AskForParts, Uploader } from "./upload.ts";

/** An open publish or write, and what it still needs. */
export interface Delivery {
  route: string;
  files?: SummedFile[];
  /** The digests of those that the service lacks. */
  missing?: string[];
  /** What stored blobs have of those. */
  unchanged?: Unchanged;
  /** Of the files that are on a volume already, which the service may have to read. */
  heldBytes?: number;
  /** What the service is doing meanwhile, if not `checking`. */
  task?: string;
  commit?: object;
}

/** Polls take processor time from the check that they wait for, so they are few. No check is as fast as `bytesPerMs`. */
const POLL = { share: 1 / 12, bytesPerMs: 1.5e6, leastMs: 15, mostMs: 1000 };
/** A poll about a hundred thousand files takes the service a while, so a slow one lengthens the pause in proportion. */
const PAUSE_PER_POLL = 4;
/** How often a blob that the service found damaged is sent again. */
const MAX_RESENDS = 2;
const NOT_BEGUN = {
  afterMs: 30_000,
  note: "The service has not begun on the files. If it runs with --no-jobs, or this is an import on the edge runtime, it needs a `warmstart work`.",
};
/** After these, running the command again as it is would not resume anything. */
const FINAL = ["volume_full", "precondition_failed", "bad_source", "conflict"];

/** Runs the steps of a publish or a write. If it is refused for good, it is given up, so that it holds no room. */
export async function orAbandon<T>(api: Api, route: string, steps: () => Promise<T>): Promise<T> {
  try {
    return await steps();
  } catch (error) {
    if (FINAL.includes(codeOf(error) ?? "")) await api.call("DELETE", route, { once: true }).catch(() => {});
    throw error;
  }
}

/** Sends what is missing, and commits until the service has checked it all. */
export async function deliver<Result extends { state: "published" | "written" }>(
  api: Api,
  { route, files = [], missing = [], unchanged, heldBytes = 0, task = "checking", commit: body }: Delivery,
  observer: Observer,
): Promise<Result & { bytesUploaded: number }> {
  const { signal, onProgress, onNote } = observer;
  const uploader = new Uploader(api, observer, unchanged && { route, unchanged });
  const byDigest = new Map(files.map((file) => [file.digest, file]));
  const ask: AskForParts = async (some) => {
    const request = { body: { digests: some.map(({ digest }) => digest) }, signal };
    const { uploads } = await api.call<Uploads>("POST", `${route}/uploads`, request);
    return uploads.map(({ digest, parts }) => ({ file: byDigest.get(digest) as SummedFile, parts }));
  };
  const sends = new Map<SummedFile, number>();
  // The wait for the service to check what it has. It begins anew after each upload.
  let wait = { since: performance.now(), totalBytes: heldBytes, hasNoted: false };
  // If a poll about a page of files is slow, the service is busy, and a long pause would only delay the end.
  const isOnePage = files.length > 0 && files.length <= PAGE_FILES;
  for (;;) {
    if (missing.length > 0) {
      const toSend = [...new Set(missing)].flatMap((digest) => byDigest.get(digest) ?? []);
      for (const file of toSend) countSend(sends, file);
      await uploader.upload(toSend, ask, route).finally(() => checkUnchanged(files));
      wait = { since: performance.now(), totalBytes: totalSize(toSend), hasNoted: false };
    }

    const askedAt = performance.now();
    const commit = await api.call<Pending | Result>("POST", `${route}/commit`, { body, signal });
    const bytesUnchecked = commit.state === "pending" ? commit.bytesUnchecked : 0;
    wait.totalBytes = Math.max(wait.totalBytes, bytesUnchecked);
    const doneBytes = wait.totalBytes - bytesUnchecked;
    if (wait.totalBytes > 0) onProgress?.({ task, doneBytes, totalBytes: wait.totalBytes });
    if (commit.state !== "pending") return { ...commit, bytesUploaded: uploader.bytesUploaded };
    if (commit.problem) throw serviceIsStuck(commit.problem);

    missing = commit.missing;
    const waitedMs = performance.now() - wait.since;
    if (doneBytes === 0 && waitedMs > NOT_BEGUN.afterMs && !wait.hasNoted) {
      wait.hasNoted = true;
      onNote?.(NOT_BEGUN.note);
    }
    await sleep(pauseMs(waitedMs, bytesUnchecked, isOnePage ? 0 : performance.now() - askedAt));
  }
}

function pauseMs(waitedMs: number, bytesUnchecked: number, pollMs: number): number {
  const usual = Math.max(waitedMs * POLL.share, bytesUnchecked / POLL.bytesPerMs - waitedMs);
  return clamp(usual, POLL.leastMs, POLL.mostMs) + Math.max(0, PAUSE_PER_POLL * pollMs - POLL.mostMs);
}

function serviceIsStuck(problem: string): WarmstartError {
  const hint = "It keeps trying. Run the command again to go on from here.";
  return new WarmstartError("unavailable", `The service cannot get on with the files. ${problem}`, hint);
}

function countSend(sends: Map<SummedFile, number>, file: SummedFile): void {
  const before = sends.get(file) ?? 0;
  sends.set(file, before + 1);
  if (before <= MAX_RESENDS) return;
  const message = `${file.location} failed the service's check ${before} times, so nothing was made.`;
  const hint = "Something between here and the store, or the store itself, changes the bytes.";
  throw new WarmstartError("transfer_failed", message, hint);
}

/** Hashes files, and fails if one changes meanwhile. */
export function hashFiles<F extends SourceFile>(files: F[], observer: Observer): Promise<(F & Sums)[]> {
  for (const { size, location } of files) checkFileSize(size, location);
  return sumFiles(files, observer, "hashing").finally(() => checkUnchanged(files));
}

/** Pages are also bounded by the bytes of their chunk sums, so that a page of very large files still fits in a request. */
export function manifestPages(files: SummedFile[]): SummedFile[][] {
  return inBatches(files, ({ chunkSums }) => chunkSums.length, { count: PAGE_FILES, weight: 4 * 2 ** 20 });
}

export function toManifest({ path, kind, size, digest, chunkSums }: SummedFile): ManifestFile {
  return { path, kind, size, digest, chunks: chunkSums.toString("base64") };
}
