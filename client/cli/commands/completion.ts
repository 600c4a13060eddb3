import { type Command, Option } from "commander";
import { oneOf } from "../flags.ts";
import { printResult } from "../invocation.ts";

const SHELLS = ["bash", "zsh", "fish"] as const;

export function addCompletionCommand(program: Command): void {
  const command = program
    .command("completion")
    .summary("print a shell's completion script")
    .description("print the script with which a shell completes commands, flags, paths and the service's names")
    .argument("<shell>", "bash, zsh or fish", oneOf(SHELLS, "shells"))
    // The scripts ask with these.
    .addOption(new Option("--line <text>").hideHelp())
    .addOption(new Option("--tail <text>").hideHelp());
  command.action(async (shell: (typeof SHELLS)[number], { line, tail }: { line?: string; tail?: string }) => {
    const { complete, SCRIPTS } = await import("../late.ts");
    if (line === undefined) {
      const script = SCRIPTS[shell];
      return printResult(command, { shell, script }, script.split("\n"));
    }
    const answer = await complete(program, line, tail);
    // A connection that is still being made must not hold up the prompt.
    process.stdout.write(`${answer.join("\n")}\n`, () => process.exit(0));
  });
}
