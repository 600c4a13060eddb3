// Decides, from the tree of commands alone, what may stand at the cursor.
import type { Argument, Command, Option } from "commander";
import { lineageOf } from "../help.ts";

export interface Candidate {
  text: string;
  about?: string;
}

const KINDS = ["dir", "file", "place", "endpoint", "model", "ref", "volume", "region"] as const;
export type Kind = (typeof KINDS)[number];

export interface Wanted {
  /** What the word has before the part that is completed, such as `--regions=eu-1,`. */
  head: string;
  typed: string;
  /** The commands, flags or choices that may stand there. Names of a `kind` come from the service or the shell. */
  candidates: Candidate[];
  kind?: Kind;
  /** The values of the flags so far, by their long names. */
  flags: Record<string, string>;
}

/** The placeholders that do not have their kind's name. */
const OTHER_NAMES: Record<string, Kind> = { folder: "dir", source: "place", from: "place", to: "place" };

/** A value's kind follows from the last word of its placeholder: `<ref[=subdir]>`, `<old-ref>`, `<region,...>`. */
function kindOf(placeholder: string): Kind | undefined {
  const name = /^[\w-]*/.exec(placeholder)?.[0].split("-").at(-1) ?? "";
  return OTHER_NAMES[name] ?? KINDS.find((kind) => kind === name);
}

/** What a reader accepts, if `oneOf` made it. */
function choicesOf(reader: object | undefined): string[] {
  return reader && "choices" in reader && Array.isArray(reader.choices) ? reader.choices : [];
}

function valueFor(input: Option | Argument | undefined, word: string): Omit<Wanted, "flags"> {
  const placeholder = input && "flags" in input ? input.flags.replace(/^[^<]*<?/, "") : (input?.name() ?? "");
  const at = placeholder.includes(",...") ? word.lastIndexOf(",") + 1 : 0;
  return {
    head: word.slice(0, at),
    typed: word.slice(at),
    candidates: choicesOf(input?.parseArg).map((text) => ({ text })),
    kind: kindOf(placeholder),
  };
}

function flagsOf(command: Command): Option[] {
  return lineageOf(command).flatMap((each) =>
    each === command ? each.createHelp().visibleOptions(each) : each.options,
  );
}

/** `words` are those after the program's name, up to and with the one at the cursor. */
export function wantedAfter(program: Command, words: string[]): Wanted {
  const flags: Wanted["flags"] = {};
  const flagWithValue = (flag: string): Option | undefined =>
    flagsOf(command).find(({ long, short, required }) => required && [long, short].includes(flag));
  let [command, position, mayBeFlag] = [program, 0, true];
  let awaitingValue: Option | undefined;

  for (const word of words.slice(0, -1)) {
    const child = position === 0 ? command.commands.find((each) => each.name() === word) : undefined;
    if (awaitingValue) {
      flags[awaitingValue.name()] = word;
      awaitingValue = undefined;
    } else if (mayBeFlag && word === "--") mayBeFlag = false;
    else if (mayBeFlag && /^-./.test(word)) {
      const [, name, value = ""] = /^--(.*?)=(.*)/s.exec(word) ?? [];
      if (name) flags[name] = value;
      else awaitingValue = flagWithValue(word);
    } else if (child) command = child;
    else if (word !== "help" || command.commands.length === 0) position++;
  }

  const word = words.at(-1) ?? "";
  const [, flag, value = ""] = (mayBeFlag && /^(--.*?)=(.*)/s.exec(word)) || [];
  const listed = (candidates: Candidate[]): Wanted => ({ head: "", typed: word, candidates, flags });
  if (awaitingValue) return { ...valueFor(awaitingValue, word), flags };
  if (flag) {
    const wanted = valueFor(flagWithValue(flag), value);
    return { ...wanted, head: `${flag}=${wanted.head}`, flags };
  }
  if (mayBeFlag && word.startsWith("-"))
    return listed(
      flagsOf(command).flatMap(({ long, description }) => (long ? { text: long, about: description } : [])),
    );
  if (command.commands.length > 0 && position === 0)
    return listed(command.commands.map((each) => ({ text: each.name(), about: each.summary() || each.description() })));
  const last = command.registeredArguments.at(-1);
  return { ...valueFor(command.registeredArguments[position] ?? (last?.variadic ? last : undefined), word), flags };
}
