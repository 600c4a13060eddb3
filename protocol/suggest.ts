import { distance } from "fastest-levenshtein";

const MOST_LISTED = 12;

/** A hint for an unknown name: the likely one if there is one, and the valid ones. */
export function suggest(typed: string, valid: readonly string[], plural: string): string {
  if (valid.length === 0) return `There are no ${plural} yet.`;
  const distances = new Map(valid.map((name) => [name, distance(typed.toLowerCase(), name.toLowerCase())]));
  const away = (name: string): number => distances.get(name) ?? 0;
  const nearest = valid.toSorted((a, b) => away(a) - away(b)).slice(0, MOST_LISTED);
  const [best = ""] = nearest;
  const guess = away(best) <= Math.max(2, typed.length / 3) ? `Did you mean "${best}"? ` : "";
  const rest = valid.length > nearest.length ? ", and more" : "";
  return `${guess}Known ${plural}: ${nearest.sort().join(", ")}${rest}.`;
}

/** How many names are read to find one to suggest. */
export const MOST_CANDIDATES = 2000;
