import { globMatcher } from "./glob-patterns.ts";

export type Matcher = (text: string) => boolean;

export interface Selection {
  include?: readonly string[];
  exclude?: readonly string[];
}

/** Matches whole names, such as models and tags. */
export function nameMatcher(globs: readonly string[]): Matcher {
  return globMatcher(globs, (glob) => (glob === "*" ? "**" : glob));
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
