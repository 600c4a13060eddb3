// Access to this machine's files. Calls go through Node's thread pool only where that pays.

import { type BigIntStats, closeSync, lstatSync, openSync, readSync, statSync, writeSync } from "node:fs";
import { type FileHandle, mkdtemp, open, rm, stat, statfs } from "node:fs/promises";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { codeOf, tryOrUndefined, WarmstartError } from "../../../protocol/errors.ts";

/** With no more cores than this there is no idle one to hand a block to, and handing it over only cools its cache. */
const FEW_CORES = 2;
/** A call that takes this long has waited for the disk. For a while after it, none may hold up the sockets. */
const SLOW_CALL = { ms: 100, avoidForMs: 1000 };

let inPlaceFrom = availableParallelism() <= FEW_CORES ? 0 : Number.POSITIVE_INFINITY;

/** Makes a call on this thread where that is faster, and otherwise in the thread pool. */
function inPlaceOrPooled<T>(inPlace: () => T, pooled: () => Promise<T>): T | Promise<T> {
  const startedAt = performance.now();
  if (startedAt < inPlaceFrom) return pooled();
  const result = inPlace();
  const now = performance.now();
  if (now - startedAt > SLOW_CALL.ms) inPlaceFrom = now + SLOW_CALL.avoidForMs;
  return result;
}

/** Reads until the buffer is full or the file ends, and gives what was read. */
export async function readAt(file: FileHandle, buffer: Buffer, position: number): Promise<Buffer> {
  let filled = 0;
  for (let read = -1; filled < buffer.length && read !== 0; filled += read) {
    const where = [filled, buffer.length - filled, position + filled] as const;
    read = await inPlaceOrPooled(
      () => readSync(file.fd, buffer, ...where),
      async () => (await file.read(buffer, ...where)).bytesRead,
    );
  }
  return buffer.subarray(0, filled);
}

/**
 * `readAt` for one small read of each of many files. It blocks, since through the thread pool the opening and closing
 * would cost ten times as much.
 */
export function readSmall(location: string, buffer: Buffer, position = 0): Buffer {
  const file = openSync(location, "r");
  try {
    let filled = 0;
    for (let read = -1; filled < buffer.length && read !== 0; filled += read)
      read = readSync(file, buffer, filled, buffer.length - filled, position + filled);
    return buffer.subarray(0, filled);
  } finally {
    closeSync(file);
  }
}

/** `readAt` for a file that is not kept open. The event loop gets a turn, so that heartbeats go on during a long copy. */
export async function readFrom(location: string, buffer: Buffer, position: number): Promise<Buffer> {
  await setImmediate();
  return inPlaceOrPooled(
    () => readSmall(location, buffer, position),
    () => withFile(location, (file) => readAt(file, buffer, position)),
  );
}

/** What is at a location, behind any links. */
export async function statOf(location: string): Promise<BigIntStats> {
  return inPlaceOrPooled(
    () => statSync(location, { bigint: true }),
    () => stat(location, { bigint: true }),
  );
}

export async function writeAt(file: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    const where = [done, bytes.length - done, position + done] as const;
    done += await inPlaceOrPooled(
      () => writeSync(file.fd, bytes, ...where),
      async () => (await file.write(bytes, ...where)).bytesWritten,
    );
  }
}

export async function withFile<T>(location: string, use: (file: FileHandle) => Promise<T>, flags = "r"): Promise<T> {
  const file = await open(location, flags);
  return use(file).finally(() => file.close());
}

export function isOutOfSpace(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT", "EFBIG"].includes(codeOf(error) ?? "");
}

const SLICE_MS = 50;

/**
 * Does many small pieces of blocking work, such as calls to the filesystem, which cost several times as much through
 * the thread pool. Between slices the event loop runs, so that heartbeats go on.
 */
export async function inSlices<T>(items: Iterable<T>, work: (item: T) => unknown): Promise<void> {
  let endsAt = performance.now() + SLICE_MS;
  for (const item of items) {
    work(item);
    if (performance.now() < endsAt) continue;
    await setImmediate();
    endsAt = performance.now() + SLICE_MS;
  }
}

/** Changes whenever a file does. Unlike the modification time, the change time cannot be set back. */
export function stampOf(stats: BigIntStats): string {
  // A read-only file may be a hard link to the cache, and each other worker's link moves its change time.
  const isReadOnly = stats.isFile() && (stats.mode & 0o222n) === 0n;
  return `${stats.size}:${stats.mtimeNs}:${isReadOnly ? 0 : stats.ctimeNs}`;
}

export async function withTemporaryFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), "warmstart-"));
  return use(folder).finally(() => rm(folder, { recursive: true, force: true }));
}

/** What is at a path, without following a link there. Nothing if it cannot be reached. */
export function statsAt(dir: string, path: string): BigIntStats | undefined {
  return tryOrUndefined(() => lstatSync(`${dir}/${path.replace(/\/$/, "")}`, { bigint: true, throwIfNoEntry: false }));
}

/** Infinite on the network filesystems that report no size at all. */
export async function freeBytesUnder(folder: string): Promise<number> {
  const { bavail, bsize, blocks } = await statfs(folder);
  return blocks > 0 ? bavail * bsize : Number.POSITIVE_INFINITY;
}

/** For a folder in a format that this client does not know. `what` starts the sentence. */
export function newerFormat(what: string): WarmstartError {
  return new WarmstartError("conflict", `${what} by a newer Warmstart.`, "Upgrade this client, or use another folder.");
}
