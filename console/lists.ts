// A list, a page at a time. Its page and its search are in the address, under its `id` if a page has several lists.

import { useRef } from "preact/hooks";
import type { Count, Page } from "../protocol/wire/common.ts";
import { type Api, type Query, withQuery } from "./api.ts";
import { type Resource, useResource } from "./resource.ts";
import { go, useRoute } from "./routes.ts";

/** A search of a long list may bring empty pages. So many are passed over before the reader has to press Next. */
const MOST_EMPTY_PAGES = 10;

export interface List<T> extends Resource<T[]> {
  count?: Count;
  page: number;
  next?(): void;
  previous?(): void;
  search: string;
  onSearch(text: string): void;
}

function useListAddress(
  id: string,
  pageParameter: string,
): Pick<List<never>, "search" | "onSearch"> & {
  place: string[];
  turnTo(place: string[]): void;
} {
  const { query } = useRoute();
  const prefix = id && `${id}.`;
  const [searchName, placeName] = [`${prefix}search`, prefix + pageParameter];
  const search = query.get(searchName) ?? "";
  return {
    search,
    // A search is one step for Back, however many letters it took.
    onSearch: (text) => go({ [searchName]: text, [placeName]: undefined }, search ? "replace" : "assign"),
    place: query.getAll(placeName),
    turnTo: (place) => go({ [placeName]: place }),
  };
}

interface Source {
  path: string;
  query: Query & { limit: number };
  pace?: number;
  waitsFor?: string;
}

/** A list that the service pages and searches. A cursor leads only onwards, so the address keeps those of all earlier pages. */
export function usePages<T>(id: string, { path, query, pace, waitsFor }: Source): List<T> {
  const { place: cursors, turnTo, ...searching } = useListAddress(id, "after");
  const asked = { ...query, search: searching.search || undefined, count: true, cursor: cursors.at(-1) };
  const load = async (api: Api): Promise<Page<T>> => {
    let page: Page<T> = await api.get(path, asked, { waitsFor });
    for (let passed = 0; page.items.length === 0 && page.cursor && passed < MOST_EMPTY_PAGES; passed++)
      page = await api.get(path, { ...asked, cursor: page.cursor }, { waitsFor });
    return page;
  };
  const { data, problem } = useResource(withQuery(path, asked), load, pace);

  // The last page stays on show until the next has come, so that the focus stays where it is.
  const subject = withQuery(path, query);
  const shown = useRef<{ subject: string; page?: Page<T>; number?: number }>({ subject });
  if (data || problem || shown.current.subject !== subject)
    shown.current = { subject, page: data, number: cursors.length + 1 };
  const following = data?.cursor;
  return {
    ...searching,
    data: shown.current.page?.items,
    count: shown.current.page?.count,
    problem,
    page: shown.current.number ?? 1,
    next: following ? () => turnTo([...cursors, following]) : undefined,
    previous: cursors.length > 0 ? () => turnTo(cursors.slice(0, -1)) : undefined,
  };
}

/** A list that is all here. A search looks in `textOf` each row. */
export function useSlices<T>(id: string, all: Resource<T[]>, size: number, textOf: (row: T) => string): List<T> {
  const { place, turnTo, ...searching } = useListAddress(id, "page");
  const found = all.data?.filter((row) => textOf(row).toLowerCase().includes(searching.search.toLowerCase()));
  const last = Math.ceil((found?.length ?? 0) / size);
  const page = Math.max(1, Math.min(Number.parseInt(place[0] ?? "", 10) || 1, last));
  return {
    ...searching,
    data: found?.slice((page - 1) * size, page * size),
    count: found && { total: found.length, more: false },
    problem: all.problem,
    page,
    next: page < last ? () => turnTo([String(page + 1)]) : undefined,
    previous: page > 1 ? () => turnTo(page > 2 ? [String(page - 1)] : []) : undefined,
  };
}
