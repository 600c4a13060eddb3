import { expect, test } from "vitest";
import { fullNameOf, leavesOf } from "../../client/cli/help.ts";
import { createProgram } from "../../client/cli/program.ts";
import { printable } from "../../client/cli/text.ts";

test.each([
  ["publsh", 'Unknown command "publsh". Did you mean publish?', "Commands: publish, deploy"],
  ["model zzz", 'Unknown command "zzz".', "Commands: list, show"],
  ["deploy e --region x", 'Unknown flag "--region". Did you mean --regions?', "Flags: --model, "],
  ["whoami --token=ws_secret", 'Unknown flag "--token".', "Flags: --json, --url, --key, --help."],
  ["pull", "The required argument <dir> is missing.", "Usage: warmstart pull <dir> [flags]. --help says more."],
  ["key create k", "The required flag --role is missing.", "Usage: warmstart key create <name>"],
  ["pull x --region", "--region needs a value.", "Usage:"],
  ["pull a b", "Too many arguments: it takes 1, and was given 2.", "Usage:"],
  ["pull x --verify md5", '--verify cannot be "md5". Known checks: crc32, sha256.', "Usage:"],
  ["bench --size big", '--size: "big" is not a size. Write it like 500MB, 100GB or 1.5TiB.', "Usage:"],
  ["bench --size 1kB", '--size cannot be "1kB". Give 1MiB or more, which is one block.', "Usage:"],
  ["completion \x1b[2J$1", '<shell> cannot be "\\x1b[2J$1". Known shells: bash, fish, zsh.', "Usage:"],
  ["model retain m --off --keep 1", "--off cannot be used with --keep.", "Usage:"],
  ["model retain m", "Give --keep, or --off.", "Usage: warmstart model retain <model>"],
])("`%s` gets a sentence and a hint", async (call, message, hint) => {
  const error = await createProgram()
    .parseAsync(call.split(" "), { from: "user" })
    .catch((thrown) => thrown);
  expect([error.code, printable(error.message), error.hint.slice(0, hint.length)]).toEqual([
    "wrong_call",
    message,
    hint,
  ]);
});

test("every command, argument and flag says what it is, and the list of commands fits 80 columns unwrapped", () => {
  const program = createProgram();
  for (const command of leavesOf(program)) {
    const parts = [...command.registeredArguments, ...command.options.filter(({ hidden }) => !hidden)];
    expect([command.description(), ...parts.map(({ description }) => description)], fullNameOf(command)).not.toContain(
      "",
    );
  }
  const list = program.helpInformation().split("Models and workers:")[1];
  expect(list.split("\n").filter((line) => line.startsWith("    "))).toEqual([]);
});
