import type { Command } from "commander";
import { counted, formatSize, parseSize } from "../../../protocol/quantities.ts";
import { exitOnSignals } from "../../library/local/exit.ts";
import type { PullOptions, PullResult } from "../../library/pull/options.ts";
import { modelRef, nonEmpty, oneOf, reading, WORKER_DEFAULTS, withSelection } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { formatModels } from "../text.ts";

const PLACES = {
  disk: "already on disk",
  network: "from the network volume",
  global: "from the global volume",
  external: "from the external volume",
};

/** Where the bytes came from, and how fast. */
export function describeSources({ sources, bytesFetched, seconds }: PullResult): string {
  const parts = Object.entries(PLACES).flatMap(([kind, place]) => {
    const bytes = sources[kind as keyof typeof PLACES];
    return bytes > 0 ? [`${formatSize(bytes)} ${place}`] : [];
  });
  const rate = bytesFetched > 0 ? ` (${formatSize(bytesFetched / seconds)}/s)` : "";
  return `${parts.join(", ") || "0 B"}, in ${seconds.toFixed(2)} s${rate}`;
}

export function addPullCommand(program: Command): void {
  const command = program
    .command("pull")
    .summary("download an endpoint's release, checked")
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
      reading(parseSize),
    )
    .option("--link", "link files to the mounted store or the cache; they must then not be changed")
    .option("--layout <layout>", "hf writes the Hub's cache layout, for use as HF_HUB_CACHE", oneOf(["hf"], "layouts"))
    .option(
      "--verify <check>",
      "crc32 checks every block (default); sha256 also checks every file's digest",
      oneOf(["crc32", "sha256"], "checks"),
    );
  withSelection(command).action(async (dir: string, flags: PullOptions) => {
    const { client, view, print } = invocationOf(command);
    exitOnSignals();
    const result = await client.pull(dir, { ...flags, ...view });
    const release = flags.model ? "" : ` (${result.release})`;
    print(result, [
      `${dir} holds ${formatModels(result.models)}${release}: ${counted(result.files, "file")}, ${describeSources(result)}.`,
    ]);
  });
}
