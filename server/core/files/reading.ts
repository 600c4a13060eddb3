// The three ways to read a volume's file. The service can stream it, with a check. A signed source leads to the store.
// A link leads to the service, which looks at the link's key and its file on every request.

import type { ByteRange } from "../../../protocol/checksums.ts";
import { type ErrorCode, ignoring, Refusal, WarmstartError } from "../../../protocol/errors.ts";
import { KEY_CACHE_MS } from "../../../protocol/keys.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Link, LinkRequest, SignedFile, VolumeFile } from "../../../protocol/wire/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { ByteStream } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import { openWith, sealWith, secretsOf } from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import { asBlockSums } from "../blobs/sums.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { activeCopies, type Placed } from "../copies/copies.ts";
import type { Located } from "../copies/objects.ts";
import { signingAt, sourceOf } from "../copies/signing.ts";
import { arrivalSumsOf, type Content, streamContent } from "../copies/streaming.ts";
import { only } from "../database.ts";
import { currentCaller, hashOf, OPERATOR, trustRequest } from "../keys/authentication.ts";
import { plannedRead } from "../memory/tally.ts";
import { type Found, filesAt, noSuchFile } from "./lookup.ts";

/** A file whose bytes the service can stream itself. Opening it counts as a read and may start a fill. */
export interface ReadableFile {
  file: VolumeFile;
  /** Left out for a file of a version. */
  volumeId?: string;
  checksum?: Found["checksum"];
  open(range: ByteRange): Promise<ByteStream>;
}

/** A file, and the copy that holds it unless it is empty. */
interface LocatedFile extends Omit<Found, "blobId"> {
  located?: Located | Placed;
}

/** Finds the bytes of files on a volume. Throws if one of them is not there. */
async function locateFiles(ctx: Context, volume: VolumeRow, paths: string[]): Promise<LocatedFile[]> {
  // A merge or an overwrite can come between the two statements, so a file with no copy is looked up once more.
  for (let isRetry = false; ; isRetry = true) {
    const found = await filesAt(ctx, volume, paths);
    const blobIds = [...found.values()].flatMap(({ blobId }) => blobId ?? []);
    const ready = (await activeCopies(ctx.db, volume.id, blobIds)).filter(({ copy }) => copy.state === "ready");
    const byBlob = new Map(ready.map((placed) => [placed.blob.id, placed]));
    const files = paths.map((path): LocatedFile => {
      const { file, blobId, checksum } = found.get(path) ?? {};
      if (!file) throw noSuchFile({ volume: volume.name, path });
      if (file.size === 0) return { file, checksum };
      if (blobId === undefined)
        return { file, located: { volume, copy: { id: "", object: { path, etag: file.etag } } } };
      return { file, checksum, located: byBlob.get(blobId) };
    });
    const lost = files.find(({ file, located }) => file.size > 0 && !located);
    if (!lost) return files;
    if (!isRetry) continue;
    const place = formatPlace({ volume: volume.name, path: lost.file.path });
    throw new WarmstartError("no_good_copy", `The stored copy of ${place} is damaged.`, "Write the file again.");
  }
}

async function contentOf(ctx: Context, { file: { size }, located }: LocatedFile): Promise<Content> {
  if (!located) return { size, sources: [] };
  const sources = [located];
  if (!("blob" in located)) return { size, sources };
  if (located.blob.digest) return { size, sources, blockSums: located.blob.blockSums };
  return { size, sources, arrivalSums: await arrivalSumsOf(ctx, located) };
}

/** Nothing if there is no file at the path. */
export async function readableOn(
  ctx: Context,
  caller: Caller,
  name: string,
  path: string,
): Promise<ReadableFile | undefined> {
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const [found] = (await locateFiles(ctx, volume, [path]).catch(ignoring("not_found", "invalid"))) ?? [];
  if (!found) return undefined;
  return {
    file: found.file,
    volumeId: volume.id,
    checksum: found.checksum,
    async open(range) {
      ctx.memory.tally.use(volume.id, { reads: 1, plannedBytes: range.length });
      return streamContent(ctx, await contentOf(ctx, found), range);
    },
  };
}

/** What a link gives: one write of one file, while a key works. This is sealed in the URL, so a link needs no row. */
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
    throw new Refusal("forbidden", "The link is not whole, or the service no longer knows it.", hint);
  const [volumeId, path, etag, modifiedAt, keyId, expiresAt]: [string, string, string, string, string, number] =
    JSON.parse(text);
  if (ctx.now() > expiresAt) throw new Refusal("forbidden", "The link has expired.", hint);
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
  // A link that was posted in public goes on being asked for after it has been ended, by people who have no key.
  const ended = ctx.memory.endedLinks.get(token, ctx.now());
  if (ended) throw ended;
  const hint = "Ask for a new link: `warmstart url`.";
  const end = (code: ErrorCode, message: string): Error =>
    ctx.memory.endedLinks.set(token, new Refusal(code, message, hint), ctx.now() + KEY_CACHE_MS);
  const maker = await currentCaller(ctx, ctx.db, keyId).catch(ignoring("unauthorized"));
  if (!maker) throw end("forbidden", "The key that made this link has been revoked or has expired.");
  const found = await readableOn(ctx, maker, volumeId, path).catch(ignoring("no_such_volume", "not_found"));
  // The time tells a later write of the same bytes from this one, so that a deletion ends a link for good.
  if (found?.file.etag !== etag || found.file.modifiedAt !== modifiedAt)
    throw end("not_found", "The file of this link has been deleted, renamed or overwritten.");
  trustRequest(ctx);
  return found;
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
