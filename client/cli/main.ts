#!/usr/bin/env node
import { CommanderError } from "commander";
import { messageOf, type WarmstartError } from "../../protocol/errors.ts";
import { createProgram } from "./program.ts";
import { printable } from "./text.ts";

const EXIT = { failure: 1, wrongCall: 2 };

/** By name, since late.ts has a copy of the class. */
function isForPeople(error: unknown): error is WarmstartError {
  return error instanceof Error && error.name === "WarmstartError";
}

// A reader such as `head` may leave early.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await createProgram().parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : EXIT.wrongCall;
  } else {
    const lines = isForPeople(error) ? [error.message, error.hint && `hint: ${error.hint}`] : [messageOf(error)];
    process.stderr.write(`error: ${lines.flatMap((line) => (line ? [printable(line)] : [])).join("\n")}\n`);
    process.exitCode = EXIT.failure;
  }
}
