import { type Problem, WarmstartError } from "../protocol/errors.ts";
import type { Page } from "../protocol/wire/common.ts";

/** Without a limit, one request that hangs would freeze a page on old figures, and nothing would say so. */
const READ_TIMEOUT_MS = 15_000;
/** Registering a bucket waits for that bucket's answers. */
const CHANGE_TIMEOUT_MS = 90_000;

export type Query = Record<string, string | number | boolean | undefined>;

export interface Api {
  get<T>(path: string, query?: Query): Promise<T>;
  /** Every page of a list. */
  all<T>(path: string, query?: Query): Promise<T[]>;
  post<T>(path: string, body: object): Promise<T>;
}

/** A path whose values are escaped, so that no name can add a segment or a query. */
export function at(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export function withQuery(path: string, query: Query = {}): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Anything that was thrown, as an error to show. */
export function asProblem(error: unknown): WarmstartError {
  return error instanceof WarmstartError ? error : new WarmstartError("internal", String(error));
}

async function send<T>(key: string, path: string, body?: object): Promise<T> {
  const response = await fetch(`/v1${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${key}`, ...(body && { "content-type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? CHANGE_TIMEOUT_MS : READ_TIMEOUT_MS),
  }).catch(() => undefined);
  const reply: unknown = await response?.json().catch(() => undefined);
  if (response?.ok && reply) return reply as T;
  const { code, detail, hint } = (reply ?? {}) as Partial<Problem>;
  if (code && detail) throw new WarmstartError(code, detail, hint);
  throw new WarmstartError(
    "unavailable",
    `The service cannot be reached${response && !response.ok ? `: its address answers ${response.status}` : ""}.`,
    body && "The change may have been made all the same. Look before you try again.",
  );
}

/** `onRefused` hears when the key no longer works. */
export function apiWith(key: string, onRefused?: (problem: WarmstartError) => void): Api {
  const call = <T>(path: string, body?: object): Promise<T> =>
    send<T>(key, path, body).catch((error: unknown) => {
      const problem = asProblem(error);
      if (problem.code === "unauthorized") onRefused?.(problem);
      throw problem;
    });
  return {
    get: (path, query) => call(withQuery(path, query)),
    post: call,
    async all<T>(path: string, query?: Query): Promise<T[]> {
      const items: T[] = [];
      let cursor: string | undefined;
      do {
        const page: Page<T> = await call(withQuery(path, { ...query, cursor }));
        items.push(...page.items);
        cursor = page.cursor;
      } while (cursor);
      return items;
    },
  };
}
