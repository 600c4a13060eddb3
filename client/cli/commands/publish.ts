import { InvalidArgumentError } from "commander";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { PublishOptions, PublishResult } from "../../library/publish/publish.ts";
import type { CliCommand, WaitFlags } from "../command.ts";
import { modelRef, nonEmpty } from "../flags.ts";
import { followRollouts } from "../rollouts.ts";
import { formatFiles } from "../text.ts";

type Flags = PublishOptions & WaitFlags & { label?: [string, string][] };

function readLabel(text: string): [string, string] {
  const [, key, value = ""] = /^\s*([^=]*[^=\s])\s*=(.*)$/s.exec(text) ?? [];
  if (!key) throw new InvalidArgumentError("Write it like run=42.");
  return [key, value];
}

export function describePublish(result: PublishResult): string {
  const { model, tag, version, bytesUploaded, bytesImported } = result;
  const moved =
    bytesImported === undefined ? `${formatSize(bytesUploaded)} uploaded` : `${formatSize(bytesImported)} imported`;
  return `Published ${model}:${tag} as ${version}: ${formatFiles(result)}, ${moved}.`;
}

export function addPublish(program: CliCommand): void {
  program
    .subcommand("publish", "make a version of a model, and move its tag to it")
    .argument(
      "<source>",
      "a folder or a file, vol://VOLUME/PATH, or hf://ORG/REPO[@REV] with $HF_TOKEN if it is gated",
      nonEmpty,
    )
    .argument("<model>", "NAME or NAME:TAG; the default tag is main", modelRef)
    .option("--from <ref>", "begin with this version's files; the source's are added, or replace them", modelRef)
    .option("--volume <volume>", "the model's home, at its first publish (default: the source's volume, else global)")
    .repeatable("--pack <subdir>", "store this folder, or . for all, as one tar that a pull unpacks")
    .repeatable("--label <key=value>", "a label for this publish and its version", readLabel)
    .option("--force", "publish files that look damaged, or a version that drops all the weights of a followed tag")
    .withSelection()
    .withWait("the endpoints that follow the tag have switched")
    .run(async (call, source: string, ref: string, flags: Flags) => {
      const labels = Object.fromEntries(flags.label ?? []);
      const result = await call.client.publish(source, ref, { ...flags, ...call.view, labels });
      call.done = result;
      const { model, tag, rollouts } = result;
      // Said before the wait, which may fail although the version is there.
      if (flags.wait && rollouts.length > 0)
        call.view.onNote(`${model}:${tag} has moved. Waiting for ${counted(rollouts.length, "endpoint")}.`);
      call.print(result, [describePublish(result), ...(await followRollouts(call, rollouts, flags))]);
    });
}
