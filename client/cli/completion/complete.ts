import type { Command } from "commander";
import { escaped, readLine } from "./line.ts";
import { namesOf } from "./names.ts";
import { type Candidate, type Kind, wantedAfter } from "./wanted.ts";

/** Local paths are left to the shell, which knows `~` and variables. */
function pathsFor(kind: Kind | undefined, typed: string): "dirs" | "files" | undefined {
  if (kind === "dir") return "dirs";
  return kind === "file" || (kind === "place" && !typed.startsWith("vol:")) ? "files" : undefined;
}

/**
 * The answer to a script of scripts.ts: `dirs`, `files`, or `words` and then a line for each. `line` ends at the cursor.
 *
 * Zsh and fish get each whole word, a tab, and what it is for, and do the quoting. Bash quotes nothing, and replaces only
 * the end of the word, after its last `:`, `=` or quote. It sends that `tail`, and gets the text to put in its place.
 */
export async function complete(program: Command, line: string, tail: string | undefined): Promise<string[]> {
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
