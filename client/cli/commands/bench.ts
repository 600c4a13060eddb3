import { InvalidArgumentError, Option } from "commander";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { counted, formatSize, parseDuration, parseSize, sum } from "../../../protocol/quantities.ts";
import { type BenchOptions, type BenchResult, bench, type SourceFigures } from "../../library/measure/bench.ts";
import type { ErrorCount, Latencies } from "../../library/measure/latency.ts";
import type { CliCommand } from "../command.ts";
import { withVerdict } from "../failure.ts";
import { reading, WORKER_DEFAULTS, wholeNumber } from "../flags.ts";
import { formatFiles, type Line, table } from "../text.ts";

type Flags = Omit<BenchOptions, "durationMs"> & { duration: number };

/** Each worker holds two sockets. With more workers, the figures would measure this process and not the stores. */
const MOST_WORKERS = 1000;
const MOST_READS = 100_000;
const LONGEST_MS = 3600_000;
const MOST_ERRORS_SHOWN = 3;

const size = reading((text) => {
  if (parseSize(text) < BLOCK_BYTES) throw new InvalidArgumentError("Give 1MiB or more, which is one block.");
  return parseSize(text);
});

const duration = reading((text) => {
  const ms = Math.round(parseDuration(text));
  if (ms < 1000 || ms > LONGEST_MS) throw new InvalidArgumentError("Give a duration from 1s to 1h.");
  return ms;
});

const nameOf = ({ kind, region }: SourceFigures): string => `${kind} volume${region ? ` in ${region}` : ""}`;
const countOf = (errors: ErrorCount[]): string => String(sum(errors, ({ count }) => count));

function latencyCells(latencies: Latencies | undefined): string[] {
  const times = latencies && [latencies.p50, latencies.p90, latencies.p99, latencies.max];
  return times?.map((ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`) ?? ["-", "-", "-", "-"];
}

function section(header: string[], rows: string[][]): string[] {
  return rows.length > 0 ? [...table([header, ...rows]), ""] : [];
}

function errorLines(where: string, errors: ErrorCount[] = []): Line[] {
  const lines = errors.map(({ message, count }) => `${counted(count, "error")} ${where}: ${message}`);
  const others = errors.length - MOST_ERRORS_SHOWN;
  return [
    ...lines.slice(0, MOST_ERRORS_SHOWN),
    others > 0 && `And ${counted(others, "other kind")} ${where}, which --json lists.`,
  ];
}

function describeBench({ release, files, bytes, sources, burst, bytesRead, notes }: BenchResult): Line[] {
  const percentiles = ["P50", "P90", "P99", "MAX"];
  const largeRows = sources.flatMap((source) => {
    if (!source.large) return [];
    const { bytesPerSecond, bytes, seconds, errors } = source.large;
    const figures = [`${formatSize(bytesPerSecond)}/s`, formatSize(bytes), `${seconds.toFixed(2)} s`];
    return [[nameOf(source), ...figures, countOf(errors)]];
  });
  const smallRows = sources.flatMap((source) => {
    if (!source.small) return [];
    const { latencyMs, reads, errors } = source.small;
    return [[nameOf(source), ...latencyCells(latencyMs), String(reads), countOf(errors)]];
  });
  const burstRows = burst && [
    ["until the plan", ...latencyCells(burst.resolveMs)],
    ["until the first bytes", ...latencyCells(burst.firstBytesMs)],
  ];
  return [
    `${release}: ${formatFiles({ files, bytes })}.`,
    "",
    ...section(["LARGE READ", "RATE", "READ", "TIME", "ERRORS"], largeRows),
    ...section(["SMALL READS", ...percentiles, "READS", "ERRORS"], smallRows),
    ...section([`${counted(burst?.workers ?? 0, "worker")} at once`.toUpperCase(), ...percentiles], burstRows ?? []),
    ...sources.flatMap((source) => [
      ...errorLines(`in the large read from the ${nameOf(source)}`, source.large?.errors),
      ...errorLines(`in small reads from the ${nameOf(source)}`, source.small?.errors),
    ]),
    ...errorLines("among the workers", burst?.errors),
    ...notes,
    `Read ${formatSize(bytesRead)} from the stores, and kept none of it.`,
  ];
}

export function addBench(program: CliCommand): void {
  const sizeFlag = new Option("--size <size>", "the most that the large read takes from each source");
  const durationFlag = new Option("--duration <duration>", "the longest that each measurement goes on");
  program
    .subcommand("bench", "measure an endpoint's reads from here")
    .description("measure large reads, small reads and many workers at once, from here; exit 1 if any of them fail")
    .argument("[endpoint]", `the endpoint ${WORKER_DEFAULTS.endpoint}`)
    .option("--region <region>", `where this machine is ${WORKER_DEFAULTS.region}`)
    .addOption(sizeFlag.argParser(size).default(1e9, "1GB"))
    .option("--reads <count>", "how many small reads each source gets", wholeNumber(0, MOST_READS), 100)
    .option("--workers <count>", "how many workers start at once", wholeNumber(0, MOST_WORKERS), 50)
    .addOption(durationFlag.argParser(duration).default(10_000, "10s"))
    .withSelection()
    .run(async ({ globals, view, print }, endpoint: string | undefined, { duration: durationMs, ...flags }: Flags) => {
      const result = await bench({ ...flags, ...globals, ...view, endpoint, durationMs });
      print(withVerdict(result, result.errors === 0, "Some requests failed."), describeBench(result));
      if (result.errors > 0) process.exitCode = 1;
    });
}
