#!/usr/bin/env node
import { CommanderError } from "commander";
import { WarmstartError } from "../../protocol/errors.ts";
import { asFailure, failureJson, wantsJson } from "./failure.ts";
import { createProgram } from "./program.ts";
import { printable } from "./text.ts";

const EXIT = { failure: 1, wrongCall: 2 };

// A reader such as `head` may leave early.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await createProgram().parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) fail(asFailure(error));
  // Commander has printed the help of a group that was given no command.
  else if (error.exitCode !== 0)
    tellScript(new WarmstartError("wrong_call", "The command is missing.", "--help lists them."));
}

function fail(failure: WarmstartError): void {
  const lines = [failure.message, failure.hint && `hint: ${failure.hint}`];
  process.stderr.write(`error: ${lines.flatMap((line) => (line ? [printable(line)] : [])).join("\n")}\n`);
  tellScript(failure);
}

function tellScript(failure: WarmstartError): void {
  if (wantsJson(process.argv)) process.stdout.write(`${JSON.stringify(failureJson(failure))}\n`);
  process.exitCode = failure.code === "wrong_call" ? EXIT.wrongCall : EXIT.failure;
}
