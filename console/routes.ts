// Addresses are in the fragment, so the service has one page to serve, and a reload or a link lands in the same place.

import { useEffect, useState } from "preact/hooks";
import { at, withQuery } from "./api.ts";

export interface Route {
  section: string;
  name?: string;
  query: URLSearchParams;
}

export const linkTo = {
  overview: "#/",
  endpoint: (name: string): string => at`#/endpoints/${name}`,
  volumes: "#/volumes",
  volume: (name: string, folder?: string): string => withQuery(at`#/volumes/${name}`, { folder: folder || undefined }),
  models: "#/models",
  model: (name: string, version?: string, against?: string): string =>
    withQuery(at`#/models/${name}`, { version, against }),
  usage: "#/usage",
};

function parseRoute(hash: string): Route {
  const [, section = "", name, query] = /^#?\/?([^/?]*)(?:\/([^?]+)?)?(?:\?(.*))?$/s.exec(hash) ?? [];
  return { section, name: name && decoded(name), query: new URLSearchParams(query) };
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return parseRoute(hash);
}

/** How far back a page looks. The address keeps it. */
export function useSpan<T extends string>(spans: readonly T[], usual: T): T {
  const { query } = useRoute();
  return spans.find((span) => span === query.get("span")) ?? usual;
}

export function chooseSpan(span: string): void {
  const { query } = parseRoute(location.hash);
  query.set("span", span);
  location.replace(`${location.hash.split("?")[0] || linkTo.overview}?${query}`);
}
