export interface Listing {
  prefix: string;
  /** Paths that hold it, past the prefix, are rolled up into one folder. */
  delimiter?: string;
  after?: string;
  /** From the last page. It takes the place of `after`. */
  cursor?: string;
  limit: number;
}

export function pathOfEntry(entry: { path: string } | string): string {
  return typeof entry === "string" ? entry : entry.path;
}
