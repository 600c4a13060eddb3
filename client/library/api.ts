import { setTimeout } from "node:timers/promises";
import { codeOf, ERRORS, messageOf, type Problem, tryOrUndefined, WarmstartError } from "../../protocol/errors.ts";
import { Connections } from "../../protocol/net/connections.ts";
import { type Outgoing, type Reply, Requester, retryAfterMs } from "../../protocol/net/requester.ts";
import { backoffMs, within } from "../../protocol/waiting.ts";
import type { Page } from "../../protocol/wire/common.ts";

const SILENCE_MS = 120_000;
/** Small enough that a slow uplink shows a sign of life in that time. */
const PIECE_BYTES = 256 * 1024;
const FIRST_PAGE_SILENCE_MS = 10_000;
/** A service that has never answered is probably not there. One that has is probably restarting. */
const TRIES = { unheard: 5, heard: 10 };
/** A 429 with Retry-After is no failure, and uses up no try. A call obeys those for this long in all. */
const RATE_LIMIT_PATIENCE_MS = 600_000;

export interface CallOptions {
  body?: unknown;
  /** Raw bytes to follow the body's JSON, on a route that takes them. */
  bytes?: Buffer;
  signal?: AbortSignal;
  /** Set where a repeat would not be harmless. Then only a request that surely did nothing is sent again. */
  once?: boolean;
}

export interface SearchOptions {
  /** Only those that have this text, in any case. No character in it is special. */
  search?: string;
}

