#!/usr/bin/env node
import { CommanderError } from "commander";
import { messageOf, WarmstartError } from "../../protocol/errors.ts";
import { createProgram } from "./program.ts";
import { printable } from "./text.ts";

const EXIT = { failure: 1, wrongCall: 2 };

// A reader such as `head` may leave early.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await createProgram().parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : EXIT.wrongCall;
  } else {
    const lines =
      error instanceof WarmstartError ? [error.message, error.hint && `hint: ${error.hint}`] : [messageOf(error)];
    process.stderr.write(`error: ${lines.flatMap((line) => (line ? [printable(line)] : [])).join("\n")}\n`);
    process.exitCode = EXIT.failure;
  }
}
