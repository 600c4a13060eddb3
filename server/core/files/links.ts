// A link leads to the service, which looks at its key and its file on every request, and streams the bytes.

import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Link, LinkRequest } from "../../../protocol/wire/files.ts";
import { volumeFor } from "../accounts/grants.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only } from "../database.ts";
import { currentCaller } from "../keys/authentication.ts";
import { linkUrl, readLink } from "./link-urls.ts";
import { locateFiles, type ReadableFile, readableOn } from "./reading.ts";

/** An address at which anyone can read a file for a while. */
export async function linkTo(
  ctx: Context,
  caller: Caller,
  name: string,
  request: LinkRequest,
  origin: string,
): Promise<Link> {
  const { urlLifetimeMs } = ctx.configuration.policy;
  const { path, expiresInMs: lifetimeMs = urlLifetimeMs } = request;
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const { file } = only(await locateFiles(ctx, volume, [path]));
  const isLong = lifetimeMs > urlLifetimeMs;
  const end = ctx.now() + lifetimeMs;
  if (isLong && caller.end && end > caller.end.byOwnClock) {
    const message = `The key "${caller.name}" expires at ${caller.end.at.toISOString()}, before this link would.`;
    throw new WarmstartError("forbidden", message, "Give a shorter --expires, or leave it out.");
  }
  const expiresAt = new Date(Math.min(end, caller.end?.at.getTime() ?? end));
  const url = linkUrl(ctx, origin, { ...file, volumeId: volume.id, keyId: caller.keyId, expiresAt: +expiresAt });
  if (isLong) await logChange(ctx.db, caller, "files.link", formatPlace({ volume: volume.name, path }), { expiresAt });
  return { url, contentType: file.contentType, expiresAt: expiresAt.toISOString() };
}

/** The file that a link gives. Its holder has no key, so no refusal names a key, a volume or a folder. */
export async function followLink(ctx: Context, name: string, token: string): Promise<ReadableFile> {
  const { keyId, volumeId, path, etag, modifiedAt } = readLink(ctx, name, token);
  const hint = "Ask for a new link: `warmstart url`.";
  const maker = await currentCaller(ctx, ctx.db, keyId).catch(ignoring("unauthorized"));
  if (!maker)
    throw new WarmstartError("forbidden", "The key that made this link has been revoked or has expired.", hint);
  const found = await readableOn(ctx, maker, volumeId, path).catch(ignoring("no_such_volume", "not_found"));
  // The time tells a later write of the same bytes from this one, so that a deletion ends a link for good.
  if (found?.file.etag === etag && found.file.modifiedAt === modifiedAt) return found;
  throw new WarmstartError("not_found", "The file of this link has been deleted, renamed or overwritten.", hint);
}
