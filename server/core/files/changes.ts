// Changes to the files of a global or network volume. Each is one transaction under the volume's lock.

import { and, eq, inArray, or, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, checkKey, checkPath, foldersOf, pathsOf } from "../../../protocol/paths.ts";
import { formatPlace } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type {
  Condition,
  DeleteRequest,
  FileCount,
  OpenWrite,
  RenameRequest,
  WriteCommit,
  WriteRequest,
} from "../../../protocol/wire/files.ts";
import { type FileRow, volumeFiles } from "../../../schema/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { countWrites, logChange, logDeletion } from "../audit/log.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { releaseBlobs } from "../copies/references.ts";
import { arrayOf, type Database, only, rows, type Transaction, transact } from "../database.ts";
import { commitCompileCache } from "../uploads/compile-caches.ts";
import { addUpload, blobsIn, closeUpload, manifestOf, touchUpload } from "../uploads/lifecycle.ts";
import { addHeldFiles, addLocalFiles, checkPaths } from "../uploads/manifest.ts";
import { pendingIn, poll } from "../uploads/pending.ts";
import { prepareRoom } from "../volumes/room.ts";
import { deleteObjectsOf } from "./in-buckets.ts";
import { isUnder } from "./listing.ts";
import { checkCondition, contentTypeOf, noSuchFile, rowsAt } from "./lookup.ts";

type NewFile = Omit<typeof volumeFiles.$inferInsert, "volumeId">;

/** Throws unless these files may be written now. Gives those that they would replace. */
export async function checkWritable(
  db: Database,
  volume: VolumeRow,
  files: ({ path: string } & Condition)[],
): Promise<Map<string, FileRow>> {
  const paths = pathsOf(files);
  const current = await rowsAt(db, volume.id, paths);
  for (const file of files) checkCondition(volume.name, file, current.get(file.path));
  // A volume can be copied to a disk only if no path is both a file and a folder. "0" is the character after "/".
  const [both] = await rows<{ path: string }>(
    db,
    sql`
      select path from volume_files where volume_id = ${volume.id} and path = any(${arrayOf(new Set(paths.flatMap(foldersOf)), "text")})
      union all
      select new from unnest(${arrayOf(paths, "text")}) new cross join lateral (
        select from volume_files where volume_id = ${volume.id} and path >= new || '/' and path < new || '0' limit 1) below
      limit 1`,
  );
  if (!both) return current;
  const place = formatPlace({ volume: volume.name, path: both.path });
  throw new WarmstartError("conflict", `${place} cannot be both a file and a folder.`);
}

/** Makes files visible whose blobs are ready on the volume. Gives the paths that had the same blob before. */
export async function putFiles(
  ctx: Context,
  tx: Transaction,
  volume: VolumeRow,
  files: (NewFile & Condition)[],
): Promise<string[]> {
  const current = await checkWritable(tx, volume, files);
  const set = {
    blobId: sql`excluded.blob_id`,
    etag: sql`excluded.etag`,
    contentType: sql`excluded.content_type`,
    metadata: sql`excluded.metadata`,
    checksum: sql`excluded.checksum`,
    modifiedAt: sql`excluded.modified_at`,
  };
  for (const page of inPages(files, PAGE_FILES)) {
    await tx
      .insert(volumeFiles)
      .values(page.map((file) => ({ ...file, volumeId: volume.id })))
      .onConflictDoUpdate({ target: [volumeFiles.volumeId, volumeFiles.path], set });
  }
  await releaseBlobs(ctx, tx, blobsOf(current));
  return pathsOf(files.filter(({ path, blobId }) => current.get(path)?.blobId === blobId));
}

/** Renames a file, or all that is in a folder. What is at the new paths is replaced. */
export async function renameFiles(
  ctx: Context,
  caller: Caller,
  name: string,
  { from, to, ...condition }: RenameRequest,
): Promise<FileCount> {
  checkPath(from);
  if (to !== "") checkPath(to);
  const { id, kind } = await volumeFor(ctx.db, caller, name, "write", [from, to]);
  if (kind === "external")
    throw new WarmstartError("invalid", "A bucket cannot rename.", "Copy the files, and delete them.");
  const place = { volume: name, path: from };
  if (`${to}/`.startsWith(`${from}/`))
    throw new WarmstartError("invalid", `${formatPlace(place)} cannot be moved onto or into itself.`);
  return transact(ctx, async (tx) => {
    const volume = await lockVolume(tx, id);
    const isMoved = and(eq(volumeFiles.volumeId, id), or(eq(volumeFiles.path, from), isUnder(`${from}/`)));
    const moved = await tx.delete(volumeFiles).where(isMoved).returning();
    if (moved.length === 0) throw noSuchFile(place);
    const newPath = (path: string): string => (path === from ? to : asFolder(to) + path.slice(from.length + 1));
    // The marker of a folder that moves to the top has no place there.
    const kept = moved.filter(({ path }) => to !== "" || path !== `${from}/`);
    const renamed = kept.map((file) => ({ ...file, ...condition, path: newPath(file.path) }));
    for (const { path } of renamed) checkKey(path);
    await putFiles(ctx, tx, volume, renamed);
    const count = await countOf(tx, renamed);
    await logChange(tx, caller, "files.rename", formatPlace({ volume: volume.name, path: from }), { to, ...count });
    return count;
  });
}

