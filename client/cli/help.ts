// What every command's help has in common.
import type { Command } from "commander";
import { examplesOf } from "./examples.ts";
import { fullNameOf } from "./tree.ts";

const FIRST_STEPS = `
\`warmstart demo\` shows it at work. For more: warmstart COMMAND --help`;

const TITLES: Record<string, string> = { "Options:": "Flags:", "Global Options:": "Flags of every command:" };

/** A command's name and arguments, without commander's `[options]`, which nearly every line would have. */
function withArguments(name: string, command: Command): string {
  const rest = command.registeredArguments.map((argument) => {
    const inner = argument.name() + (argument.variadic ? "..." : "");
    return argument.required ? `<${inner}>` : `[${inner}]`;
  });
  return [name, ...(command.commands.length > 0 ? ["<command>"] : rest)].join(" ");
}

export function usageOf(command: Command): string {
  return `${withArguments(fullNameOf(command), command)} [flags]`;
}

/** To be called before any command is added, since they inherit it. */
export function styleHelp(program: Command): Command {
  return program
    .helpOption("-h, --help", "show this help")
    .configureHelp({
      showGlobalOptions: true,
      commandUsage: usageOf,
      subcommandTerm: (command) => withArguments(command.name(), command),
      visibleCommands: (command) => [...command.commands],
      styleTitle: (title) => TITLES[title] ?? title,
    })
    .addHelpText("afterAll", ({ command }) => (command === program ? FIRST_STEPS : describeExamples(command)));
}

function describeExamples(command: Command): string {
  const lines = examplesOf(command).map((line) => `  ${line}`);
  return lines.length > 0 ? ["", "Examples:", ...lines].join("\n") : "";
}
