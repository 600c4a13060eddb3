// The `completion` command: it prints a shell's script, and answers that script when a word is to be completed.
import { type Command, Option } from "commander";
import type { Entry } from "../../../protocol/wire/files.ts";
import type { Model } from "../../../protocol/wire/models.ts";
import { Api, at, queryOf } from "../../library/api.ts";
import { type ClientOptions, readSettings } from "../../library/settings.ts";
import type { CliCommand } from "../command.ts";
import { oneOf } from "../flags.ts";
import { escaped, readLine, SCRIPTS } from "./shells.ts";
import { type Candidate, type Kind, wantedAfter } from "./wanted.ts";

const SHELLS = ["bash", "zsh", "fish"] as const;
/** Someone is waiting at a prompt. */
const PATIENCE_MS = 1500;

async function places(api: Api, typed: string): Promise<string[]> {
  const [, volume, folder = ""] = /^vol:\/\/([^/]+)\/(?:(.*)\/)?/s.exec(typed) ?? [];
  if (!volume) return (await api.firstPage("/volumes")).map(({ name }) => `vol://${name}/`);
  const entries = await api.firstPage<Entry>(at`/volumes/${volume}/files` + queryOf({ folder }));
  return entries.map(({ kind, path }) => `vol://${volume}/${kind === "folder" ? path.replace(/\/?$/, "/") : path}`);
}

async function fetchNames(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  const { url, key } = readSettings(settings);
  const api = new Api(url, key);
  if (kind === "place") return places(api, typed);
  if (kind === "ref" && typed.includes(":")) {
    const models = await api.firstPage<Model>("/models");
    return models.flatMap(({ name, tags }) => Object.keys(tags).map((tag) => `${name}:${tag}`));
  }
  return (await api.firstPage(kind === "ref" ? "/models" : `/${kind}s`)).map(({ name }) => name);
}

/** The names that the service has of this kind. There are none if it is slow, down or unwilling: a prompt shows no errors. */
function namesOf(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  const late = new Promise<string[]>((resolve) => setTimeout(resolve, PATIENCE_MS, []).unref());
  return Promise.race([fetchNames(settings, kind, typed).catch(() => []), late]);
}

/** Local paths are left to the shell, which knows `~` and variables. */
function pathsFor(kind: Kind | undefined, typed: string): "dirs" | "files" | undefined {
  if (kind === "dir") return "dirs";
  return kind === "file" || (kind === "place" && !typed.startsWith("vol:")) ? "files" : undefined;
}

/**
 * The answer to a script of shells.ts: `dirs`, `files`, or `words` and then a line for each. `line` ends at the cursor.
 *
 * Zsh and fish get each whole word, a tab, and what it is for, and do the quoting. Bash quotes nothing, and replaces only
 * the end of the word, after its last `:`, `=` or quote. It sends that `tail`, and gets the text to put in its place.
 */
async function complete(program: Command, line: string, tail: string | undefined): Promise<string[]> {
  const { words, quote } = readLine(line);
  const start = words.findIndex((word) => !/^\w+=/.test(word)) + 1;
  const { head, typed, candidates, kind, flags } = wantedAfter(program, words.slice(start));
  const paths = pathsFor(kind, typed);
  if (paths) return [paths];

  const names = kind ? await namesOf({ url: flags.url, key: flags.key }, kind, typed) : [];
  const matching = [...candidates, ...names.map((text): Candidate => ({ text }))].filter(
    // A name with a control character could pass for two lines, or be obeyed by the terminal.
    ({ text }) => typeof text === "string" && text.startsWith(typed) && !/\p{Cc}/u.test(text),
  );
  if (tail === undefined) return ["words", ...matching.map(({ text, about = "" }) => `${head}${text}\t${about}`)];
  const kept = readLine(line.slice(0, line.length - tail.length)).words.at(-1) ?? "";
  return ["words", ...matching.map(({ text }) => escaped((head + text).slice(kept.length), quote))];
}

export function addCompletion(program: CliCommand): void {
  program
    .subcommand("completion", "print a shell's completion script")
    .description("print the script with which a shell completes commands, flags, paths and the service's names")
    .argument("<shell>", "bash, zsh or fish", oneOf(SHELLS, "shells"))
    // The scripts ask with these.
    .addOption(new Option("--line <text>").hideHelp())
    .addOption(new Option("--tail <text>").hideHelp())
    .run(async ({ print }, shell: (typeof SHELLS)[number], { line, tail }: { line?: string; tail?: string }) => {
      if (line === undefined) return print({ shell, script: SCRIPTS[shell] }, SCRIPTS[shell].split("\n"));
      const answer = await complete(program, line, tail);
      // A connection that is still being made must not hold up the prompt.
      process.stdout.write(`${answer.join("\n")}\n`, () => process.exit(0));
    });
}
