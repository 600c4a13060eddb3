import type { BigIntStats } from "node:fs";

/** Changes whenever a file does. Unlike the modification time, the change time cannot be set back. */
export function stampOf(stats: BigIntStats): string {
  // A read-only file may be a hard link to the cache, and each other worker's link moves its change time.
  const isReadOnly = stats.isFile() && (stats.mode & 0o222n) === 0n;
  return `${stats.size}:${stats.mtimeNs}:${isReadOnly ? 0 : stats.ctimeNs}`;
}
