// Refusals of unknown keys, made once. Routing a request and wording its refusal cost more than twice all the rest.

import { hashOf, unknownAccessKey, unknownKey } from "../server/core/keys/authentication.ts";
import { ACCESS_KEY_ID } from "../server/core/keys/look-ups.ts";
import type { Surface } from "../server/core/memory/memory.ts";
import { bearerIn, problemResponse } from "./http.ts";
import { hubErrorResponse } from "./hub/hub.ts";
import { surfaceAt } from "./request-log.ts";
import { s3ErrorResponse } from "./s3/errors.ts";
import { isSignedUrl } from "./s3/signature.ts";

export interface ReadyReply {
  status: number;
  headers: Record<string, string>;
  body: string;
}

export interface NamedKey {
  /** A bearer key's hash, or an access key id. */
  name: string;
  surface: Surface;
}

/** What each surface that needs a key answers to one that is unknown. */
export async function readyRefusals(): Promise<Map<Surface, ReadyReply>> {
  const ofS3 = s3ErrorResponse(unknownAccessKey());
  ofS3.headers.set("cache-control", "no-transform");
  const responses: [Surface, Response][] = [
    ["api", problemResponse(unknownKey())],
    ["runpod", problemResponse(unknownKey())],
    ["hub", hubErrorResponse(unknownKey())],
    ["s3", ofS3],
  ];
  const replies = new Map<Surface, ReadyReply>();
  for (const [surface, response] of responses) {
    const body = await response.text();
    const headers = { ...Object.fromEntries(response.headers), "content-length": String(Buffer.byteLength(body)) };
    replies.set(surface, { status: response.status, headers, body });
  }
  return replies;
}

/** The key in a request's Authorization header, if it is the one that the routes would go by. */
export function keyNamedIn(target: string, authorization = ""): NamedKey | undefined {
  if (isSignedUrl(target)) return undefined;
  const accessKeyId = /^AWS4-HMAC-SHA256 Credential=(\w+)\//.exec(authorization)?.[1];
  if (accessKeyId) return ACCESS_KEY_ID.test(accessKeyId) ? { name: accessKeyId, surface: "s3" } : undefined;
  const key = bearerIn(authorization);
  if (!key || target.startsWith("/v1/openapi.json")) return undefined;
  return { name: hashOf(key), surface: surfaceAt(target) };
}
