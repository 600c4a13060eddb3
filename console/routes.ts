// Addresses are in the fragment, so the service has one page to serve, and a reload or a link lands in the same place.
// All that chooses what is on show is in the address: a list's page and search, a span, a comparison.

import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { at, withQuery } from "./api.ts";

export interface Route {
  /** The address without its query. */
  path: string;
  section: string;
  name?: string;
  query: URLSearchParams;
}

export const linkTo = {
  overview: "#/",
  endpoint: (name: string): string => at`#/endpoints/${name}`,
  volumes: "#/volumes",
  volume: (name: string, folder?: string, search?: string): string =>
    withQuery(at`#/volumes/${name}`, { folder: folder || undefined, search }),
  models: "#/models",
  model: (name: string, version?: string, fileSearch?: string): string =>
    withQuery(at`#/models/${name}`, { version, "files.search": fileSearch }),
  usage: "#/usage",
  keys: "#/keys",
  audit: (subject?: string): string => withQuery("#/audit", { subject }),
  find: (search: string): string => withQuery("#/find", { search: search || undefined }),
};

function parseRoute(hash: string): Route {
  const [, section = "", name, query] = /^#?\/?([^/?]*)(?:\/([^?]+)?)?(?:\?(.*))?$/s.exec(hash) ?? [];
  const path = hash.split("?")[0] || linkTo.overview;
  return { path, section, name: name && decoded(name), query: new URLSearchParams(query) };
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** For the shell, which hands it down, so that all of a page sees a new address at once. */
export function useAddress(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return parseRoute(hash);
}

export const RouteContext = createContext(parseRoute(""));

export function useRoute(): Route {
  return useContext(RouteContext);
}

/** An empty value takes its parameter away. */
export type Changes = Record<string, string | string[] | undefined>;

/** The same address, with some parameters changed. */
export function changed({ path, query }: Pick<Route, "path" | "query">, changes: Changes): string {
  const next = new URLSearchParams(query);
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat()) if (value) next.append(name, value);
  }
  return next.size > 0 ? `${path}?${next}` : path;
}

/** With `replace`, Back skips the address that is left. */
export function go(changes: Changes, how: "assign" | "replace" = "assign"): void {
  location[how](changed(parseRoute(location.hash), changes));
}

/** A parameter that has one of a few values. */
export function useChoice<T extends string>(name: string, choices: readonly T[], usual: T): T {
  const { query } = useRoute();
  return choices.find((choice) => choice === query.get(name)) ?? usual;
}
