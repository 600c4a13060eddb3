import type { Context as HonoContext } from "hono";
import type { Context } from "../core/context.ts";
import { codeOf, messageOf, WarmstartError } from "../protocol/errors.ts";

export interface Env {
  Bindings: { ctx: Context };
}

export type Exchange = HonoContext<Env>;

/** Postgres's classes for a lost connection, lack of resources and shutdown; the driver's and the system's codes. */
const DATABASE_IS_AWAY = /^(08|53|57P|CONNECT|E(CONN|TIMEDOUT|PIPE|HOSTUNREACH|NOTFOUND))/;

/** Where the caller reached the service. A proxy that ends TLS says so in a header. */
export function originOf(c: Exchange): string {
  const { origin } = new URL(c.req.url);
  return c.req.header("x-forwarded-proto") === "https" ? origin.replace(/^http:/, "https:") : origin;
}

/** The one place where an error becomes an HTTP answer. */
export function problemResponse(error: unknown): Response {
  const problem = toDomainError(error).toProblem();
  const headers = new Headers({ "content-type": "application/problem+json" });
  if (problem.status === 401) headers.set("www-authenticate", "Bearer");
  return new Response(JSON.stringify(problem), { status: problem.status, headers });
}

function toDomainError(error: unknown): WarmstartError {
  if (error instanceof WarmstartError) return error;
  if (DATABASE_IS_AWAY.test(codeOf(error) ?? "")) {
    return new WarmstartError("unavailable", "The service cannot reach its database.", "Try again shortly.");
  }
  return new WarmstartError("internal", "The service failed unexpectedly.", "Its log says why.");
}

export function onError(error: unknown, c: Exchange): Response {
  if (!(error instanceof WarmstartError)) {
    c.env.ctx.log("error", "a request failed", { method: c.req.method, path: c.req.path, problem: messageOf(error) });
  }
  return problemResponse(error);
}
