// A link's URL carries all that the service needs to answer it, sealed, so a link costs no row.

import { WarmstartError } from "../../../protocol/errors.ts";
import type { VolumeFile } from "../../../protocol/wire/files.ts";
import { openWith, sealWith, secretsOf } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";
import { hashOf, OPERATOR } from "../keys/authentication.ts";

/** What a link was made for: one write of one file, for as long as a key works. */
export interface LinkTerms extends Pick<VolumeFile, "path" | "etag" | "modifiedAt"> {
  volumeId: string;
  keyId: string;
  expiresAt: number;
}

export const LINK_ROUTE = "/_link/";

/** The operator's key has no row to revoke. It is replaced, and its links must not open after that. */
function ownerOf(ctx: Context, name: string, isOperators: boolean): string {
  return `link ${isOperators ? hashOf(ctx.operatorKey) : "-"} ${name}`;
}

/** The path ends in the file's name, for whoever saves it. The token is in the query, which no log has. */
export function linkUrl(ctx: Context, origin: string, terms: LinkTerms): string {
  const { volumeId, path, etag, modifiedAt, keyId, expiresAt } = terms;
  const name = path.slice(path.lastIndexOf("/") + 1);
  const text = JSON.stringify([volumeId, path, etag, modifiedAt, keyId, expiresAt]);
  const sealed = sealWith(ctx.secret, ownerOf(ctx, name, keyId === OPERATOR), text);
  const token = Buffer.from(sealed, "base64").toString("base64url");
  return `${origin}${LINK_ROUTE}${encodeURIComponent(name)}?signature=${token}`;
}

/** Throws unless this service has made the link, and it has not expired. */
export function readLink(ctx: Context, name: string, token: string): LinkTerms {
  const sealed = Buffer.from(token, "base64url");
  const text = secretsOf(ctx)
    .flatMap((secret) =>
      [false, true].map((isOperators) => openWith(secret, ownerOf(ctx, name, isOperators), sealed.toString("base64"))),
    )
    .find((opened) => opened !== undefined);
  const hint = "Ask for a new one: `warmstart url`.";
  if (text === undefined || sealed.toString("base64url") !== token)
    throw new WarmstartError("forbidden", "The link is not whole, or the service no longer knows it.", hint);
  const [volumeId, path, etag, modifiedAt, keyId, expiresAt]: [string, string, string, string, string, number] =
    JSON.parse(text);
  if (ctx.now() > expiresAt) throw new WarmstartError("forbidden", "The link has expired.", hint);
  return { volumeId, path, etag, modifiedAt, keyId, expiresAt };
}
