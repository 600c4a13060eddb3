import type { Context as HonoContext } from "hono";
import { messageOf, WarmstartError } from "../protocol/errors.ts";
import { MAX_PUT_BYTES } from "../protocol/limits.ts";
import { formatSize } from "../protocol/quantities.ts";
import type { Caller } from "../server/core/caller.ts";
import type { Context } from "../server/core/context.ts";
import type { Reader } from "../server/core/files/standby-reads.ts";
import { RateLimited } from "../server/core/keys/authentication.ts";
import { isDatabaseAway } from "../server/core/outage.ts";
import { TooManyFollowers } from "../server/core/plans/watch.ts";
import { type ByteStream, exactly } from "../server/stores/store.ts";

export interface Env {
  Bindings: {
    ctx: Context;
    /** The request's path and query before any tidying, where the runtime has them. */
    target?: string;
    /** Its body, where the runtime has a better way to read that than its web stream. */
    body?(): ByteStream;
    maxBodyBytes?: number;
    /** The other end of the connection, where the runtime has one. */
    address?: string;
    /** Drops the connection, where the runtime would print a stack for a stream that fails. */
    hangUp?(): void;
    /** Tells a runtime that rations connections that this one has shown a valid key. */
    onTrusted?(): void;
  };
}

export type Exchange = HonoContext<Env>;

/** A refusal in an outage costs next to nothing, and a failover may be over by then. */
const RETRY_AFTER_SECONDS = "1";

/** Where the caller reached the service. A proxy that ends TLS says so in a header. */
export function originOf(c: Exchange): string {
  const { origin } = new URL(c.req.url);
  return c.req.header("x-forwarded-proto") === "https" ? origin.replace(/^http:/, "https:") : origin;
}

export function bearerKey(c: Exchange): string | undefined {
  return bearerIn(c.req.header("authorization") ?? "");
}

export function bearerIn(authorization: string): string | undefined {
  return /^bearer\s+(.+)$/i.exec(authorization)?.[1];
}

export function targetOf(c: Exchange): string {
  return (c.env.target ?? c.req.url).replace(/^https?:\/\/[^/]*/, "");
}

export async function* bodyOf(c: Exchange): ByteStream {
  yield* c.env.body?.() ?? c.req.raw.body ?? [];
}

export interface Content {
  bytes: ByteStream;
  length: number;
}

/** A body that is on its way to a store, which needs to know its length ahead. */
export function contentOf(c: Exchange): Content {
  const length = Number(c.req.header("content-length"));
  const most = Math.min(MAX_PUT_BYTES, c.env.maxBodyBytes ?? MAX_PUT_BYTES);
  const wrongLength = (): Error =>
    new WarmstartError("invalid", "The body must have as many bytes as its Content-Length.");
  if (!Number.isInteger(length)) throw wrongLength();
  if (length > most)
    throw new WarmstartError("too_large", `One request carries ${formatSize(most, Math.floor)} at most here.`);
  return { length, bytes: exactly(length, bodyOf(c), wrongLength) };
}

/** Decodes part of a URL. Gives nothing if it is not UTF-8 that Postgres can hold. */
export function tryDecode(escaped: string): string | undefined {
  try {
    const text = decodeURIComponent(escaped);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

/** An error as the JSON routes answer it. The S3 API and the Hub's routes each have their own form. */
export function problemResponse(error: unknown): Response {
  const problem = toDomainError(error).toProblem();
  const headers = new Headers({ "content-type": "application/problem+json" });
  if (problem.status === 401) headers.set("www-authenticate", "Bearer");
  return new Response(JSON.stringify(problem), { status: problem.status, headers });
}

export function toDomainError(error: unknown): WarmstartError {
  if (error instanceof WarmstartError) return error;
  if (isDatabaseAway(error)) {
    const hint = "Try again shortly. A change that was under way may or may not have been made.";
    return new WarmstartError("unavailable", "The service cannot reach its database.", hint);
  }
  return new WarmstartError("internal", "The service failed unexpectedly.", "Its log says why.");
}

/** Answers an error in a surface's own form, and keeps it for the request's line in the log. */
export function answerError(error: unknown, c: Exchange, inForm = problemResponse): Response {
  if (error instanceof Error) c.error = error;
  const { log, request } = c.env.ctx;
  const response = inForm(error);
  if (isDatabaseAway(error)) {
    if (request) request.isDegraded = true;
  } else if (!(error instanceof WarmstartError)) log("error", "a request failed", { problem: messageOf(error) });
  if (response.status === 503 && request?.isDegraded) response.headers.set("retry-after", RETRY_AFTER_SECONDS);
  if (error instanceof RateLimited || error instanceof TooManyFollowers)
    response.headers.set("retry-after", error.retryAfter);
  if (error instanceof TooManyFollowers) response.headers.set("connection", "close");
  return response;
}

/** Longer than any address or program's name, and short enough for an index. */
const LONGEST_NAME = 100;

/** Who sends a request, as far as that stays the same during a download. It is no proof, and grants nothing. */
export function readerOf(c: Exchange, { keyId }: Caller): Reader {
  const host = c.req.header("cf-connecting-ip") ?? c.req.header("x-forwarded-for") ?? c.env.address ?? "";
  // Some gateways add the client's port, which differs for each connection.
  const address = host.replace(/,.*/, "").replace(/^([\d.]+|\[.*\]):\d+$/, "$1");
  // After its first word, a User-Agent can name the operation too.
  const program = (c.req.header("user-agent") ?? "").replace(/ .*/, "");
  return { keyId, program: program.slice(0, LONGEST_NAME), host: address.slice(0, LONGEST_NAME) };
}
