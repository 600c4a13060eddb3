import type { Page, PageQuery } from "../../protocol/wire/common.ts";

/** Makes a page of rows that were fetched with a limit of one more than it holds. */
export function toPage<T>(found: T[], { limit }: PageQuery, cursorOf: (last: T) => string): Page<T> {
  const last = found.length > limit ? found[limit - 1] : undefined;
  return { items: found.slice(0, limit), cursor: last && cursorOf(last) };
}

export function mapPage<T, U>({ items, cursor }: Page<T>, change: (item: T) => U): Page<U> {
  return { items: items.map(change), cursor };
}
