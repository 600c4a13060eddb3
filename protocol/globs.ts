import picomatch from "picomatch";
import { foldersOf } from "./paths.ts";

export type Matcher = (text: string) => boolean;

export interface Selection {
  include?: readonly string[];
  exclude?: readonly string[];
}

const OPTIONS = { dot: true, nonegate: true, noextglob: true };

/** Matches whole names, such as models and tags. */
export function nameMatcher(globs: readonly string[]): Matcher {
  return picomatch(
    globs.map((glob) => (glob === "*" ? "**" : glob)),
    OPTIONS,
  );
}

/** Matches paths as .gitignore does: a glob with no slash matches at any depth, and a folder brings all below it. */
export function pathMatcher(globs: readonly string[]): Matcher {
  const patterns = globs.flatMap((glob) => {
    const bare = glob.replace(/\/+$/, "");
    const rooted = bare.replace(/^\.?\//, "");
    if (rooted === "" || rooted === ".") return ["**"];
    return bare.includes("/") ? [rooted] : [rooted, `**/${rooted}`];
  });
  const matches = picomatch(patterns, OPTIONS);
  return (path) => matches(path) || foldersOf(path).some((folder) => matches(folder));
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
