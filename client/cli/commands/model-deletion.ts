import { Option } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { ModelChange } from "../../../protocol/wire/models.ts";
import type { CliCommand } from "../command.ts";
import { modelRef, wholeNumber } from "../flags.ts";
import { formatTime, indented, joined, type Line } from "../text.ts";

const MOST_NAMED = 5;

function nameOrCount(names: string[], noun: string): Line {
  if (names.length > MOST_NAMED) return counted(names.length, noun);
  return names.length > 0 && `the ${noun}${names.length > 1 ? "s" : ""} ${names.join(", ")}`;
}

function describeChange(verb: string, { model, versions, tags, restorableUntil }: ModelChange): Line[] {
  const what = joined([nameOrCount(versions.map(shortVersion), "version"), nameOrCount(tags, "tag")], " and ");
  const undo = restorableUntil && `To undo it before ${formatTime(restorableUntil)}: warmstart model restore ${model}`;
  return what ? [`${verb} ${what} of ${model}.`, undo] : [];
}

export function addModelDeletion(group: CliCommand): void {
  const onModel = (name: string, summary: string): CliCommand =>
    group.subcommand(name, summary).argument("<model>", "the model's name", modelRef);

  group
    .subcommand("delete", "delete a tag, a version or a whole model")
    .description("delete a tag, a version with its tags, or a whole model")
    .argument("<ref>", "NAME:TAG, NAME@VERSION, or NAME for all of it", modelRef)
    .run(async ({ client, print }, ref: string) => {
      const change = await client.deleteModel(ref);
      print(change, describeChange("Deleted", change));
    });

  group
    .subcommand("restore", "bring back deleted versions")
    .description("bring back deleted versions, until delete_after has passed")
    .argument("<ref>", "NAME@VERSION, or NAME for the last deletion", modelRef)
    .run(async ({ client, print }, ref: string) => {
      const change = await client.restoreModel(ref);
      print(change, describeChange("Restored", change));
    });

  onModel("retain", "keep only the newest versions, from now on")
    .description("from now on, delete all but the newest versions; those with a tag, or in use, stay")
    .option("--keep <count>", "how many versions stay", wholeNumber(1, 1_000_000))
    .repeatable("--tags <glob>", "tags that expire too, such as 'nightly-*', but for the newest of them")
    .addOption(new Option("--off", "keep all versions again").conflicts(["keep", "tags"]))
    .option("--dry-run", "say what would be deleted, and change nothing")
    .run(
      async (
        call,
        name: string,
        { keep, tags, off, dryRun }: { keep?: number; tags?: string[]; off?: boolean; dryRun?: boolean },
      ) => {
        if (keep === undefined && !off) call.command.error("Give --keep, or --off.");
        const change = await call.client.retain(name, keep === undefined ? null : { keep, tags }, { dryRun });
        const kept = keep === undefined ? "all its versions" : `its newest ${counted(keep, "version")}`;
        const refTo = (version: string): string => `${name}@${shortVersion(version)}`;
        const doomed = [...change.versions.map(refTo), ...change.tags.map((tag) => `${name}:${tag}`)];
        const later = change.later
          ? [
              `These ${dryRun ? "would" : "will"} go once delete_after has passed, since they were in use lately:`,
              ...indented(change.later.map(refTo)),
            ]
          : [];
        const preview = `${name} would keep ${kept}, and ${doomed.length > 0 ? "these" : "nothing"} would be deleted now.`;
        if (dryRun) return call.print(change, [preview, ...indented(doomed), ...later]);
        call.print(change, [`${name} keeps ${kept}.`, ...describeChange("Deleted", change), ...later]);
      },
    );

  onModel("protect", "refuse to delete a model or its versions, even by a retention rule")
    .withAccount()
    .run(async ({ client, print }, name: string, flags: { account?: string }) => {
      print(await client.protect(name, flags), [`${name} is protected. Only the operator can undo that.`]);
    });

  onModel("unprotect", "allow deletions again; for the operator")
    .withAccount()
    .run(async ({ client, print }, name: string, flags: { account?: string }) => {
      print(await client.unprotect(name, flags), [`${name} is not protected.`]);
    });
}
