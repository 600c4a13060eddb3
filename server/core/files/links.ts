// URLs at which a volume's files can be read. A signed source leads to the store. A link leads to the service, which
// looks at its key and its file on every request, and streams the bytes. Its terms are sealed in it, so it costs no row.

import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Link, LinkRequest, SignedFile, VolumeFile } from "../../../protocol/wire/files.ts";
import { volumeFor } from "../accounts/grants.ts";
import { openWith, sealWith, secretsOf } from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import { asBlockSums } from "../blobs/sums.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Placed } from "../copies/copies.ts";
import { signingAt, sourceOf } from "../copies/signing.ts";
import { only } from "../database.ts";
import { currentCaller, hashOf, OPERATOR } from "../keys/authentication.ts";
import { plannedRead } from "../memory/tally.ts";
import { type LocatedFile, locateFiles, type ReadableFile, readableOn } from "./reading.ts";

/** What a link was made for: one write of one file, for as long as a key works. */
interface LinkTerms extends Pick<VolumeFile, "path" | "etag" | "modifiedAt"> {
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
function linkUrl(ctx: Context, origin: string, terms: LinkTerms): string {
  const { volumeId, path, etag, modifiedAt, keyId, expiresAt } = terms;
  const name = path.slice(path.lastIndexOf("/") + 1);
  const text = JSON.stringify([volumeId, path, etag, modifiedAt, keyId, expiresAt]);
  const sealed = sealWith(ctx.secret, ownerOf(ctx, name, keyId === OPERATOR), text);
  const token = Buffer.from(sealed, "base64").toString("base64url");
  return `${origin}${LINK_ROUTE}${encodeURIComponent(name)}?signature=${token}`;
}

/** Throws unless this service has made the link, and it has not expired. */
function readLink(ctx: Context, name: string, token: string): LinkTerms {
  const sealed = Buffer.from(token, "base64url");
  const owners = [ownerOf(ctx, name, false), ownerOf(ctx, name, true)];
  const [text] = secretsOf(ctx).flatMap((secret) =>
    owners.flatMap((owner) => openWith(secret, owner, sealed.toString("base64")) ?? []),
  );
  const hint = "Ask for a new one: `warmstart url`.";
  if (text === undefined || sealed.toString("base64url") !== token)
    throw new WarmstartError("forbidden", "The link is not whole, or the service no longer knows it.", hint);
  const [volumeId, path, etag, modifiedAt, keyId, expiresAt]: [string, string, string, string, string, number] =
    JSON.parse(text);
  if (ctx.now() > expiresAt) throw new WarmstartError("forbidden", "The link has expired.", hint);
  return { volumeId, path, etag, modifiedAt, keyId, expiresAt };
}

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

function blockSumsOf({ digest, blockSums, arrivalSums }: Placed["blob"]): Buffer | undefined {
  if (digest) return blockSums;
  return arrivalSums ? asBlockSums(arrivalSums) : undefined;
}

/** Gives a client the source of each file, and the sums to check it against. */
export async function signFiles(
  ctx: Context,
  caller: Caller,
  name: string,
  paths: string[],
  origin: string,
): Promise<{ files: SignedFile[] }> {
  const volume = await volumeFor(ctx.db, caller, name, "read", paths);
  const signing = signingAt(ctx, origin);
  const files = await locateFiles(ctx, volume, paths);
  const sign = async ({ file, located }: LocatedFile): Promise<SignedFile> => {
    if (!located) return { ...file, crc32: "", sources: [] };
    const source = await sourceOf(ctx, located, signing);
    const sums = "blob" in located ? blockSumsOf(located.blob) : undefined;
    if (sums || volume.kind === "external") {
      ctx.memory.tally.use(volume.id, plannedRead(file.size));
      return { ...file, crc32: sums?.toString("base64"), sources: [source] };
    }
    // A client can check only whole blocks, so it reads this file through the service, which checks it.
    const expiresAt = signing.signedAt + signing.lifetimeMs;
    const url = linkUrl(ctx, origin, { ...file, volumeId: volume.id, keyId: caller.keyId, expiresAt });
    return { ...file, sources: [{ ...source, url }] };
  };
  return { files: await Promise.all(files.map(sign)) };
}
