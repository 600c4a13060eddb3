// Adds files to an upload's manifest, and finds or makes the blobs of those that a client describes by their sums.

import { and, eq, inArray, or, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { checkFileCount } from "../../../protocol/bounds.ts";
import { chunkCount, digestOf, type FileKind, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkPathOf, collisionIn, pathsOf, withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { ManifestFile, Missing } from "../../../protocol/wire/publishes.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type UploadRow, uploadFiles, uploads } from "../../../schema/uploads.ts";
import { isReadableBy } from "../accounts/grants.ts";
import { lockVolume, volumeById } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { markForCollection } from "../copies/references.ts";
import { arrayOf, only, type Transaction, transact } from "../database.ts";
import type { VerifiedBlobs } from "../volumes/evictable.ts";
import { prepareRoom, reserveHomes } from "../volumes/room.ts";
import { checkIsSentByClient, isPublish, touchUpload } from "./lifecycle.ts";
import { isAtHome } from "./pending.ts";

type NewBlob = typeof blobs.$inferInsert & { digest: string; claimant: string };

export const EMPTY_FILE = { size: 0, chunks: "", digest: digestOf(0, new Uint8Array()) };

export function checkNoCollision(paths: string[]): void {
  const collision = collisionIn(paths);
  if (collision) throw new WarmstartError("invalid", `In the manifest, ${collision}.`);
}

export function checkPaths(files: { path: string; kind?: FileKind }[]): void {
  files.forEach(checkPathOf);
  checkNoCollision(pathsOf(files));
}

/** Adds a page of the client's files to an upload. */
export async function addFiles(ctx: Context, caller: Caller, id: string, files: ManifestFile[]): Promise<Missing> {
  checkPaths(files);
  const upload = await touchUpload(ctx.db, caller, id, "open");
  if (!isPublish(upload) && files.some(({ kind }) => kind === "folder"))
    throw new WarmstartError("invalid", "Only a version lists folders, and this is a write of files.");
  const bytes = sum(files, ({ size }) => size);
  const verified = await prepareRoom(ctx, await volumeById(ctx.db, upload.homeId), bytes);
  return transact(ctx, async (tx) =>
    addLocalFiles(ctx, tx, caller, await touchUpload(tx, caller, id, "open"), files, verified),
  );
}

/** Lists files that the client has, and says which of their blobs it must send. */
export async function addLocalFiles(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  upload: UploadRow,
  files: ManifestFile[],
  verified: VerifiedBlobs,
): Promise<Missing> {
  if (withoutFolders(files).length > 0) checkIsSentByClient(upload);
  const home = await lockVolume(tx, upload.homeId);
  const described = files.map((file) => toBlob(caller.accountId, file));
  const wanted = caller.role === "worker" ? await asClaims(tx, caller, described) : described;
  const ids = await keepBlobs(tx, caller.accountId, wanted);
  const entries = files.map(({ path, kind = "file", digest }) => ({ path, kind, blobId: ids.get(digest) ?? "" }));
  await addToManifest(tx, upload.id, entries);
  // So that a full volume refuses before any byte is sent.
  if (home.kind === "network") await reserveHomes(ctx, tx, home, [...ids.values()], verified);
  const isLacking = and(inArray(blobs.id, [...ids.values()]), sql`not ${isAtHome(upload)}`);
  const lacking = await tx.select({ digest: blobs.digest }).from(blobs).where(isLacking);
  return { missing: lacking.flatMap(({ digest }) => digest ?? []) };
}

/**
 * A file replaces one that was inherited. Otherwise a path keeps its first blob, so a page may be repeated. A file with
 * no kind is from a source that has no modes, and is an executable if it replaces one.
 */
export async function addToManifest(
  tx: Transaction,
  uploadId: string,
  files: { path: string; kind?: FileKind; blobId: string }[],
): Promise<void> {
  const isReplaced = sql`upload_id = ${uploadId} and is_inherited and path = any(${arrayOf(pathsOf(files), "text")})`;
  const replaced = await tx.delete(uploadFiles).where(isReplaced).returning();
  const kept = new Set(files.map(({ blobId }) => blobId));
  const dropped = replaced.map(({ blobId }) => blobId).filter((blobId) => !kept.has(blobId));
  if (dropped.length > 0) await markForCollection(tx, sql`select unnest(${arrayOf(dropped, "uuid")})`);

  const executables = new Set(pathsOf(replaced.filter(({ kind }) => kind === "executable")));
  const kindAt = (path: string): FileKind => (executables.has(path) ? "executable" : "file");
  const entries = files.map(({ path, kind = kindAt(path), blobId }) => ({ uploadId, path, kind, blobId }));
  const added = await tx
    .insert(uploadFiles)
    .values(entries)
    .onConflictDoNothing()
    .returning({ kind: uploadFiles.kind });
  const [total] = await tx
    .update(uploads)
    .set({ files: sql`files + ${added.length - replaced.length}` })
    .where(eq(uploads.id, uploadId))
    .returning({ files: uploads.files });
  checkFileCount(total?.files ?? 0, "The manifest");
}

function toBlob(accountId: string, { path, kind, size, digest, chunks, sha256 }: ManifestFile): NewBlob {
  const name = JSON.stringify(path);
  if (kind === "folder" && size > 0) throw new WarmstartError("invalid", `${name} is a folder, so its size must be 0.`);
  const chunkSums = Buffer.from(chunks, "base64");
  if (chunkSums.length !== chunkCount(size) * SHA256_BYTES || digestOf(size, chunkSums) !== digest)
    throw new WarmstartError("invalid", `The digest of ${name} does not follow from its size and chunk sums.`);
  return { accountId, size, digest, claimant: "", chunkSums, sha256 };
}

/** True of the rows in `blobs` that have the digests and claimants of these. */
function isAmong(accountId: string, wanted: NewBlob[]): SQL | undefined {
  const byClaimant = [...groupBy(wanted, ({ claimant }) => claimant)].map(([claimant, some]) => {
    const digests = some.map(({ digest }) => digest);
    return and(eq(blobs.claimant, claimant), inArray(blobs.digest, digests));
  });
  return and(eq(blobs.accountId, accountId), or(...byClaimant));
}

/** A digest proves nothing, so a worker must send what it cannot read already. Until then the blob is its own claim. */
async function asClaims(tx: Transaction, worker: Caller, wanted: NewBlob[]): Promise<NewBlob[]> {
  const isReadable = and(isAmong(worker.accountId, wanted), isReadableBy(worker));
  const found = await tx.select({ digest: blobs.digest }).from(blobs).where(isReadable);
  const readable = new Set(found.map(({ digest }) => digest));
  return wanted.map((blob) =>
    blob.size === 0 || readable.has(blob.digest) ? blob : { ...blob, claimant: worker.keyId },
  );
}

/** Finds or adds the blobs, and keeps them from being collected until the transaction ends. Gives their ids by digest. */
async function keepBlobs(tx: Transaction, accountId: string, wanted: NewBlob[]): Promise<Map<string, string>> {
  const digests = new Set(wanted.map(({ digest }) => digest));
  const ordered = wanted.toSorted((a, b) => (a.digest < b.digest ? -1 : 1));
  // A blob can be collected between the insert that finds it and the lock. The next round adds it anew.
  for (;;) {
    await tx.insert(blobs).values(ordered).onConflictDoNothing();
    const kept = await tx
      .select({ id: blobs.id, digest: blobs.digest })
      .from(blobs)
      .where(isAmong(accountId, wanted))
      .orderBy(blobs.id)
      .for("share");
    if (kept.length === digests.size) return new Map(kept.map(({ id, digest }) => [digest ?? "", id]));
  }
}

export async function keepEmptyBlob(tx: Transaction, accountId: string): Promise<string> {
  return only([...(await keepBlobs(tx, accountId, [toBlob(accountId, { ...EMPTY_FILE, path: "" })])).values()]);
}
