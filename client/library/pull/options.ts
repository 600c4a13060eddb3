import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import type { Observer } from "../observer.ts";
import type { ResolveTarget } from "./plans.ts";
import type { BySource } from "./report.ts";

export interface PullOptions extends ResolveTarget, Observer {
  /** This release and no other, so that several workers can agree on one. */
  release?: string;
  include?: string[];
  exclude?: string[];
  /** Blocks are always checked by CRC32. `sha256` also checks every file's digest, the files already held too. */
  verify?: "crc32" | "sha256";
  /** A folder that all the workers on a host share. Else `WARMSTART_CACHE`. */
  cache?: string;
  /** In bytes. Else `WARMSTART_CACHE_SIZE`, else most of its disk. */
  cacheSize?: number;
  /** Links files to the mounted store or the cache, in place of copying them. They must then not be changed. */
  link?: boolean;
  /** Writes the Hub's cache layout. */
  layout?: "hf";
}

/** What a follower adds for its own pulls. */
export interface FollowersPull {
  /** The folder's files are kept read-only, so one that it has under another name is linked, and not copied. */
  sharesFiles?: boolean;
  /** It is no cold start, so it is left to the follower to report. */
  isUpdate?: boolean;
}

export interface PullResult {
  release: string;
  models: MountedVersion[];
  files: number;
  bytes: number;
  /** The files' bytes that were downloaded. */
  bytesFetched: number;
  /** What was read from stores to get those, which is less where they came in the compact form. */
  bytesOnWire: number;
  seconds: number;
  sources: BySource;
  /** The service was unreachable, so this is the last release that the disk has seen. */
  offline?: boolean;
  /** The service's database was away, so this is the last release that it knew to be live. */
  degraded?: boolean;
}
