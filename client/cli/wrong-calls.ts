// Says what is wrong with a call in the form that every other error has: a sentence, and then a hint.
import type { Command } from "commander";
import { WarmstartError } from "../../protocol/errors.ts";
import { usageOf } from "./help.ts";

/** Commander's messages, which it has no way to set. python/warmstart/cli/flags.py says the same things. */
const REWORDINGS: [RegExp, string][] = [
  [/\n\((Did you mean .*)\)$/, " $1"],
  [/^unknown option '([^=]*?)(?:=.*)?'( Did you mean [^']*)?$/s, 'Unknown flag "$1".$2'],
  [/^unknown command '(.*)'/s, 'Unknown command "$1".'],
  [/^missing required argument '(.*)'/, "The required argument <$1> is missing."],
  [/^required option '(\S+).*' not specified/, "The required flag $1 is missing."],
  [/^option '(\S+).*' argument missing/, "$1 needs a value."],
  [/^option '(\S+) [^']*' argument '(.*)' is invalid\./s, '$1 cannot be "$2".'],
  [/^command-argument value '(.*)' is invalid for argument '([\w-]+)'\./s, '<$2> cannot be "$1".'],
  [/^option '([\w-]+).*' cannot be used with option '([\w-]+).*'/, "$1 cannot be used with $2."],
  [/^too many arguments.* Expected (\d+) .* got (\d+)\./, "Too many arguments: it takes $1, and was given $2."],
];

function reworded(text: string): string {
  const message = REWORDINGS.reduce(
    (soFar, [pattern, wording]) => soFar.replace(pattern, wording),
    text.replace(/^error: /, "").trimEnd(),
  );
  // A reader that quotes the value itself has said it all.
  return message.replace(/^(\S+) cannot be (".*")\. \2 is /s, "$1: $2 is ");
}

/** Commander suggests a near miss. The valid names are for the misses that are not near. */
function hintFor(command: Command, message: string): string {
  if (message.startsWith("Unknown command"))
    return `Commands: ${command.commands.map((child) => child.name()).join(", ")}.`;
  if (!message.startsWith("Unknown flag")) return `Usage: ${usageOf(command)}. --help says more.`;
  const flags = command.options.flatMap(({ long, hidden }) => (long && !hidden ? long : []));
  return `Flags: ${[...new Set([...flags, "--json", "--url", "--key", "--help"])].join(", ")}.`;
}

/** To be called once all commands are added. It also covers what they pass to `command.error`. */
export function explainWrongCalls(command: Command): void {
  command.configureOutput({
    outputError(text) {
      const message = reworded(text);
      throw new WarmstartError("wrong_call", message, hintFor(command, message));
    },
  });
  command.commands.forEach(explainWrongCalls);
}
