import { type Command, Option } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { ModelChange } from "../../../protocol/wire/models.ts";
import { modelRef, nonEmpty, repeated, wholeNumber } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { formatTime } from "../text.ts";

const MOST_NAMED = 5;

function describeChange(verb: string, { model, versions, tags, restorableUntil }: ModelChange): string[] {
  const listed = (names: string[], noun: string): string[] => {
    if (names.length === 0) return [];
    return [
      names.length > MOST_NAMED
        ? counted(names.length, noun)
        : `the ${noun}${names.length > 1 ? "s" : ""} ${names.join(", ")}`,
    ];
  };
  const what = [...listed(versions.map(shortVersion), "version"), ...listed(tags, "tag")].join(" and ");
  const undo = restorableUntil
    ? [`To undo it before ${formatTime(restorableUntil)}: warmstart model restore ${model}`]
    : [];
  return what ? [`${verb} ${what} of ${model}.`, ...undo] : [];
}

function addDelete(model: Command): void {
  const command = model
    .command("delete")
    .summary("delete a tag, a version or a whole model")
    .description("delete a tag, a version with its tags, or a whole model")
    .argument("<ref>", "NAME:TAG, NAME@VERSION, or NAME for all of it", modelRef);
  command.action(async (ref: string) => {
    const { client, print } = invocationOf(command);
    const change = await client.deleteModel(ref);
    print(change, describeChange("Deleted", change));
  });
}

function addRestore(model: Command): void {
  const command = model
    .command("restore")
    .summary("bring back deleted versions")
    .description("bring back deleted versions, until delete_after has passed")
    .argument("<ref>", "NAME@VERSION, or NAME for the last deletion", modelRef);
  command.action(async (ref: string) => {
    const { client, print } = invocationOf(command);
    const change = await client.restoreModel(ref);
    print(change, describeChange("Restored", change));
  });
}

function addRetain(model: Command): void {
  const command = model
    .command("retain")
    .summary("keep only the newest versions, from now on")
    .description("from now on, delete all but the newest versions; those with a tag, or in use, stay")
    .argument("<model>", "the model's name", modelRef)
    .option("--keep <count>", "how many versions stay", wholeNumber(1, 1_000_000))
    .option(
      "--tags <glob>",
      "tags that expire too, such as 'nightly-*', but for the newest of them; may be repeated",
      repeated(nonEmpty),
    )
    .addOption(new Option("--off", "keep all versions again").conflicts(["keep", "tags"]));
  command.action(async (name: string, { keep, tags, off }: { keep?: number; tags?: string[]; off?: boolean }) => {
    if (keep === undefined && !off) command.error("Give --keep, or --off.");
    const { client, print } = invocationOf(command);
    const change = await client.retain(name, keep === undefined ? null : { keep, tags });
    print(change, [
      `${name} keeps ${keep === undefined ? "all its versions" : `its newest ${counted(keep, "version")}`}.`,
      ...describeChange("Deleted", change),
    ]);
  });
}

export function addModelDeletionCommands(model: Command): void {
  for (const add of [addDelete, addRestore, addRetain]) add(model);
}
