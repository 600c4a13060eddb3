import { type Command, InvalidArgumentError, Option } from "commander";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { parseDuration, parseSize } from "../../../protocol/quantities.ts";
import { reading, WORKER_DEFAULTS, wholeNumber, withSelection } from "../flags.ts";
import { type GlobalFlags, printResult } from "../invocation.ts";
import { ProgressView } from "../progress.ts";

interface Flags extends GlobalFlags {
  region?: string;
  include?: string[];
  exclude?: string[];
  size: number;
  reads: number;
  workers: number;
  duration: number;
}

/** Each worker holds two sockets. With more of them, the figures are those of this one process. */
const MOST_WORKERS = 1000;
const MOST_READS = 100_000;
const LONGEST_MS = 3600_000;

const size = reading((text) => {
  if (parseSize(text) < BLOCK_BYTES) throw new InvalidArgumentError("Give 1MiB or more, which is one block.");
  return parseSize(text);
});

const duration = reading((text) => {
  const ms = Math.round(parseDuration(text));
  if (ms < 1000 || ms > LONGEST_MS) throw new InvalidArgumentError("Give a duration from 1s to 1h.");
  return ms;
});

export function addBenchCommand(program: Command): void {
  const command = program
    .command("bench")
    .summary("measure an endpoint's reads from here")
    .description("measure large reads, small reads and many workers at once, from here; exit 1 if any of them fail")
    .argument("[endpoint]", `the endpoint ${WORKER_DEFAULTS.endpoint}`)
    .option("--region <region>", `where this machine is ${WORKER_DEFAULTS.region}`)
    .addOption(
      new Option("--size <size>", "the most that the large read takes from each source")
        .argParser(size)
        .default(1e9, "1GB"),
    )
    .option("--reads <count>", "how many small reads each source gets", wholeNumber(0, MOST_READS), 100)
    .option("--workers <count>", "how many workers start at once", wholeNumber(0, MOST_WORKERS), 50)
    .addOption(
      new Option("--duration <duration>", "the longest that each measurement goes on")
        .argParser(duration)
        .default(10_000, "10s"),
    );
  withSelection(command).action(async (endpoint: string | undefined) => {
    const { bench, describeBench } = await import("../late.ts");
    const { duration: durationMs, ...flags } = command.optsWithGlobals<Flags>();
    const result = await bench({ ...flags, ...new ProgressView(process.stderr), endpoint, durationMs });
    printResult(command, result, describeBench(result));
    if (result.errors > 0) process.exitCode = 1;
  });
}
