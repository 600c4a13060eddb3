import { eq, sql } from "drizzle-orm";
import type { ByteRange } from "../../protocol/checksums.ts";
import { ignoring, WarmstartError } from "../../protocol/errors.ts";
import { formatPlace } from "../../protocol/places.ts";
import type { Link, LinkRequest, SignedFile, VolumeFile } from "../../protocol/wire/files.ts";
import { copies } from "../../schema/blobs.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import { EMPTY_OBJECT, signGrant } from "../../stores/directory-urls.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Caller } from "../access/caller.ts";
import { volumeFor } from "../access/grants.ts";
import { recordChange } from "../audit/record.ts";
import { objectKey, standingCopies } from "../blobs/copies.ts";
import type { Located } from "../blobs/objects.ts";
import { streamContent } from "../blobs/streaming.ts";
import type { Context } from "../context.ts";
import { fromNow, only } from "../database.ts";
import { signingAt, sourceOf } from "../plans/signing.ts";
import { plannedRead } from "../usage/counts.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { storeNamed } from "../volumes/stores.ts";
import { filesAt, noSuchFile } from "./listing.ts";

/** A file whose bytes the service can stream itself. Opening it counts as a read and may start a fill. */
export interface ReadableFile {
  file: VolumeFile;
  /** Left out for a file of a version. */
  volumeId?: string;
  open(range: ByteRange): Promise<ByteStream>;
}

/** A file, and the copy that holds it unless it is empty. */
interface LocatedFile {
  file: VolumeFile;
  crc32?: string;
  located?: Located;
}

/** Finds the bytes of files on a volume. Throws if one of them is not there. */
async function locateFiles(ctx: Context, volume: VolumeRow, paths: string[]): Promise<LocatedFile[]> {
  // A merge or an overwrite can come between the two statements, and the next look sees what it left.
  for (let isLastLook = false; ; isLastLook = true) {
    const found = await filesAt(ctx, volume, paths);
    const blobIds = [...found.values()].flatMap(({ blobId }) => blobId ?? []);
    const ready = (await standingCopies(ctx.db, volume.id, blobIds)).filter(({ copy }) => copy.state === "ready");
    const byBlob = new Map(ready.map((placed) => [placed.blob.id, placed]));
    const files = paths.map((path): LocatedFile => {
      const { file, blobId } = found.get(path) ?? {};
      if (!file) throw noSuchFile({ volume: volume.name, path });
      if (file.size === 0) return { file, crc32: "" };
      if (blobId === undefined)
        return { file, located: { volume, copy: { id: "", object: { path, etag: file.etag } } } };
      const located = byBlob.get(blobId);
      return { file, located, crc32: located?.blob.digest ? located.blob.blockSums.toString("base64") : undefined };
    });
    const lost = files.find(({ file, located }) => file.size > 0 && !located);
    if (!lost) return files;
    if (!isLastLook) continue;
    const place = formatPlace({ volume: volume.name, path: lost.file.path });
    throw new WarmstartError("no_good_copy", `The stored copy of ${place} is damaged.`, "Write the file again.");
  }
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
  const { file, crc32, located } = found;
  const content = {
    size: file.size,
    blockSums: crc32 ? Buffer.from(crc32, "base64") : undefined,
    sources: located ? [located] : [],
  };
  return {
    file,
    volumeId: volume.id,
    async open(range) {
      ctx.memory.tally.use(volume.id, { reads: 1, plannedBytes: range.length });
      return streamContent(ctx, content, range);
    },
  };
}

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
  for (const { file } of files) ctx.memory.tally.use(volume.id, plannedRead(file.size));
  const sign = async ({ file, crc32, located }: LocatedFile): Promise<SignedFile> => ({
    ...file,
    crc32,
    sources: located ? [await sourceOf(ctx, located, signing)] : [],
  });
  return { files: await Promise.all(files.map(sign)) };
}

/** An address that anyone can read a file at for a while. On our own volumes it keeps the content that it has now. */
export async function linkTo(
  ctx: Context,
  caller: Caller,
  name: string,
  request: LinkRequest,
  origin: string,
): Promise<Link> {
  const { urlLifetimeMs, deleteAfterMs } = ctx.configuration.policy;
  const { path, expiresInMs: lifetimeMs = urlLifetimeMs } = request;
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const { file, located } = only(await locateFiles(ctx, volume, [path]));
  const isLong = lifetimeMs > urlLifetimeMs;
  if (isLong && caller.end && ctx.now() + lifetimeMs > caller.end.byOwnClock) {
    const message = `The key "${caller.name}" expires at ${caller.end.at.toISOString()}, before this link would.`;
    throw new WarmstartError("forbidden", message, "Give a shorter --expires, or leave it out.");
  }
  const signing = { origin, signedAt: ctx.now(), lifetimeMs };
  const { contentType } = file;
  let url: string;
  if (volume.kind === "external") url = await bucketOf(ctx, volume).signRead(path, signing, contentType);
  else if (!located) url = signGrant(ctx.secret, { ...EMPTY_OBJECT, contentType }, signing);
  else {
    // Invariant 4: the wait before a deletion has to outlast this link too.
    const until = fromNow(lifetimeMs + deleteAfterMs - urlLifetimeMs);
    const set = {
      keepUntil: sql`greatest(keep_until, ${until})`,
      deleteAt: sql`case when state = 'deleting' then greatest(delete_at, ${until}) end`,
    };
    await ctx.db.update(copies).set(set).where(eq(copies.id, located.copy.id));
    url = await storeNamed(ctx, volume.store).signRead(objectKey(located.copy.id), signing, contentType);
  }
  ctx.memory.tally.use(volume.id, plannedRead(file.size));
  const expiresAt = new Date(signing.signedAt + lifetimeMs).toISOString();
  // A revocation cannot call it back, so whoever revokes the key has to be able to learn of it.
  if (isLong)
    await recordChange(ctx.db, caller, "files.link", formatPlace({ volume: volume.name, path }), { expiresAt });
  return { url, contentType, expiresAt };
}
