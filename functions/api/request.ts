import type { z } from "zod";
import { WarmstartError } from "../../protocol/errors.ts";
import { MAX_REQUEST_BYTES } from "../../protocol/limits.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Exchange } from "../http.ts";

export function bearerKey(c: Exchange): string | undefined {
  return /^bearer\s+(.+)$/i.exec(c.req.header("authorization") ?? "")?.[1];
}

export function checked<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const field = issue?.path.length ? `${issue.path.join(".")}: ` : "";
  throw new WarmstartError("invalid", `In the request's ${what}, ${field}${issue?.message}.`, "See /v1/openapi.json.");
}

function checkLength(bytes: number): void {
  if (bytes > MAX_REQUEST_BYTES)
    throw new WarmstartError("too_large", `A request holds ${formatSize(MAX_REQUEST_BYTES)} at most.`);
}

async function readText(c: Exchange): Promise<string> {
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
export async function readJson(c: Exchange): Promise<unknown> {
  const text = await readText(c);
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    throw new WarmstartError("invalid", "The request's body is not JSON.");
  }
}
