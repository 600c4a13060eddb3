import { randomUUID } from "node:crypto";
import type { Next } from "hono";
import { abridged, messageOf } from "../protocol/errors.ts";
import { withoutKeys } from "../protocol/keys.ts";
import type { Context } from "../server/core/context.ts";
import { type Log, type LogLevel, withFields } from "../server/core/log.ts";
import type { Surface } from "../server/core/memory/memory.ts";
import { type Exchange, toDomainError } from "./http.ts";
import { s3ErrorOf } from "./s3/errors.ts";
import { isSigned } from "./s3/signature.ts";

export const REQUEST_ID = "x-request-id";

/** The ids of common proxies and tracers, and nothing that could break a header or a line. */
const SAFE_ID = /^[\w.:=-]{1,128}$/;
const SURFACES = new Map<string | undefined, Surface>([
  ["v1", "api"],
  ["v2", "runpod"],
  ["hub", "hub"],
  ["_store", "store"],
  ["_link", "store"],
]);
const RESOLVE = /^\/v1\/(endpoints|models)\/[^/]+\/resolve$/;
const WATCH = /^\/v1\/endpoints\/[^/]+\/watch$/;
/** Machines ask for these every few seconds. */
const POLLED = ["/healthz", "/metrics"];

/** For a request with no AWS signature. */
export function surfaceAt(path: string): Surface {
  return SURFACES.get(path.split("/", 2)[1]) ?? "other";
}

export function requestIdFor(sent: string | null | undefined): string {
  return sent && SAFE_ID.test(sent) && withoutKeys(sent) === sent ? sent : randomUUID();
}

/** A client may put a key where a name belongs, or escape the `?` of a signed URL. */
function pathToLog(path: string, operatorKey: string): string {
  return abridged(withoutKeys(path).replaceAll(operatorKey, "[key]")).replace(/(signature)(=|%(25)?3D).*/i, "$1");
}

function levelOf(path: string, status: number, isKnownOutage: boolean): LogLevel {
  // An outage is logged once, when it is noticed.
  if (status >= 500 && !(status === 503 && isKnownOutage)) return "warn";
  return status === 200 && (POLLED.includes(path) || WATCH.test(path)) ? "debug" : "info";
}

/** Enough to see why a fleet is refused, and too few to fill a disk or to crowd other lines out. */
export const STRANGERS_LINES = { perSecond: 10, burstMs: 30_000 };

/** The log of a request, which shares one allowance with all others that have shown no valid key. */
function rationed({ memory: { strangersLog }, now }: Context, request: { isTrusted?: boolean }, log: Log): Log {
  return (level, message, fields) => {
    if (request.isTrusted || level === "debug") return log(level, message, fields);
    if (strangersLog.allowance.take(now(), STRANGERS_LINES.perSecond, STRANGERS_LINES.burstMs) > 0) {
      strangersLog.leftOut++;
      return;
    }
    log(level, message, { ...fields, linesLeftOut: strangersLog.leftOut || undefined });
    strangersLog.leftOut = 0;
  };
}

/** Gives each request an id and a log of its own, and then counts it and logs its outcome. */
export async function logRequest(c: Exchange, next: Next): Promise<void> {
  const startedAt = performance.now();
  const { ctx } = c.env;
  const { method, path } = c.req;
  const requestId = requestIdFor(c.req.header(REQUEST_ID));
  const surface = isSigned(c) ? "s3" : surfaceAt(path);
  const request: Context["request"] = { onTrusted: c.env.onTrusted };
  const log = rationed(ctx, request, withFields(ctx.log, { requestId }));
  c.env.ctx = { ...ctx, log, request };
  await next();

  const ms = performance.now() - startedAt;
  const { status, headers } = c.res;
  headers.set(REQUEST_ID, requestId);
  if (request.isDegraded) headers.set("warmstart-degraded", "database");
  if (surface === "s3") headers.set("x-amz-request-id", requestId);
  ctx.memory.traffic.answered(surface, status);
  if (surface === "api" && status === 200 && RESOLVE.test(path)) ctx.memory.traffic.resolved(ms / 1000);
  if (request.isDegraded && status < 400 && !POLLED.includes(path)) ctx.memory.outage.answers++;
  log(levelOf(path, status, ctx.memory.outage.current !== undefined), "request", {
    surface,
    method,
    path: pathToLog(path, ctx.operatorKey),
    status,
    ms: Math.round(ms * 10) / 10,
    degraded: request.isDegraded,
    account: request.caller?.account,
    keyId: request.caller?.keyId,
    code: c.error && (surface === "s3" ? s3ErrorOf(c.error).Code : toDomainError(c.error).code),
    // A refusal's words may quote whatever the client sent.
    problem: c.error && status >= 500 ? abridged(messageOf(c.error)) : undefined,
  });
}
