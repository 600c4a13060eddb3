import { type Problem, WarmstartError } from "../protocol/errors.ts";
import type { Page } from "../protocol/wire/common.ts";

/** Without a limit, one request that hangs would freeze a page on old figures, and nothing would say so. */
const READ_TIMEOUT_MS = 15_000;
/** Registering a bucket waits for that bucket's answers. */
const CHANGE_TIMEOUT_MS = 90_000;

export type Query = Record<string, string | number | boolean | undefined>;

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

/** The JSON API, as one key sees it. */
export class Api {
  /** `onRefused` hears when the key no longer works. */
  constructor(
    private readonly key: string,
    private readonly onRefused?: (problem: WarmstartError) => void,
  ) {}

  get<T>(path: string, query?: Query): Promise<T> {
    return this.send(withQuery(path, query));
  }

  post<T>(path: string, body: object): Promise<T> {
    return this.send(path, body);
  }

  /** Every page of a list. */
  async all<T>(path: string): Promise<T[]> {
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const page: Page<T> = await this.get(path, { cursor });
      items.push(...page.items);
      cursor = page.cursor;
    } while (cursor);
    return items;
  }

  private async send<T>(path: string, body?: object): Promise<T> {
    const response = await fetch(`/v1${path}`, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${this.key}`, ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(body ? CHANGE_TIMEOUT_MS : READ_TIMEOUT_MS),
    }).catch(() => undefined);
    const reply: unknown = await response?.json().catch(() => undefined);
    if (response?.ok && reply) return reply as T;
    const { code, detail, hint } = (reply ?? {}) as Partial<Problem>;
    const problem = code && detail ? new WarmstartError(code, detail, hint) : unreachable(response, body !== undefined);
    if (problem.code === "unauthorized") this.onRefused?.(problem);
    throw problem;
  }
}

function unreachable(response: Response | undefined, isChange: boolean): WarmstartError {
  const status = response && !response.ok ? `: its address answers ${response.status}` : "";
  const hint = isChange ? "The change may have been made all the same. Look before you try again." : undefined;
  return new WarmstartError("unavailable", `The service cannot be reached${status}.`, hint);
}
