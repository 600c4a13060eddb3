import type { Command } from "commander";
import { fullNameOf } from "./tree.ts";

/** Each is shown in the help and the reference of the command that it runs. A test sees that all of them parse. */
export const EXAMPLES = [
  "warmstart publish ./checkpoint llama",
  "warmstart publish ./checkpoint llama:staging --exclude '*.pt' --label run=42",
  "warmstart publish ./fixed-tokenizer llama:prod --from llama:prod",
  "warmstart publish hf://Qwen/Qwen2.5-0.5B qwen --wait",
  "warmstart deploy chat --model llama --regions eu-1,us-1 --wait",
  "warmstart deploy chat --model llama=base --model support-lora:v2=lora",
  "warmstart deploy images --model library --lazy --pin 'base/**' --volume-size 500GB",
  "warmstart pull /models --endpoint chat --region eu-1",
  "warmstart pull ./llama --model llama:staging --include '*.json'",
  "warmstart resolve chat --format s3",
  "warmstart warm images --include 'loras/**' --wait",
  "warmstart bench chat --region eu-1",
  "warmstart bench chat --size 10GB --duration 30s --workers 500 --json",
  "warmstart model tag llama:staging main --wait",
  "warmstart model diff llama llama:staging",
  "warmstart model retain llama --keep 10 --tags 'nightly-*'",
  "warmstart volume create scratch --region eu-1 --size 100GB",
  "warmstart volume create archive --bucket my-weights --prefix models/ --s3-region eu-west-1",
  "warmstart cp -r ./samples vol://global/samples/",
  "warmstart cp vol://global/samples/1.png .",
  "warmstart url vol://global/samples/1.png --expires 24h",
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

export function examplesOf(command: Command): string[] {
  return command.commands.length > 0 ? [] : EXAMPLES.filter((line) => `${line} `.startsWith(`${fullNameOf(command)} `));
}
