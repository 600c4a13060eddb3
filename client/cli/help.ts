// What every command's help has in common. The completion and the reference are made from the same parts.
import type { Command } from "commander";
import { indented } from "./text.ts";

/** Each is shown in the help and the reference of the command that it runs. A test sees that all of them parse. */
export const EXAMPLES = [
  "warmstart publish ./checkpoint llama",
  "warmstart publish ./checkpoint llama:staging --exclude '*.pt' --label run=42",
  "warmstart publish ./fixed-tokenizer llama:prod --from llama:prod",
  "warmstart publish hf://Qwen/Qwen2.5-0.5B qwen --wait",
  "warmstart deploy chat --model llama --regions eu-1,us-1 --wait",
  "warmstart deploy chat --model llama=base --model support-lora:v2=lora",
  "warmstart deploy images --model library --lazy --pin 'base/**' --volume-size 500GB",
  "warmstart deploy prod --from staging --canary 10 --wait",
  "warmstart promote prod --release rel-5f0c2a91be47",
  "warmstart pull /models --endpoint chat --region eu-1",
  "warmstart pull ./llama --model llama:staging --include '*.json'",
  "warmstart pull /models --endpoint chat --follow --exec ./reload.sh",
  "warmstart endpoint workers chat --worker gpu-17",
  "warmstart init-container warmstart://endpoints/chat /mnt/models",
  "warmstart init-container warmstart://models/acme/llama:prod /mnt/models",
  "warmstart resolve chat --format s3",
  "warmstart warm images --include 'loras/**' --wait",
  "warmstart bench chat --region eu-1",
  "warmstart bench chat --size 10GB --duration 30s --workers 500 --json",
  "warmstart model tag llama:staging main --wait",
  "warmstart model diff llama llama:staging",
  "warmstart model rename llama acme/llama",
  "warmstart model retain llama --keep 3 --dry-run",
  "warmstart model retain llama --keep 10 --tags 'nightly-*'",
  "warmstart events --follow --events 'release.*' --json",
  "warmstart webhook add https://ci.example.com/hooks/warmstart --events 'release.*' --events copy.lost",
  "warmstart volume create scratch --region eu-1 --size 100GB",
  "warmstart volume create archive --bucket my-weights --prefix models/ --s3-region eu-west-1",
  "warmstart cp -r ./samples vol://global/samples/",
  "warmstart cp vol://global/samples/1.png .",
  "warmstart url vol://global/samples/1.png --expires 24h",
  "warmstart usage --by endpoint --days 7",
  "warmstart login https://weights.example.com < key.txt",
  "warmstart key create chat-workers --role worker --endpoint chat --write vol://global/outputs/",
  "warmstart key create ci --role write --models 'llama*' --tags staging --expires 90d",
  "warmstart audit llama:main --since 7d",
  "warmstart completion fish > ~/.config/fish/completions/warmstart.fish",
  "warmstart completion bash > ~/.local/share/bash-completion/completions/warmstart",
  "warmstart serve --config warmstart.toml --host 0.0.0.0",
  "warmstart doctor",
  "warmstart doctor --config warmstart.toml --store origin",
];

const FIRST_STEPS = `
\`warmstart demo\` shows it at work. For more: warmstart COMMAND --help`;

const TITLES: Record<string, string> = { "Options:": "Flags:", "Global Options:": "Flags of every command:" };

/** The command and those above it, from the program down. */
export function lineageOf(command: Command): Command[] {
  return command.parent ? [...lineageOf(command.parent), command] : [command];
}

/** As it is typed, such as `warmstart model tag`. */
export function fullNameOf(command: Command): string {
  return lineageOf(command)
    .map((each) => each.name())
    .join(" ");
}

/** The commands at or under this one that do something themselves. */
export function leavesOf(command: Command): Command[] {
  return command.commands.length > 0 ? command.commands.flatMap(leavesOf) : [command];
}

export function examplesOf(command: Command): string[] {
  return command.commands.length > 0 ? [] : EXAMPLES.filter((line) => `${line} `.startsWith(`${fullNameOf(command)} `));
}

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
export function styleHelp(program: Command): void {
  program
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
  const lines = indented(examplesOf(command));
  return lines.length > 0 ? ["", "Examples:", ...lines].join("\n") : "";
}
