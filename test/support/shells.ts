import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findProgram } from "../../tools/find-program.mjs";
import { BIN } from "./cli.ts";
import { scratch } from "./files.ts";
import { launch } from "./processes.ts";

/** Each loads the completion as the docs say, and presses tab at the end of the line. */
const DRIVERS = {
  bash: (line) => ({ args: ["--norc", "-i"], input: `source <(warmstart completion bash)\n${line}\t\nexit\n` }),
  // Its line editor needs a terminal, which it can make for itself.
  zsh: () => ({
    args: [
      "-f",
      "-c",
      `zmodload zsh/zpty; zpty z ${findProgram("zsh")} -f -i
       zpty -w z 'autoload compinit; compinit -u -D; source <(warmstart completion zsh); unsetopt automenu; echo "rea""dy"'
       zpty -r z seen '*ready*'; zpty -w z "$LINE"$'\\t'; zpty -w z exit; zpty -r z >/dev/null`,
    ],
  }),
  // It can be asked what a tab would offer.
  fish: () => ({
    args: [
      "--no-config",
      "-c",
      `warmstart completion fish | source; set offers (complete --do-complete "$LINE" | string split --fields 1 \\t)
       printf %s\\\\0 $offers > $HOME/called`,
    ],
  }),
};

/** Gives the last word after a tab at the end of `line`. In fish that is what it offers, joined by spaces. */
export async function afterTab(shell, line, { env, cwd }) {
  const home = scratch();
  const program = `#!/bin/sh
if [ "$1" = completion ] && [ $# -gt 1 ]; then exec "${process.execPath}" "${BIN}" "$@"; fi
for word; do printf '%s\\0' "$word" > "$HOME/called"; done`;
  writeFileSync(join(home, "warmstart"), program, { mode: 0o755 });
  const { args, input } = DRIVERS[shell](line);
  const variables = { ...env, PATH: `${home}:${env.PATH}`, HOME: home, LINE: line, TERM: "xterm", LC_ALL: "C.UTF-8" };
  // In a session of its own, so that it does not take over the terminal that runs the tests.
  const { stderr } = await launch(findProgram(shell), args, { env: variables, cwd, input, detached: true }).finished;
  return { word: readFileSync(join(home, "called"), "utf8").split("\0").slice(0, -1).join(" "), stderr };
}
