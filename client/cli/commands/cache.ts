import type { Command } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { counted, formatSize, parseSize, sum } from "../../../protocol/quantities.ts";
import type { FileCount } from "../../../protocol/wire/files.ts";
import type { CacheEntry } from "../../library/disk-cache/cache.ts";
import { cacheFrom, type DiskCache } from "../../library/disk-cache/cache.ts";
import { nonEmpty, reading } from "../flags.ts";
import { printResult } from "../invocation.ts";
import { formatTime, table } from "../text.ts";

function withCache(command: Command): Command {
  return command.option("--cache <dir>", "the cache (default: $WARMSTART_CACHE)", nonEmpty);
}

function cacheOf(command: Command): Promise<DiskCache> {
  return cacheFrom(command.opts(), process.env) ?? command.error("Give --cache DIR, or set WARMSTART_CACHE.");
}

function amountOf(entries: CacheEntry[]): FileCount {
  return { files: entries.length, bytes: sum(entries, ({ size }) => size) };
}

function addList(cache: Command): void {
  const command = withCache(cache.command("ls").description("list what the cache holds, the next to be evicted first"));
  command.action(async () => {
    const entries = (await (await cacheOf(command)).entries()).map(({ chunks: _, ...entry }) => entry);
    const rows = entries.map(({ usedAt, size, digest, path }) => [
      formatTime(usedAt),
      formatSize(size),
      shortVersion(digest),
      path,
    ]);
    printResult(command, entries, [
      ...table([["USED", "SIZE", "DIGEST", "PULLED AS"], ...rows]),
      `${counted(entries.length, "file")}, ${formatSize(amountOf(entries).bytes)}.`,
    ]);
  });
}

function addPrune(cache: Command): void {
  const command = withCache(cache.command("prune").description("evict what no pull is using at this moment")).option(
    "--cache-size <size>",
    "evict only down to this size, the least recently used first",
    reading(parseSize),
  );
  command.action(async ({ cacheSize = 0 }: { cacheSize?: number }) => {
    const evicted = amountOf(await (await cacheOf(command)).trim(0, cacheSize));
    printResult(command, evicted, [`Evicted ${counted(evicted.files, "file")} (${formatSize(evicted.bytes)}).`]);
  });
}

export function addCacheCommands(program: Command): void {
  const cache = program.command("cache").description("list and prune the cache on this machine's disk");
  addList(cache);
  addPrune(cache);
}
