// The commands that a worker runs: `pull`, `resolve` and `cache`.

import type { Command } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { counted, formatSize, totalSize } from "../../../protocol/quantities.ts";
import type { FileCount } from "../../../protocol/wire/files.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { type CacheEntry, cacheFrom, type DiskCache } from "../../library/disk-cache/cache.ts";
import { exitOnSignals } from "../../library/local/exit.ts";
import type { PullOptions, PullResult } from "../../library/pull/options.ts";
import type { CliCommand } from "../command.ts";
import { modelRef, nonEmpty, size, WORKER_DEFAULTS } from "../flags.ts";
import { runSidecar } from "../sidecar.ts";
import { formatAmount, formatFiles, formatModels, formatTime, table } from "../text.ts";

const PLACES = {
  disk: "already on disk",
  network: "from the network volume",
  global: "from the global volume",
  external: "from the external volume",
};

const CHECKS = ["crc32", "sha256"];

const ADDRESSES = {
  s3: ({ model, version }: MountedVersion): string => `s3://models/${model}/${version}/`,
  hf: ({ model, version }: MountedVersion): string => `hf://${model}@${version}`,
};

/** Where the bytes came from, how few crossed the link if they came in the compact form, and how fast. */
export function describeSources({ sources, bytesFetched, bytesOnWire, seconds }: PullResult): string {
  const parts = Object.entries(PLACES).flatMap(([kind, place]) => {
    const bytes = sources[kind as keyof typeof PLACES];
    return bytes > 0 ? [`${formatSize(bytes)} ${place}`] : [];
  });
  const rate = bytesFetched > 0 ? ` (${formatSize(bytesFetched / seconds)}/s)` : "";
  const onWire = bytesOnWire < bytesFetched ? `, ${formatSize(bytesOnWire)} on the wire` : "";
  return `${parts.join(", ") || "0 B"}${onWire}, in ${seconds.toFixed(2)} s${rate}`;
}

export function describePull(dir: string, { model }: PullOptions, result: PullResult): string {
  const held = formatModels(result.models) + (model ? "" : ` (${result.release})`);
  return `${dir} holds ${held}: ${counted(result.files, "file")}, ${describeSources(result)}.`;
}

export function addPull(program: CliCommand): void {
  program
    .subcommand("pull", "download an endpoint's release, checked")
    .description("bring a folder to an endpoint's live release, or to a model's version")
    .argument("<dir>", "the folder; made if it is not there", nonEmpty)
    .option("--endpoint <endpoint>", `whose release ${WORKER_DEFAULTS.endpoint}`)
    .option("--model <ref>", "one model, in place of the endpoint's release", modelRef)
    .option("--region <region>", `where this worker runs ${WORKER_DEFAULTS.region}`)
    .option("--release <release>", "this release, and not whichever is live")
    .option("--cache <dir>", "a cache that this host's workers share (default: $WARMSTART_CACHE)", nonEmpty)
    .option(
      "--cache-size <size>",
      "the cache's cap (default: $WARMSTART_CACHE_SIZE, else 80% of what its disk allows)",
      size,
    )
    .option("--link", "link files to the mounted store or the cache; they must then not be changed")
    .choice("--layout <layout>", "hf writes the Hub's cache layout, for use as HF_HUB_CACHE", ["hf"])
    .choice("--verify <check>", "crc32 checks every block (default); sha256 also checks every file's digest", CHECKS)
    .withSelection()
    .option("--follow", "keep running, and get each new release ready under DIR/releases; DIR/current is the latest")
    .option("--exec <command>", "with --follow, run this for each release, with its folder in $WARMSTART_DIR", nonEmpty)
    .run(async (call, dir: string, { follow, exec, ...flags }: PullOptions & { follow?: boolean; exec?: string }) => {
      const { command, view, print } = call;
      const pinned = (["model", "release"] as const).find((flag) => flags[flag] !== undefined);
      if (follow && pinned) command.error(`--follow cannot be used with --${pinned}.`);
      if (exec && !follow) command.error("--exec needs --follow.");
      if (follow)
        return runSidecar(call, dir, { ...flags, exec }, (update) => describePull(update.path, flags, update));
      exitOnSignals();
      const result = await call.client.pull(dir, { ...flags, ...view });
      print(result, [describePull(dir, flags, result)]);
    });

  program
    .subcommand("resolve", "print this worker's release as pinned addresses")
    .description("print the release that this worker gets, the live one or a canary, as addresses pinned to versions")
    .argument("[endpoint]", `the endpoint ${WORKER_DEFAULTS.endpoint}`)
    .choice("--format <format>", "the addresses' form: s3 or hf (default: NAME@VERSION)", ["s3", "hf"])
    .run(async ({ client, print }, endpoint: string | undefined, { format }: { format?: keyof typeof ADDRESSES }) => {
      const { release, models } = await client.resolve({ endpoint, paths: [], purpose: "list" });
      const addresses = models.map((mount) => (format ? ADDRESSES[format](mount) : `${mount.model}@${mount.version}`));
      print({ release, models: models.map((mount, at) => ({ ...mount, address: addresses[at] })) }, addresses);
    });
}

function cacheOf(command: Command): Promise<DiskCache> {
  return cacheFrom(command.opts(), process.env) ?? command.error("Give --cache DIR, or set WARMSTART_CACHE.");
}

function amountOf(entries: CacheEntry[]): FileCount {
  return { files: entries.length, bytes: totalSize(entries) };
}

export function addCache(program: CliCommand): void {
  const group = program.subcommand("cache", "list and prune the cache on this machine's disk");
  const onCache = (name: string, summary: string): CliCommand =>
    group.subcommand(name, summary).option("--cache <dir>", "the cache (default: $WARMSTART_CACHE)", nonEmpty);

  onCache("ls", "list what the cache holds, the next to be evicted first").run(async ({ command, print }) => {
    const entries = (await (await cacheOf(command)).entries()).map(({ chunks: _, ...entry }) => entry);
    const rows = entries.map((each) => [
      formatTime(each.usedAt),
      formatSize(each.size),
      shortVersion(each.digest),
      each.path,
    ]);
    print(entries, [
      ...table([["USED", "SIZE", "DIGEST", "PULLED AS"], ...rows]),
      `${formatFiles(amountOf(entries))}.`,
    ]);
  });

  onCache("prune", "evict what no pull is using at this moment")
    .option("--cache-size <size>", "evict only down to this size, the least recently used first", size)
    .run(async ({ command, print }, { cacheSize = 0 }: { cacheSize?: number }) => {
      const evicted = amountOf(await (await cacheOf(command)).trim(0, cacheSize));
      print(evicted, [`Evicted ${formatAmount(evicted)}.`]);
    });
}
