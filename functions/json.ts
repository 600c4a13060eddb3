// Reads and checks the requests of the surfaces that speak JSON.

import type { z } from "zod";
import { hasMoreValuesThan } from "../protocol/bounds.ts";
import { abridged, type ErrorCode, WarmstartError } from "../protocol/errors.ts";
import { MAX_REQUEST_BYTES, MAX_REQUEST_VALUES } from "../protocol/limits.ts";
import { formatSize, withCommas } from "../protocol/quantities.ts";
import { type ByteStream, textOf } from "../server/stores/store.ts";
import { bodyOf, type Exchange } from "./http.ts";

/** What differs between the JSON surfaces. */
export interface Dialect {
  base: string;
  maxBodyBytes: number;
  /** The error for a request that does not fit its schema. */
  schemaError: ErrorCode;
}

export const V1: Dialect = { base: "/v1", maxBodyBytes: MAX_REQUEST_BYTES, schemaError: "invalid" };

export function checked<T>({ schemaError }: Dialect, schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const field = issue?.path.length ? abridged(issue.path.join(".")) : undefined;
  // A message that is a whole sentence was written for whoever fills in a form.
  if (issue?.message.endsWith(".") && issue.code === "too_small")
    throw new WarmstartError(schemaError, issue.message).about(field);
  const message = abridged(`In the request's ${what}, ${field ? `${field}: ` : ""}${issue?.message}.`);
  throw new WarmstartError(schemaError, message, "See /v1/openapi.json.").about(field);
}

export async function readText(c: Exchange, mostBytes: number): Promise<string> {
  const declared = Number(c.req.header("content-length"));
  if (declared > mostBytes) throw new WarmstartError("too_large", `A request holds ${formatSize(mostBytes)} at most.`);
  return Number.isNaN(declared) ? textOf(bodyOf(c), mostBytes) : c.req.text();
}

/** The body as JSON, whatever type it claims to be. No body reads as `{}`. */
export async function readJson(c: Exchange, mostBytes: number): Promise<unknown> {
  return parseJson(await readText(c, mostBytes));
}

/** A body of JSON that may go on with a NUL and raw bytes, which are read only as they are asked for. */
export async function readJsonAndBytes(
  c: Exchange,
  mostJsonBytes: number,
  mostBytes: number,
): Promise<{ json: unknown; bytes: ByteStream }> {
  const body = bodyOf(c)[Symbol.asyncIterator]();
  let first: Uint8Array = new Uint8Array();
  async function* upToNul(): ByteStream {
    for (let next = await body.next(); !next.done; next = await body.next()) {
      const at = next.value.indexOf(0);
      yield at < 0 ? next.value : next.value.subarray(0, at);
      if (at < 0) continue;
      first = next.value.subarray(at + 1);
      return;
    }
  }
  async function* afterNul(): ByteStream {
    let seen = 0;
    for (let next: IteratorResult<Uint8Array> = { value: first }; !next.done; next = await body.next()) {
      seen += next.value.length;
      if (seen > mostBytes) throw new WarmstartError("too_large", `At most ${formatSize(mostBytes)} follow the JSON.`);
      yield next.value;
    }
  }
  return { json: parseJson(await textOf(upToNul(), mostJsonBytes)), bytes: afterNul() };
}

function parseJson(text: string): unknown {
  if (hasMoreValuesThan(MAX_REQUEST_VALUES, text))
    throw new WarmstartError("too_large", `A request's JSON holds ${withCommas(MAX_REQUEST_VALUES)} values at most.`);
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    throw new WarmstartError("invalid", "The request's body is not JSON.");
  }
}
