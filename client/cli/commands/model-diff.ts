import type { Command } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { Changes } from "../../library/diff.ts";
import { modelRef } from "../flags.ts";
import { invocationOf } from "../invocation.ts";

const MOST_LISTED = 30;

function describeChanges({ added, removed, changed, unchanged }: Changes, noun: string): string[] {
  const lines = [
    ...added.map((name) => `  + ${name}`),
    ...removed.map((name) => `  - ${name}`),
    ...changed.map((name) => `  ~ ${name}`),
  ];
  if (lines.length + unchanged === 0) return [];
  const more = lines.length > MOST_LISTED ? [`  and ${lines.length - MOST_LISTED} more; --json lists them all`] : [];
  const head = `${counted(changed.length, noun)} changed, ${added.length} added, ${removed.length} removed, ${unchanged} unchanged`;
  return [head, ...lines.slice(0, MOST_LISTED), ...more];
}

export function addModelDiffCommand(model: Command): void {
  const command = model
    .command("diff")
    .summary("say how two versions differ")
    .description("say which files and tensors differ between two versions")
    .argument("<from-ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef)
    .argument("<to-ref>", "NAME, NAME:TAG or NAME@VERSION", modelRef);
  command.action(async (from: string, to: string) => {
    const { client, view, print } = invocationOf(command);
    const diff = await client.diff(from, to, view);
    print(diff, [
      `${shortVersion(diff.from)} -> ${shortVersion(diff.to)}`,
      ...describeChanges(diff.files, "file"),
      ...describeChanges(diff.tensors, "tensor"),
    ]);
  });
}
