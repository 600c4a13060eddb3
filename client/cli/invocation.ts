import type { Command } from "commander";
import { Warmstart } from "../library/warmstart.ts";
import { ProgressView } from "./progress.ts";
import { printable } from "./text.ts";

export interface GlobalFlags {
  json?: boolean;
  url?: string;
  key?: string;
}

/** What a command works with. Progress and notes go to stderr, and the result alone to stdout. */
export interface Invocation {
  client: Warmstart;
  view: ProgressView;
  /** Prints `value` with --json, and `lines` without. */
  print(value: unknown, lines: string[]): void;
}

export function printResult(command: Command, value: unknown, lines: string[]): void {
  const { json } = command.optsWithGlobals<GlobalFlags>();
  process.stdout.write((json ? [JSON.stringify(value)] : lines.map(printable)).map((line) => `${line}\n`).join(""));
}

export function invocationOf(command: Command): Invocation {
  const { url, key } = command.optsWithGlobals<GlobalFlags>();
  return {
    client: new Warmstart({ url, key }),
    view: new ProgressView(process.stderr),
    print: (value, lines) => printResult(command, value, lines),
  };
}
