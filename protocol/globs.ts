// Turns globs into regular expressions that never backtrack into a wildcard. The usual translation, as in picomatch,
// takes hours to find that *a*a*a*a*a*a*b does not match a long name of a's, and any key can send a glob.

import { abridged, WarmstartError } from "./errors.ts";
import { MAX_GLOB_ALTERNATIVES } from "./limits.ts";
import { withCommas } from "./quantities.ts";

export type Matcher = (text: string) => boolean;

export interface Selection {
  include?: readonly string[];
  exclude?: readonly string[];
}

/** Matches whole names, such as models and tags. */
export function nameMatcher(globs: readonly string[]): Matcher {
  return globMatcher(globs, (glob) => (glob === "*" ? "**" : glob));
}

/** Reads a list that a person has typed. Commas and spaces separate globs, except inside braces. */
export function splitGlobs(text: string): string[] {
  return text.match(/(?:\{[^}]*\}|[^,\s])+/g) ?? [];
}

/** Matches paths as .gitignore does: a glob with no slash matches at any depth, and a folder brings all below it. */
export function pathMatcher(globs: readonly string[]): Matcher {
  return globMatcher(globs, (glob) => {
    const bare = glob.replace(/(?<!\/)\/+$/, "");
    const rooted = bare.replace(/^\.?\//, "");
    if (rooted === "" || rooted === ".") return "**";
    return bare.includes("/") ? `${rooted}/**` : `**/${rooted}/**`;
  });
}

/** Accepts the paths that `include` names (all, if it names none) and `exclude` does not. */
export function selector({ include = [], exclude = [] }: Selection): Matcher {
  const [included, excluded] = [pathMatcher(include), pathMatcher(exclude)];
  return (path) => (include.length === 0 || included(path)) && !excluded(path);
}

export function isNarrowed({ include = [], exclude = [] }: Selection): boolean {
  return include.length + exclude.length > 0;
}

/** A selection as it was typed, for messages. */
export function describeSelection({ include = [], exclude = [] }: Selection): string {
  return [...include.map((glob) => `--include '${glob}'`), ...exclude.map((glob) => `--exclude '${glob}'`)].join(" ");
}

const ANY_FOLDERS = "**";
/** An escape, a class, or braces that hold no others and offer a choice. */
const BRACES = /\\.|\[[^\]/]+\]|\{(?:(\d{1,9})\.\.(\d{1,9})|([^{},]*,[^{}]*))\}/gs;
const TOKEN = /\\.|\*+|\[[!^]?(?:\[:\w+:\]|[^\]])+\]|./gsu;
const PLAIN_TOKEN = /\\.|\*+|./gsu;
const NAMED_CLASSES: Record<string, string> = {
  "[:digit:]": "0-9",
  "[:lower:]": "a-z",
  "[:upper:]": "A-Z",
  "[:alpha:]": "A-Za-z",
  "[:alnum:]": "0-9A-Za-z",
  "[:xdigit:]": "0-9A-Fa-f",
};

function choicesIn([, from = "", to = "", list]: RegExpMatchArray): string[] {
  if (list !== undefined) return list.split(",");
  const [least, most] = [Math.min(Number(from), Number(to)), Math.max(Number(from), Number(to))];
  const length = Math.min(most - least + 1, MAX_GLOB_ALTERNATIVES + 1);
  return Array.from({ length }, (_, step) =>
    String(least + step).padStart(from.startsWith("0") ? from.length : 0, "0"),
  );
}

/** Spells out `{a,b}` and `{1..9}`. Throws if that makes too many. */
export function withoutBraces(globs: readonly string[]): string[] {
  const [open, plain] = [[...globs], [] as string[]];
  for (let glob = open.pop(); glob !== undefined; glob = open.pop()) {
    const braces = [...glob.matchAll(BRACES)].find(([text]) => text.startsWith("{"));
    const [before, after] = [glob.slice(0, braces?.index), braces && glob.slice(braces.index + braces[0].length)];
    if (braces) for (const choice of choicesIn(braces)) open.push(before + choice + after);
    else plain.push(glob);
    if (open.length + plain.length > MAX_GLOB_ALTERNATIVES) {
      const message = `The globs spell out more than ${withCommas(MAX_GLOB_ALTERNATIVES)} alternatives`;
      throw new WarmstartError("invalid", `${message}: ${abridged(globs.join(" "))}`, "Use * in place of some braces.");
    }
  }
  return plain;
}

function literal(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

function classOf(token: string): string {
  const isNegated = /^\[[!^][^\]]/.test(token);
  const listed = token.slice(isNegated ? 2 : 1, -1).replace(/\[:\w+:\]/g, (name) => NAMED_CLASSES[name] ?? name);
  // A range that runs backwards holds nothing.
  const ranges = listed.replace(/(.)(?:-(.))?/gsu, (_, from: string, to: string = from) =>
    (from.codePointAt(0) ?? 0) <= (to.codePointAt(0) ?? 0) ? `${literal(from)}-${literal(to)}` : "",
  );
  return `(?!/)[${isNegated ? "^" : ""}${ranges}]`;
}

function characterOf(token: string): string {
  if (token === "?") return "[^/]";
  return token.startsWith("[") && token.length > 1 ? classOf(token) : literal(token.replace(/^\\(?=.)/s, ""));
}

/** The source of an expression for a path with a slash after it. */
function translate(glob: string, token: RegExp): string {
  let groups = 0;
  // A run between two wildcards is best matched at the first place that it fits. A lookahead holds it there.
  const join = (
    parts: string[],
    isWildcard: (part: string) => boolean,
    skip: string,
    each: (part: string) => string,
  ): string => {
    const runs = [""];
    for (const part of parts) runs.push(isWildcard(part) ? "" : runs.pop() + each(part));
    const pinned = runs.slice(1, -1).map((run) => `(?=(?<g${++groups}>${skip}*?${run}))\\k<g${groups}>`);
    return runs.length === 1 ? runs.join("") : `${runs[0]}${pinned.join("")}${skip}*${runs.at(-1)}`;
  };
  const segmentOf = (segment: string): string =>
    `${join(segment.match(token) ?? [], (part) => part.startsWith("*"), "[^/]", characterOf)}/`;
  return join(glob.split("/"), (segment) => segment === ANY_FOLDERS, "(?:[^/]*/)", segmentOf);
}

/** Brackets and braces are also read as themselves, since files have such names. */
function globMatcher(globs: readonly string[], around: (glob: string) => string): Matcher {
  const readings = [
    ...withoutBraces(globs).map((glob) => translate(around(glob), TOKEN)),
    ...globs.filter((glob) => /[[{]/.test(glob)).map((glob) => translate(around(glob), PLAIN_TOKEN)),
  ];
  const patterns = [...new Set(readings)].map((source) => new RegExp(`^${source}$`, "u"));
  return (text) => {
    const closed = `${text}/`;
    return patterns.some((pattern) => pattern.test(closed));
  };
}