/** Builds a path with each value escaped as one segment. */
export function at(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** `?a=1&b=2`, of the values that are given. */
export function queryOf(values: Record<string, string | number | boolean | undefined>): string {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    value === undefined ? [] : at`${name}=${String(value)}`,
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/** Calls the service's JSON API, and tries again when that may help. */
export class Api {
  readonly requester = new Requester();
  /** A request that is given up closes its connection, which must not be the one that is kept for a report. */
  readonly #impatient = new Requester();
  /** For small reads from the stores. */
  readonly connections = new Connections();
  #hasAnswered = false;

  constructor(
    readonly url: string,
    readonly key: string | undefined,
  ) {}

  #requestFor(method: string, path: string, body: unknown, raw?: Buffer): Outgoing & { body: [Buffer, ...Buffer[]] } {
    const json = Buffer.from(body === undefined ? "" : JSON.stringify(body) + (raw ? "\0" : ""));
    const pieces: Buffer[] = [];
    for (let at = 0; raw && at < raw.length; at += PIECE_BYTES) pieces.push(raw.subarray(at, at + PIECE_BYTES));
    const headers = {
      "content-type": raw ? "application/octet-stream" : "application/json",
      "content-length": json.length + (raw?.length ?? 0),
      ...(this.key && { authorization: `Bearer ${this.key}` }),
    };
    return { method, url: new URL(`${this.url}/v1${path}`), headers, body: [json, ...pieces], silenceMs: SILENCE_MS };
  }

  /** Posts on a connection that is open, if there is one, and waits for nothing. It never fails. */
  tell(path: string, body: unknown): Promise<void> {
    const request = this.#requestFor("POST", path, body);
    return this.requester.sendAndLeave(request, request.body[0]);
  }

  async call<T>(method: string, path: string, { body, bytes, signal, once = false }: CallOptions = {}): Promise<T> {
    const request = { ...this.#requestFor(method, path, body, bytes), signal };
    for (let tries = 1; ; tries++) {
      const reply = await this.#sendWithinRateLimit(request);
      const isAnswer = !(reply instanceof Error);
      this.#hasAnswered ||= isAnswer && reply.status < 500;
      const didNothing = isAnswer ? reply.status === 429 : codeOf(reply) === "ECONNREFUSED";
      const mayHelp = didNothing || (!once && (!isAnswer || isServiceFault(reply)));
      if (!mayHelp || tries >= (this.#hasAnswered ? TRIES.heard : TRIES.unheard)) return this.#read<T>(reply);
      const asked = isAnswer ? retryAfterMs(reply.headers["retry-after"]) : 0;
      await pause(Math.max(asked, backoffMs(tries)), signal);
    }
  }

  /** Sends a request again for as long as the rate limit says to come back later. */
  async #sendWithinRateLimit(request: Outgoing): Promise<Reply | Error> {
    const deadline = performance.now() + RATE_LIMIT_PATIENCE_MS;
    for (;;) {
      const reply = await this.requester.send(request).catch((error: Error) => error);
      request.signal?.throwIfAborted();
      const askedMs = reply instanceof Error || reply.status !== 429 ? 0 : retryAfterMs(reply.headers["retry-after"]);
      if (askedMs <= 0 || performance.now() > deadline) return reply;
      // Up to as long again, so that a crowd does not return in step.
      await pause(askedMs * (1 + Math.random()), request.signal);
    }
  }

  /** The start of a list, in one try, for a caller that would rather go without than wait. */
  async firstPage<T = { name: string }>(path: string): Promise<T[]> {
    const request = { ...this.#requestFor("GET", path, undefined), silenceMs: FIRST_PAGE_SILENCE_MS };
    return this.#read<Page<T>>(await this.requester.send(request)).items;
  }

  /** Posts in one try, for a caller that has another way to go on. */
  async ask<T>(path: string, body: unknown, silenceMs: number, signal: AbortSignal): Promise<T> {
    const reply = this.#impatient.send({ ...this.#requestFor("POST", path, body), silenceMs, signal });
    // A request that is given up fails only once its connection has opened, or failed to.
    return this.#read<T>(await within(silenceMs, reply).catch((error: Error) => error));
  }

  /** All pages of a list. */
  async list<T>(path: string): Promise<T[]> {
    const items: T[] = [];
    for await (const item of this.each<T>(path)) items.push(item);
    return items;
  }

  async *each<T>(path: string): AsyncGenerator<T> {
    const cursors = new Set<string>();
    for (let query = ""; ; ) {
      const page = await this.call<Page<T>>("GET", path + query);
      yield* page.items;
      if (page.cursor === undefined) return;
      // A user's bucket makes its own cursors.
      if (cursors.has(page.cursor)) throw new WarmstartError("bucket_failed", "The listing repeats a page.");
      cursors.add(page.cursor);
      query = (path.includes("?") ? "&" : "?") + at`cursor=${page.cursor}`;
    }
  }

  #read<T>(reply: Reply | Error): T {
    const hint = "Check WARMSTART_URL, and that `warmstart serve` is running there.";
    if (reply instanceof Error) {
      throw new WarmstartError("unavailable", `Cannot reach the service at ${this.url}: ${messageOf(reply)}`, hint);
    }
    const value = tryOrUndefined((): unknown => JSON.parse(reply.text));
    if (value instanceof Object && reply.status >= 200 && reply.status < 300) return value as T;
    const problem: Partial<Problem> = value instanceof Object ? value : {};
    if (problem.code && problem.detail) {
      // By the request's id, the operator finds the cause in the log.
      const id = isServiceFault(reply) && reply.headers["x-request-id"];
      const advice = [problem.hint, id && `The request's id is ${id}.`].filter(Boolean).join(" ") || undefined;
      throw new WarmstartError(problem.code in ERRORS ? problem.code : "internal", problem.detail, advice)
        .about(problem.field)
        .after(problem.done);
    }
    if ([401, 403].includes(reply.status))
      throw new WarmstartError("unauthorized", `${this.url} answered ${reply.status}.`, hint);
    const moved = reply.headers.location ? ` It redirects to ${messageOf(reply.headers.location)}.` : "";
    const message = `${this.url} answered ${reply.status}, and not as Warmstart does.${moved}`;
    throw new WarmstartError("unavailable", message, hint);
  }
}

/** A Retry-After may be longer than the caller's patience. */
async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  await setTimeout(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

function isServiceFault({ status }: Reply): boolean {
  return status >= 500 && status !== ERRORS.volume_full.status;
}
