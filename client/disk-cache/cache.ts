import { randomUUID } from "node:crypto";
import { type Stats, statSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, statfs, utimes, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { ignoring, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { parseSize, sum } from "../../protocol/quantities.ts";
import { FolderLock } from "../local/lock.ts";
import { firstGiven } from "../settings.ts";

const CACHE_FORMAT = 1;
/** With no cap given, the cache may have this share of what it holds and the disk has free. */
const DEFAULT_SHARE = 0.8;
const LEASE = { touchEveryMs: 5000, deadAfterMs: 60_000 };

const FOLDERS = ["blobs", "partial", "records", "locks", "leases", "releases"] as const;
type CacheFolder = (typeof FOLDERS)[number];

export interface CacheEntry {
  digest: string;
  size: number;
  /** A name that it was pulled under. */
  path: string;
  chunks?: string;
  usedAt: string;
}

/** Writes a small file so that a reader finds all of it or none. */
export async function writeWhole(file: string, text: string): Promise<void> {
  const draft = `${dirname(file)}/.${randomUUID()}`;
  await writeFile(draft, text);
  await rename(draft, file);
}

/** Nothing if the file is gone, or a power cut has damaged it. */
export function readJsonFile<T>(file: string): Promise<T | undefined> {
  return readFile(file, "utf8")
    .then((text) => JSON.parse(text) as T)
    .catch(() => undefined);
}

/** A folder of blobs by digest, which all the workers on a host share. docs/formats.md describes it. */
export class DiskCache {
  private constructor(
    readonly dir: string,
    private readonly cap: number | undefined,
  ) {}

  static async open(typed: string, cap?: number): Promise<DiskCache> {
    const dir = resolve(typed);
    try {
      for (const folder of FOLDERS) await mkdir(join(dir, folder), { recursive: true });
    } catch (error) {
      throw new WarmstartError("invalid", `Cannot write to the cache ${dir}: ${messageOf(error)}`);
    }
    const format = (await readFile(join(dir, "format"), "utf8").catch(ignoring("ENOENT")))?.trim();
    if (!format) await writeWhole(join(dir, "format"), `${CACHE_FORMAT}\n`);
    else if (format !== String(CACHE_FORMAT))
      throw new WarmstartError(
        "conflict",
        `The cache ${dir} was made by a newer Warmstart.`,
        "Upgrade this client, or use another folder.",
      );
    return new DiskCache(dir, cap);
  }

  at(folder: CacheFolder, name: string): string {
    return join(this.dir, folder, name);
  }

  /** The least recently used first. */
  async entries(): Promise<CacheEntry[]> {
    const entries: CacheEntry[] = [];
    const statsIn = (folder: CacheFolder, digest: string): Stats | undefined =>
      statSync(this.at(folder, digest), { throwIfNoEntry: false });
    // The Python client writes a record only once the download is whole.
    const names = new Set([...(await readdir(this.at("records", ""))), ...(await readdir(this.at("partial", "")))]);
    for (const digest of [...names].filter((name) => !name.startsWith("."))) {
      const stats = statsIn("records", digest) ?? statsIn("partial", digest);
      const size = (statsIn("blobs", digest) ?? statsIn("partial", digest))?.size ?? 0;
      if (stats)
        entries.push({
          path: "",
          size,
          ...(await readJsonFile<Partial<CacheEntry>>(this.at("records", digest))),
          digest,
          usedAt: stats.mtime.toISOString(),
        });
    }
    return entries.sort((a, b) => comparePaths(a.usedAt, b.usedAt));
  }

  /** Keeps these blobs from eviction while `use` runs. */
  async withLease<T>(digests: string[], use: () => Promise<T>): Promise<T> {
    const file = this.at("leases", randomUUID());
    await writeWhole(file, JSON.stringify(digests));
    const heartbeat = setInterval(() => utimes(file, new Date(), new Date()).catch(() => {}), LEASE.touchEveryMs);
    try {
      return await use();
    } finally {
      clearInterval(heartbeat);
      await rm(file, { force: true });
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
  async trim(incoming = 0, cap = this.cap): Promise<CacheEntry[]> {
    const entries = await this.entries();
    const held = sum(entries, ({ size }) => size);
    const { bavail, bsize, blocks } = await statfs(this.dir);
    let excess =
      held + incoming - (cap ?? (blocks > 0 ? DEFAULT_SHARE * (held + bavail * bsize) : Number.POSITIVE_INFINITY));
    const evicted: CacheEntry[] = [];
    const leased = excess > 0 ? await this.#leased() : undefined;
    for (const entry of entries) {
      if (excess <= 0) break;
      const lock = new FolderLock(this.at("locks", entry.digest));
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
  return dir === undefined
    ? undefined
    : DiskCache.open(dir, cacheSize ?? (size === undefined ? undefined : parseSize(size)));
}
