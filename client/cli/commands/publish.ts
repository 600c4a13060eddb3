import { type Command, InvalidArgumentError } from "commander";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { PublishOptions, PublishResult } from "../../library/publish/publish.ts";
import { modelRef, nonEmpty, repeated, type WaitFlags, withSelection, withWait } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { followRollouts } from "../rollouts.ts";

type Flags = Pick<PublishOptions, "volume" | "include" | "exclude" | "pack" | "from" | "force"> &
  WaitFlags & { label?: [string, string][] };

function readLabel(text: string): [string, string] {
  const [, key, value = ""] = /^\s*([^=]*[^=\s])\s*=(.*)$/s.exec(text) ?? [];
  if (!key) throw new InvalidArgumentError("Write it like run=42.");
  return [key, value];
}

export function describePublish({
  model,
  tag,
  version,
  files,
  bytes,
  bytesUploaded,
  bytesImported,
}: PublishResult): string {
  const moved =
    bytesImported === undefined ? `${formatSize(bytesUploaded)} uploaded` : `${formatSize(bytesImported)} imported`;
  return `Published ${model}:${tag} as ${version}: ${counted(files, "file")}, ${formatSize(bytes)}, ${moved}.`;
}

export function addPublishCommand(program: Command): void {
  const command = program
    .command("publish")
    .description("make a version of a model, and move its tag to it")
    .argument(
      "<source>",
      "a folder or a file, vol://VOLUME/PATH, or hf://ORG/REPO[@REV] with $HF_TOKEN if it is gated",
      nonEmpty,
    )
    .argument("<model>", "NAME or NAME:TAG; the default tag is main", modelRef)
    .option("--from <ref>", "begin with this version's files; the source's are added, or replace them", modelRef)
    .option("--volume <volume>", "the model's home, at its first publish (default: the source's volume, else global)")
    .option(
      "--pack <subdir>",
      "store this folder, or . for all, as one tar that a pull unpacks; may be repeated",
      repeated(nonEmpty),
    )
    .option("--label <key=value>", "a label for this publish and its version; may be repeated", repeated(readLabel))
    .option("--force", "publish files that look damaged, or a version that drops all the weights of a followed tag");
  withWait(withSelection(command), "the endpoints that follow the tag have switched");
  command.action(async (source: string, model: string, flags: Flags) => {
    const invocation = invocationOf(command);
    const { client, view, print } = invocation;
    const result = await client.publish(source, model, {
      ...flags,
      ...view,
      labels: Object.fromEntries(flags.label ?? []),
    });
    // Said before the wait, which may fail although the version is there.
    const isWaiting = flags.wait && result.rollouts.length > 0;
    if (isWaiting)
      view.onNote(
        `${result.model}:${result.tag} has moved. Waiting for ${counted(result.rollouts.length, "endpoint")}.`,
      );
    print(result, [describePublish(result), ...(await followRollouts(invocation, result.rollouts, flags))]);
  });
}
