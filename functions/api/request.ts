import type { z } from "zod";
import type { ErrorCode } from "../../protocol/errors.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Exchange } from "../http.ts";

export function bearerKey(c: Exchange): string | undefined {
  return /^bearer\s+(.+)$/i.exec(c.req.header("authorization") ?? "")?.[1];
}

/** What differs between the JSON surfaces. */
export interface Dialect {
  base: string;
  maxBodyBytes: number;
  /** For a request that does not fit its schema. */
  misfit: ErrorCode;
}

export function checked<T>({ misfit }: Dialect, schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const field = issue?.path.length ? `${issue.path.join(".")}: ` : "";
  throw new WarmstartError(misfit, `In the request's ${what}, ${field}${issue?.message}.`, "See /v1/openapi.json.");
}

export async function readText(c: Exchange, mostBytes: number): Promise<string> {
  const checkLength = (bytes: number): void => {
    if (bytes > mostBytes) throw new WarmstartError("too_large", `A request holds ${formatSize(mostBytes)} at most.`);
  };
  const declared = c.req.header("content-length");
  if (declared !== undefined) {
    checkLength(Number(declared));
    return c.req.text();
  }
  const pieces: Uint8Array[] = [];
  let bytes = 0;
  for await (const piece of c.req.raw.body ?? []) {
    bytes += piece.length;
    checkLength(bytes);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}

/** The body as JSON, whatever type it claims to be. No body reads as `{}`. */
export async function readJson(c: Exchange, mostBytes: number): Promise<unknown> {
  const text = await readText(c, mostBytes);
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    throw new WarmstartError("invalid", "The request's body is not JSON.");
  }
}
