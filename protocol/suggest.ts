import { distance } from "fastest-levenshtein";
import { type Matcher, pathMatcher } from "./globs.ts";

const MOST_LISTED = 12;

/** A hint for an unknown name: the likely one if there is one, and the valid ones. */
export function suggest(typed: string, valid: readonly string[], plural: string): string {
  if (valid.length === 0) return `There are no ${plural} yet.`;
  const distances = new Map(valid.map((name) => [name, distance(typed.toLowerCase(), name.toLowerCase())]));
  const distanceTo = (name: string): number => distances.get(name) ?? 0;
  const nearest = valid.toSorted((a, b) => distanceTo(a) - distanceTo(b)).slice(0, MOST_LISTED);
  const [best = ""] = nearest;
  const guess = distanceTo(best) <= Math.max(2, typed.length / 3) ? `Did you mean "${best}"? ` : "";
  const rest = valid.length > nearest.length ? ", and more" : "";
  return `${guess}Known ${plural}: ${nearest.sort().join(", ")}${rest}.`;
}

/** How many names are read to find one to suggest. */
export const MOST_CANDIDATES = 2000;

/** The search for the nearest files compares a glob with a path this often at most, which takes under a second. */
const MOST_COMPARISONS = 200_000;

interface Unmatched {
  glob: string;
  matches: Matcher;
  nearest?: { path: string; edits: number };
}

/** The edits from a glob's letters to a path or a name in it. What a `*` could stand for only breaks ties. */
function editsTo(glob: string, path: string): number {
  const pieces = glob
    .replace(/^\.?\/|\/$/g, "")
    .toLowerCase()
    .split("*");
  const [letters, ending] = [pieces.join(""), pieces.at(-1) ?? ""];
  const text = path.toLowerCase();
  const edits = (letters.includes("/") ? [text] : text.split("/")).map((name) => {
    const free = pieces.length > 1 ? Math.max(0, name.length - letters.length) : 0;
    // The ending counts again, so that `*.safetensor` is nearer to the weights than to their index.
    const atEnd = distance(ending, name.slice(name.length - Math.min(name.length, ending.length)));
    return distance(letters, name) - free + atEnd + free / (name.length + 1);
  });
  return Math.min(...edits);
}

/** Finds the globs that match none of the paths that it is shown, which may come a page at a time. */
export class UnmatchedGlobs {
  #left: Unmatched[];
  #comparisons = 0;

  constructor(
    globs: readonly string[] = [],
    private readonly flag = "--include",
  ) {
    this.#left = [...new Set(globs)].map((glob) => ({ glob, matches: pathMatcher([glob]) }));
  }

  get isEmpty(): boolean {
    return this.#left.length === 0;
  }

  see(paths: readonly string[]): this {
    this.#left = this.#left.filter(({ matches }) => !paths.some(matches));
    for (const path of paths) {
      if (this.isEmpty || this.#comparisons > MOST_COMPARISONS) break;
      for (const each of this.#left) {
        const edits = editsTo(each.glob, path);
        if (!each.nearest || edits < each.nearest.edits) each.nearest = { path, edits };
      }
      this.#comparisons += this.#left.length;
    }
    return this;
  }

  /** A sentence for each. None is an error by itself, since people use one list of globs for many models. */
  describe(): string[] {
    return this.#left.map(
      ({ glob, nearest }) =>
        `${this.flag} '${glob}' matches no file.${nearest ? ` The nearest is ${JSON.stringify(nearest.path)}.` : ""}`,
    );
  }
}

export function describeUnmatched(
  globs: readonly string[] | undefined,
  paths: readonly string[],
  flag?: string,
): string[] {
  return new UnmatchedGlobs(globs, flag).see(paths).describe();
}
