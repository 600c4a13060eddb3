import { counted, formatSize, sum } from "../../protocol/quantities.ts";
import type { BenchResult, SourceFigures } from "../library/measure/bench.ts";
import type { ErrorCount, Latencies } from "../library/measure/latency.ts";
import { table } from "./text.ts";

const MOST_ERRORS_SHOWN = 3;

const nameOf = ({ kind, region }: SourceFigures): string => `${kind} volume${region ? ` in ${region}` : ""}`;
const countOf = (errors: ErrorCount[]): string => String(sum(errors, ({ count }) => count));

function latencyCells(latencies: Latencies | undefined): string[] {
  const times = latencies && [latencies.p50, latencies.p90, latencies.p99, latencies.max];
  return times?.map((ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`) ?? ["-", "-", "-", "-"];
}

function section(header: string[], rows: string[][]): string[] {
  return rows.length > 0 ? [...table([header, ...rows]), ""] : [];
}

function errorLines(where: string, errors: ErrorCount[] = []): string[] {
  const others = errors.length - MOST_ERRORS_SHOWN;
  return [
    ...errors
      .slice(0, MOST_ERRORS_SHOWN)
      .map(({ message, count }) => `${counted(count, "error")} ${where}: ${message}`),
    ...(others > 0 ? [`And ${counted(others, "other kind")} ${where}, which --json lists.`] : []),
  ];
}

export function describeBench({ release, files, bytes, sources, burst, bytesRead, notes }: BenchResult): string[] {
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
  const burstLines =
    burst &&
    section(
      [`${counted(burst.workers, "worker")} at once`.toUpperCase(), ...percentiles],
      [
        ["until the plan", ...latencyCells(burst.resolveMs)],
        ["until the first bytes", ...latencyCells(burst.firstBytesMs)],
      ],
    );
  return [
    `${release}: ${counted(files, "file")}, ${formatSize(bytes)}.`,
    "",
    ...section(["LARGE READ", "RATE", "READ", "TIME", "ERRORS"], largeRows),
    ...section(["SMALL READS", ...percentiles, "READS", "ERRORS"], smallRows),
    ...(burstLines ?? []),
    ...sources.flatMap((source) => [
      ...errorLines(`in the large read from the ${nameOf(source)}`, source.large?.errors),
      ...errorLines(`in small reads from the ${nameOf(source)}`, source.small?.errors),
    ]),
    ...errorLines("among the workers", burst?.errors),
    ...notes,
    `Read ${formatSize(bytesRead)} from the stores, and kept none of it.`,
  ];
}
