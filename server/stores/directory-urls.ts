import { createHmac, timingSafeEqual } from "node:crypto";
import { Refusal } from "../../protocol/errors.ts";
import type { Signing } from "./store.ts";

/** What one signed URL of a directory store allows: reading an object, or writing one part of an upload. */
export interface Grant {
  store: string;
  key: string;
  upload?: { id: string; part: number };
  /** Only in a link that release 0.1 made, which is honoured until it expires. */
  contentType?: string;
}

/** An empty file has no object, so release 0.1's links to one name this. No store can have that name. */
export const EMPTY_OBJECT = { store: "-", key: "empty" };

function signatureOf(secret: string, { store, key, upload, contentType }: Grant, expires: number): string {
  const message = JSON.stringify(["directory-url", store, key, upload?.id, upload?.part, contentType, expires]);
  return createHmac("sha256", secret).update(message).digest("base64url");
}

export function signGrant(secret: string, grant: Grant, { origin, signedAt, lifetimeMs }: Signing): string {
  const expires = Math.ceil((signedAt + lifetimeMs) / 1000);
  const upload = grant.upload ? `upload=${grant.upload.id}&part=${grant.upload.part}&` : "";
  const signature = signatureOf(secret, grant, expires);
  return `${origin}/_store/${grant.store}/${grant.key}?${upload}expires=${expires}&signature=${signature}`;
}

/** The grant in a URL that `signGrant` made with one of the secrets, and that has not expired. */
export function readGrant(secrets: string[], url: URL, now: number): Grant {
  const [, store = "", key = ""] = /^\/_store\/([^/]+)\/(.+)$/.exec(url.pathname) ?? [];
  const query = url.searchParams;
  const id = query.get("upload");
  const contentType = query.get("type") ?? undefined;
  const grant = { store, key, contentType, upload: id === null ? undefined : { id, part: Number(query.get("part")) } };
  const expires = Number(query.get("expires"));
  const given = Buffer.from(query.get("signature") ?? "");
  const isExpected = (expected: Buffer): boolean =>
    given.length === expected.length && timingSafeEqual(given, expected);
  if (!secrets.some((secret) => isExpected(Buffer.from(signatureOf(secret, grant, expires))))) {
    throw new Refusal("forbidden", "The URL's signature is wrong.");
  }
  if (now > expires * 1000) throw new Refusal("forbidden", "The URL has expired.", "Resolve again for a new one.");
  return grant;
}
