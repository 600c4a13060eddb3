// A cache is shared by whoever may write to its top folder. They can add and remove each other's files, but cannot
// write to them, so a file's owner says who chose its bytes.

import { randomUUID } from "node:crypto";
import { rmSync, type Stats, statSync } from "node:fs";
import {
  chmod,
  chown,
  lstat,
  mkdir,
  opendir,
  readdir,
  readFile,
  rename,
  rm,
  stat,
  utimes,
  writeFile,
} from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { codeOf, ignoring, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import { parseSize, totalSize } from "../../../protocol/quantities.ts";
import { sleep } from "../../../protocol/waiting.ts";
import { freeBytesUnder, newerFormat } from "../local/disk.ts";
import { atExit } from "../local/exit.ts";
import { FolderLock } from "../local/lock.ts";
import { firstGiven } from "../settings.ts";

const CACHE_FORMAT = 1;
/** With no cap given, the cache may have this share of what it holds and the disk has free. */
const DEFAULT_SHARE = 0.8;
const LEASE = { touchEveryMs: 5000, deadAfterMs: 60_000 };
const [SETGID, STICKY] = [0o2000, 0o1000];
/** Another user may have made a folder this moment, and be about to open it up. */
const PATIENCE = { tries: 20, pauseMs: 25 };

const FOLDERS = ["blobs", "partial", "records", "locks", "leases", "releases"] as const;
type CacheFolder = (typeof FOLDERS)[number];

/** What the cache knows of a blob. It is kept in `records/`, and the time of that file is its last use. */
export interface CacheEntry {
  digest: string;
  size: number;
  /** A name that it was pulled under. */
  path: string;
  chunks?: string;
  usedAt: string;
}

function cannotWrite(dir: string, error: unknown): WarmstartError {
  return new WarmstartError(
    "invalid",
    `Cannot write to the cache ${dir}: ${messageOf(error)}`,
    "To share it between users, give it mode 777, or 2770 and a group that they are all in. Then its owner's next pull opens up what is in it.",
  );
}

/** Nothing if the file is gone, or a power cut has damaged it. */
export function readJsonFile<T>(file: string): Promise<T | undefined> {
  return readFile(file, "utf8")
    .then((text) => JSON.parse(text) as T)
    .catch(() => undefined);
}

/** A folder of blobs by digest, which all the workers on a host share. docs/reference/formats.md describes it. */
export class DiskCache {
  /** By digest, the inode of each blob that this pull has checked or made. */
  readonly checked = new Map<string, number>();
  /** Whether another user could change what is in it. */
  readonly isShared: boolean;
  readonly #mode: number | undefined;
  #owner = process.geteuid?.() ?? 0;

  private constructor(
    readonly dir: string,
    private readonly cap: number | undefined,
    top: Stats,
  ) {
    this.#mode = sharedMode(top);
    this.isShared = this.#mode !== undefined || !this.isOwn(top);
  }

  static async open(typed: string, cap?: number): Promise<DiskCache> {
    const dir = resolve(typed);
    try {
      await mkdir(dir, { recursive: true });
      const top = await stat(dir);
      for (const folder of FOLDERS) await makeFolder(join(dir, folder), top);
      const cache = new DiskCache(dir, cap, top);
      await cache.#checkFormat();
      return cache;
    } catch (error) {
      throw error instanceof WarmstartError ? error : cannotWrite(dir, error);
    }
  }

  async #checkFormat(): Promise<void> {
    const file = join(this.dir, "format");
    const format = (await readFile(file, "utf8").catch(ignoring("ENOENT", "EACCES")))?.trim();
    // In a sticky folder, that fails if another user has just written it.
    if (!format) await this.write(file, `${CACHE_FORMAT}\n`).catch(ignoring("EPERM"));
    else if (format !== String(CACHE_FORMAT)) throw newerFormat(`The cache ${this.dir} was made`);
  }

  /** Writes a small file so that a reader finds all of it or none. */
  async write(file: string, text: string): Promise<void> {
    const draft = `${dirname(file)}/.${randomUUID()}`;
    try {
      await this.create(draft, text);
      await rename(draft, file);
    } catch (error) {
      await rm(draft, { force: true });
      throw error;
    }
  }

  /** Makes a file that the cache's other users can read, and cannot write to. */
  async create(file: string, text = ""): Promise<void> {
    await writeFile(file, text, { flag: "wx", mode: 0o644 });
    if (this.#mode) await chmod(file, 0o644);
  }

  isOwn({ uid }: Stats): boolean {
    return uid === this.#owner;
  }

  lockOf(digest: string): FolderLock {
    return new FolderLock(this.at("locks", digest), this.#mode);
  }

  /** Says what to do about a refusal by the cache's folders. Any other error stays as it is. */
  #explain(error: unknown): never {
    const isRefusal = ["EACCES", "EPERM", "EROFS"].includes(codeOf(error) ?? "");
    throw isRefusal && (error as NodeJS.ErrnoException).path?.startsWith(`${this.dir}/`)
      ? cannotWrite(this.dir, error)
      : error;
  }

  at(folder: CacheFolder, name: string): string {
    return join(this.dir, folder, name);
  }

  async hasBlobs(): Promise<boolean> {
    for await (const _ of await opendir(this.at("blobs", ""))) return true;
    return false;
  }

  /** Notes a use, if the blob has an entry of this user's to note it on. */
  async touch(digest: string): Promise<void> {
    await utimes(this.at("records", digest), new Date(), new Date()).catch(ignoring("ENOENT", "EPERM", "EACCES"));
  }

  /** The least recently used first. */
  async entries(): Promise<CacheEntry[]> {
    const entries: CacheEntry[] = [];
    const statsIn = (folder: CacheFolder, digest: string): Stats | undefined =>
      statSync(this.at(folder, digest), { throwIfNoEntry: false });
    // A download may have no entry yet: the Python client writes that only once it is whole.
    const names = new Set([...(await readdir(this.at("records", ""))), ...(await readdir(this.at("partial", "")))]);
    for (const digest of [...names].filter((name) => !name.startsWith("."))) {
      const stats = statsIn("records", digest) ?? statsIn("partial", digest);
      const size = (statsIn("blobs", digest) ?? statsIn("partial", digest))?.size ?? 0;
      const written = await readJsonFile<Partial<CacheEntry>>(this.at("records", digest));
      if (stats) entries.push({ path: "", size, ...written, digest, usedAt: stats.mtime.toISOString() });
    }
    return entries.sort((a, b) => comparePaths(a.usedAt, b.usedAt));
  }

  /** Keeps these blobs from eviction while `use` runs. */
  async withLease<T>(digests: string[], use: () => Promise<T>): Promise<T> {
    const file = this.at("leases", randomUUID());
    const cancelAtExit = atExit(() => rmSync(file, { force: true }));
    const heartbeat = setInterval(() => utimes(file, new Date(), new Date()).catch(() => {}), LEASE.touchEveryMs);
    try {
      await this.write(file, JSON.stringify(digests));
      // A network filesystem may give files another owner than the process's user.
      this.#owner = (await stat(file)).uid;
      return await use();
    } catch (error) {
      return this.#explain(error);
    } finally {
      clearInterval(heartbeat);
      await rm(file, { force: true }).catch(ignoring("EACCES", "EROFS")).finally(cancelAtExit);
    }
  }

  async #leased(): Promise<Set<string>> {
    const lists: string[][] = [];
    for (const name of await readdir(this.at("leases", ""))) {
      const file = this.at("leases", name);
      const touchedAt = statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
      if (Date.now() - touchedAt > LEASE.deadAfterMs) await rm(file, { force: true });
      else lists.push((await readJsonFile<string[]>(file)) ?? []);
    }
    return new Set(lists.flat());
  }

  /**
   * Evicts the least recently used until the rest, with `incoming` more, fits the cap. A user writes its lease before
   * it takes a blob's lock, and eviction reads the leases under that lock, so one of them always sees the other.
   */
  trim(incoming = 0, cap = this.cap): Promise<CacheEntry[]> {
    return this.#trim(incoming, cap).catch((error: unknown) => this.#explain(error));
  }

  async #trim(incoming: number, cap: number | undefined): Promise<CacheEntry[]> {
    const entries = await this.entries();
    const held = totalSize(entries);
    let excess = held + incoming - (cap ?? DEFAULT_SHARE * (held + (await freeBytesUnder(this.dir))));
    const evicted: CacheEntry[] = [];
    const leased = excess > 0 ? await this.#leased() : undefined;
    for (const entry of entries) {
      if (excess <= 0) break;
      const lock = this.lockOf(entry.digest);
      if (leased?.has(entry.digest) || !(await lock.tryAcquire(LEASE.deadAfterMs))) continue;
      try {
        if ((await this.#leased()).has(entry.digest)) continue;
        for (const folder of ["blobs", "partial", "records"] as const)
          await rm(this.at(folder, entry.digest), { force: true });
        evicted.push(entry);
        excess -= entry.size;
      } finally {
        await lock.release();
      }
    }
    return evicted;
  }
}

/** The cache that the options or the environment name, if any. */
export function cacheFrom(
  { cache, cacheSize }: { cache?: string; cacheSize?: number },
  environment: NodeJS.ProcessEnv,
): Promise<DiskCache> | undefined {
  const [dir, size] = [firstGiven(cache, environment.WARMSTART_CACHE), firstGiven(environment.WARMSTART_CACHE_SIZE)];
  if (dir === undefined) return undefined;
  return DiskCache.open(dir, cacheSize ?? (size === undefined ? undefined : parseSize(size)));
}

/** The mode of the folders in a cache whose top folder has this one. Nothing if it is private. */
function sharedMode({ mode }: Stats): number | undefined {
  if (mode & 0o002) return 0o777;
  return mode & 0o020 ? SETGID | 0o770 : undefined;
}

/** Makes a folder that all the cache's users can change, whatever the umask, or opens up an earlier one. */
async function makeFolder(folder: string, top: Stats): Promise<void> {
  await mkdir(folder).catch(ignoring("EEXIST"));
  const mode = sharedMode(top);
  for (let tries = 0; mode && tries < PATIENCE.tries; tries++) {
    const stats = await lstat(folder);
    if (!stats.isDirectory() || (stats.mode & (mode | STICKY)) === mode) return;
    if (mode & SETGID) await chown(folder, -1, top.gid).catch(ignoring("EPERM", "EROFS"));
    // Never sticky, or one user could not evict another's blob or take over a dead one's lock.
    const isDone = await chmod(folder, (stats.mode & 0o2777) | mode).then(() => true, ignoring("EPERM", "EROFS"));
    if (isDone || Date.now() - stats.ctimeMs > 1000) return;
    await sleep(PATIENCE.pauseMs);
  }
}
