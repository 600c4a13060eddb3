import { ERRORS, type Problem, WarmstartError } from "../protocol/errors.ts";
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

/** True if asking again may help. */
export function isTransient({ code }: WarmstartError): boolean {
  return code === "rate_limited" || (code !== "volume_full" && (ERRORS[code]?.status ?? 500) >= 500);
}

interface Options {
  /** What the service itself waits for to answer, and so what is named if no answer comes. */
  waitsFor?: string;
  signal?: AbortSignal;
  onSent?(bytes: number): void;
}

/** The JSON API, as one key sees it. */
export class Api {
  /** `onRefused` hears when the key no longer works. */
  constructor(
    private readonly key: string,
    private readonly onRefused?: (problem: WarmstartError) => void,
  ) {}

  get<T>(path: string, query?: Query, options?: Options): Promise<T> {
    return this.send("GET", withQuery(path, query), undefined, options);
  }

  post<T>(path: string, body: object, options?: Options): Promise<T> {
    return this.send("POST", path, JSON.stringify(body), options);
  }

  /** Every page of a list. */
  async all<T>(path: string, query?: Query): Promise<T[]> {
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const page: Page<T> = await this.get(path, { ...query, cursor });
      items.push(...page.items);
      cursor = page.cursor;
    } while (cursor);
    return items;
  }

  /** It is not made with `fetch`, which cannot say how much of a body has gone. */
  async send<T>(method: string, path: string, body?: string | Blob, options: Options = {}): Promise<T> {
    const { signal, onSent, waitsFor = "The service" } = options;
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = (): void => request.abort();
    request.open(method, `/v1${path}`);
    request.responseType = "json";
    request.setRequestHeader("authorization", `Bearer ${this.key}`);
    request.setRequestHeader("content-type", body instanceof Blob ? "application/octet-stream" : "application/json");
    if (!(body instanceof Blob)) request.timeout = method === "GET" ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS;
    if (onSent) request.upload.onprogress = ({ loaded }) => onSent(loaded);
    signal?.addEventListener("abort", abort);
    const isLate = await new Promise<boolean>((resolve) => {
      request.ontimeout = () => resolve(true);
      request.onloadend = () => resolve(false);
      request.send(body);
    });
    signal?.removeEventListener("abort", abort);

    const { status, response, timeout } = request;
    if (status === 200 && response) return response as T;
    const { code, detail, hint, field } = (response ?? {}) as Partial<Problem>;
    const silence = isLate
      ? `${waitsFor} gave no answer in ${timeout / 1000} s.`
      : `The service cannot be reached${status > 200 ? `: its address answers ${status}` : ""}.`;
    const doubt =
      method === "GET" ? undefined : "The change may have been made all the same. Look before you try again.";
    const problem =
      code && detail
        ? new WarmstartError(code, detail, hint).about(field)
        : new WarmstartError("unavailable", silence, doubt);
    if (problem.code === "unauthorized") this.onRefused?.(problem);
    throw problem;
  }
}
