// What every command is built from: commander's own class, with the flags that several share and a way to run.

import { Command } from "commander";
import { Warmstart } from "../library/warmstart.ts";
import { asFailure } from "./failure.ts";
import { duration, nonEmpty, oneOf, repeated } from "./flags.ts";
import { ProgressView } from "./progress.ts";
import { type Line, printable } from "./text.ts";

export interface WaitFlags {
  wait?: boolean;
  timeout?: number;
}

/** What a command works with. Progress and notes go to stderr, and the result alone to stdout. */
export class Invocation {
  readonly view = new ProgressView(process.stderr);
  /** The flags that every command has. */
  readonly globals: { json?: boolean; url?: string; key?: string };
  /** What the command has changed so far, which its error tells of if it then fails. */
  done?: object;
  #client?: Warmstart;

  constructor(readonly command: Command) {
    const { json, url, key } = command.optsWithGlobals();
    this.globals = { json, url, key };
  }

  /** Made at its first use, since that fails where no service is known, and some commands need none. */
  get client(): Warmstart {
    this.#client ??= new Warmstart({ url: this.globals.url, key: this.globals.key });
    return this.#client;
  }

  /** Prints `value` with --json, and `lines` without. */
  readonly print = (value: unknown, lines: Line[]): void => {
    const texts = this.globals.json
      ? [JSON.stringify(value)]
      : lines.filter((line) => typeof line === "string").map(printable);
    process.stdout.write(texts.map((text) => `${text}\n`).join(""));
  };
}

export class CliCommand extends Command {
  override createCommand(name?: string): CliCommand {
    return new CliCommand(name);
  }

  /** `summary` stands in the list of commands, and also in the command's own help unless it gets a `description`. */
  subcommand(name: string, summary: string): CliCommand {
    return this.command(name).summary(summary).description(summary);
  }

  /** After the invocation, `action` gets the command's arguments, and then its flags. */
  run<Inputs extends unknown[]>(action: (call: Invocation, ...inputs: Inputs) => Promise<void>): this {
    return this.action((...inputs) => {
      const call = new Invocation(this);
      return action(call, ...(inputs as Inputs)).catch((error: unknown) => {
        throw call.done ? asFailure(error).after(call.done) : error;
      });
    });
  }

  /** A flag whose values make a list. */
  repeatable(flag: string, meaning: string, read: (text: string) => unknown = nonEmpty): this {
    return this.option(flag, `${meaning}; may be repeated`, repeated(read));
  }

  /** A flag that takes one of a few words. The error for any other names them after the placeholder, such as "tiers". */
  choice(flag: string, meaning: string, choices: readonly string[]): this {
    return this.option(flag, meaning, oneOf(choices, `${/<(\w+)>/.exec(flag)?.[1]}s`));
  }

  withSelection(): this {
    this.repeatable("--include <glob>", "only the files that match");
    return this.repeatable("--exclude <glob>", "not the files that match");
  }

  /** `where` says what of each row the service looks at. */
  withSearch(where: string): this {
    return this.option("--search <text>", `only those that have this text in ${where}, in any case`, nonEmpty);
  }

  withAccount(): this {
    return this.option("--account <account>", "an account other than `default`; for the operator", nonEmpty);
  }

  withWait(what: string): this {
    this.option("--wait", `wait until ${what}`);
    return this.option("--timeout <duration>", "with --wait, give up after this long, such as 10m", duration);
  }
}

/** Resolves at the first SIGINT or SIGTERM. A second one ends the process at once. */
export function stopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      process.off("SIGINT", stop).off("SIGTERM", stop);
      resolve();
    };
    process.on("SIGINT", stop).on("SIGTERM", stop);
  });
}

/** Aborts at the first SIGINT or SIGTERM, so that the work can remove what it has half made. */
export function interruption(message = "It was interrupted."): AbortSignal {
  const interrupt = new AbortController();
  void stopSignal().then(() => interrupt.abort(new Error(message)));
  return interrupt.signal;
}
