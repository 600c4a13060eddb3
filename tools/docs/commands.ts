import type { Command, Option } from "commander";
import { examplesOf, fullNameOf, leavesOf, usageOf } from "../../client/cli/help.ts";
import { groupBy } from "../../protocol/batches.ts";
import { type Block, code, GENERATED, linkTo, plain, sentence, table } from "./markdown.ts";

const CONVENTIONS = [
  "- Results go to stdout, and progress and errors to stderr.",
  "- The exit status is 0 for success, 1 for failure and 2 for a wrong call.",
  "- Flags win over variables, and variables over what `warmstart login` saved.",
  "- A `ref` is `NAME`, `NAME:TAG` or `NAME@VERSION`. A `place` is a local path, or `vol://VOLUME/PATH`.",
  "- Sizes read `500MB` or `1.5TiB`, and durations `90s`, `15m` or `7d`.",
].join("\n");

const titleOf = (command: Command): string => fullNameOf(command).replace(/^\S+ /, "");

function inputRows(command: Command): string[][] {
  const help = command.createHelp();
  const meaningOf = (flag: Option): string =>
    plain(help.optionDescription(flag)) + (flag.mandatory ? " (required)" : "");
  return [
    ...help.visibleArguments(command).map((each) => [`\`${each.name()}\``, plain(help.argumentDescription(each))]),
    ...command.options.filter(({ hidden }) => !hidden).map((each) => [`\`${each.flags}\``, meaningOf(each)]),
  ].filter(([, meaning]) => meaning);
}

function describeCommand(command: Command): Block[] {
  const hasFlags = command.options.some(({ hidden }) => !hidden);
  const usage = hasFlags ? usageOf(command) : usageOf(command).replace(" [flags]", "");
  return [
    `### ${titleOf(command)}`,
    `\`${usage}\``,
    sentence(command.description()),
    ...table([hasFlags ? "argument or flag" : "argument", "meaning"], inputRows(command)),
    ...code("sh", examplesOf(command)),
  ];
}

export function commandReference(program: Command): Block[] {
  const groups = [...groupBy(program.commands, (command) => command.helpGroup().replace(/:$/, ""))].map(
    ([title, commands]) => ({ title, leaves: commands.flatMap(leavesOf) }),
  );
  return [
    "# Commands",
    GENERATED,
    groups
      .map(({ title, leaves }) => `- **${title}:** ${leaves.map((leaf) => linkTo(titleOf(leaf))).join(", ")}`)
      .join("\n"),
    "## Every command",
    CONVENTIONS,
    ...table(["flag", "meaning"], inputRows(program)),
    ...groups.flatMap(({ title, leaves }) => [`## ${title}`, ...leaves.flatMap(describeCommand)]),
  ];
}