/** A path with no file is passed over, so a deletion can be repeated. */
export async function deleteFiles(
  ctx: Context,
  caller: Caller,
  name: string,
  { files }: DeleteRequest,
): Promise<FileCount> {
  const paths = pathsOf(files);
  const volume = await volumeFor(ctx.db, caller, name, "write", paths);
  paths.forEach(checkKey);
  if (volume.kind === "external") return deleteObjectsOf(ctx, caller, volume, files);
  return transact(ctx, async (tx) => {
    await lockVolume(tx, volume.id);
    const current = await rowsAt(tx, volume.id, paths);
    for (const file of files.filter(({ path }) => current.has(path)))
      checkCondition(name, file, current.get(file.path));
    const count = await countOf(tx, [...current.values()]);
    await tx.delete(volumeFiles).where(and(eq(volumeFiles.volumeId, volume.id), inArray(volumeFiles.path, paths)));
    await releaseBlobs(ctx, tx, blobsOf(current));
    await logDeletion(tx, caller, volume, [...current.keys()], count);
    return count;
  });
}

function blobsOf(files: Map<string, FileRow>): string[] {
  return [...files.values()].map(({ blobId }) => blobId);
}

async function countOf(tx: Transaction, all: { path: string; blobId: string }[]): Promise<FileCount> {
  const ids = all.filter(({ path }) => !path.endsWith("/")).map(({ blobId }) => blobId);
  const query = sql`select count(*)::int as files, coalesce(sum(size), 0)::float8 as bytes from unnest(${arrayOf(ids, "uuid")}) file(id) join blobs using (id)`;
  return only(await rows<FileCount>(tx, query));
}

/** Opens an upload of kind `write` or `copy`. It is sent and checked as a publish is, and ends in files on a volume. */
export async function openWrite(ctx: Context, caller: Caller, name: string, request: WriteRequest): Promise<OpenWrite> {
  const { files } = request;
  const terms = files.map(({ path, ifAbsent, ifEtag, contentType }) => ({ path, ifAbsent, ifEtag, contentType }));
  checkPaths(terms);
  const home = await volumeFor(ctx.db, caller, name, "write", pathsOf(terms));
  if (home.kind === "external")
    throw new WarmstartError("invalid", `"${name}" is an external volume.`, "Use its route for uploads.");
  const isCopy = "source" in request;
  const sourcePaths = isCopy ? request.files.map(({ from }) => from) : [];
  const source = isCopy ? await volumeFor(ctx.db, caller, request.source, "read", sourcePaths) : undefined;
  // The commit checks this again. Failing now saves the upload.
  await checkWritable(ctx.db, home, terms);
  const values = { accountId: caller.accountId, keyId: caller.keyId, homeId: home.id, sourceId: source?.id, terms };
  const verified = await prepareRoom(ctx, home, isCopy ? 0 : sum(request.files, ({ size }) => size));
  return transact(ctx, async (tx) => {
    const upload = await addUpload(tx, { ...values, kind: isCopy ? "copy" : "write" });
    const { missing } = await (isCopy
      ? addHeldFiles(tx, upload, request.files)
      : addLocalFiles(ctx, tx, caller, upload, request.files, verified));
    return { id: upload.id, missing };
  });
}

/** Makes all the files visible in one transaction, once each has a ready copy on the volume (invariant 2). */
export async function commitWrite(ctx: Context, caller: Caller, id: string): Promise<WriteCommit> {
  const early = await poll(ctx, caller, await touchUpload(ctx.db, caller, id));
  if (early) return early;
  return transact(ctx, async (tx) => {
    const upload = await touchUpload(tx, caller, id);
    if (upload.kind !== "write" && upload.kind !== "copy" && upload.kind !== "cache")
      throw new WarmstartError("not_found", `${id} is a publish, and not a write.`);
    if (upload.result?.state === "written") return upload.result;
    if (upload.kind === "cache") return commitCompileCache(tx, caller, upload);
    const volume = await lockVolume(tx, upload.homeId);
    await lockBlobs(tx, blobsIn(id), "keep");
    const late = await pendingIn(tx, upload);
    if (late) return late;

    const terms = new Map(upload.terms.map((each) => [each.path, each]));
    const current = await rowsAt(tx, volume.id, [...terms.keys()]);
    const files = (await manifestOf(tx, id)).map(({ path, blobId, digest }) => {
      const { contentType, ...condition } = terms.get(path) ?? {};
      const fresh = { path, blobId, etag: digest, contentType: contentTypeOf(path), metadata: null };
      // A file whose content is the same keeps its etag, its metadata and its time.
      const old = current.get(path);
      return { ...(old?.blobId === blobId ? old : fresh), ...condition, ...(contentType && { contentType }) };
    });
    const unchanged = new Set(await putFiles(ctx, tx, volume, files));
    const changed = pathsOf(files).filter((path) => !unchanged.has(path));
    if (changed.length > 0) await countWrites(ctx, tx, caller, volume, changed);
    return closeUpload(tx, upload, { state: "written", unchanged: [...unchanged] });
  });
}
