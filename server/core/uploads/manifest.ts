import { and, eq, inArray, or, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { checkFileCount } from "../../../protocol/bounds.ts";
import { chunkCount, digestOf, type FileKind, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkPathOf, collisionIn, withoutFolders } from "../../../protocol/paths.ts";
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
import { checkTakesUploads, touchUpload } from "./lifecycle.ts";
import { isAtHome } from "./pending.ts";

type NewBlob = typeof blobs.$inferInsert & { digest: string; claimant: string };

export const EMPTY_FILE = { size: 0, chunks: "", digest: digestOf(0, new Uint8Array()) };

export function checkNoCollision(paths: string[]): void {
  const collision = collisionIn(paths);
  if (collision) throw new WarmstartError("invalid", `In the manifest, ${collision}.`);
}

export function checkPaths(files: { path: string; kind?: FileKind }[]): void {
  files.forEach(checkPathOf);
  checkNoCollision(files.map(({ path }) => path));
}

function toBlob(accountId: string, { path, kind, size, digest, chunks, sha256 }: ManifestFile): NewBlob {
  if (kind === "folder" && size > 0)
    throw new WarmstartError("invalid", `${JSON.stringify(path)} is a folder, so its size must be 0.`);
  const chunkSums = Buffer.from(chunks, "base64");
  if (chunkSums.length !== chunkCount(size) * SHA256_BYTES || digestOf(size, chunkSums) !== digest) {
    throw new WarmstartError(
      "invalid",
      `The digest of ${JSON.stringify(path)} does not follow from its size and chunk sums.`,
    );
  }
  return { accountId, size, digest, claimant: "", chunkSums, sha256 };
}

/** Finds or adds the blobs, and keeps them from being collected until the transaction ends. Gives their ids by digest. */
async function keepBlobs(tx: Transaction, accountId: string, wanted: NewBlob[]): Promise<Map<string, string>> {
  const digests = new Set(wanted.map(({ digest }) => digest));
  const byClaimant = [...groupBy(wanted, ({ claimant }) => claimant)].map(([claimant, some]) =>
    and(
      eq(blobs.claimant, claimant),
      inArray(
        blobs.digest,
        some.map(({ digest }) => digest),
      ),
    ),
  );
  // A blob can be collected between the insert that finds it and the lock. The next round adds it anew.
  for (;;) {
    await tx
      .insert(blobs)
      .values(wanted.toSorted((a, b) => (a.digest < b.digest ? -1 : 1)))
      .onConflictDoNothing();
    const kept = await tx
      .select({ id: blobs.id, digest: blobs.digest })
      .from(blobs)
      .where(and(eq(blobs.accountId, accountId), or(...byClaimant)))
      .orderBy(blobs.id)
      .for("share");
    if (kept.length === digests.size) return new Map(kept.map(({ id, digest }) => [digest ?? "", id]));
  }
}

export async function keepEmptyBlob(tx: Transaction, accountId: string): Promise<string> {
  return only([...(await keepBlobs(tx, accountId, [toBlob(accountId, { ...EMPTY_FILE, path: "" })])).values()]);
}

/** A digest proves nothing, so a worker must send what it cannot read already. Until then the blob is its own claim. */
async function asClaims(tx: Transaction, worker: Caller, wanted: NewBlob[]): Promise<NewBlob[]> {
  const named = and(
    eq(blobs.accountId, worker.accountId),
    eq(blobs.claimant, ""),
    inArray(
      blobs.digest,
      wanted.map(({ digest }) => digest),
    ),
  );
  const found = await tx
    .select({ digest: blobs.digest })
    .from(blobs)
    .where(and(named, isReadableBy(worker)));
  const readable = new Set(found.map(({ digest }) => digest));
  return wanted.map((blob) =>
    blob.size === 0 || readable.has(blob.digest) ? blob : { ...blob, claimant: worker.keyId },
  );
}

/**
 * A path keeps the first blob that the publisher gave it, so a page may be repeated. A file with no kind is from a
 * source that has no modes, and is an executable if it replaces one.
 */
export async function listInUpload(
  tx: Transaction,
  publishId: string,
  files: { path: string; kind?: FileKind; blobId: string }[],
): Promise<void> {
  const replaced = await dropReplaced(tx, publishId, files);
  const kindAt = (path: string): FileKind => (replaced.get(path) === "executable" ? "executable" : "file");
  const added = await tx
    .insert(uploadFiles)
    .values(files.map(({ path, kind = kindAt(path), blobId }) => ({ uploadId: publishId, path, kind, blobId })))
    .onConflictDoNothing()
    .returning({ kind: uploadFiles.kind });
  const [total] = await tx
    .update(uploads)
    .set({ files: sql`files + ${added.length - replaced.size}` })
    .where(eq(uploads.id, publishId))
    .returning({ files: uploads.files });
  checkFileCount(total?.files ?? 0, "The manifest");
}

/** Adds files that the caller has to a publish, and says which of their blobs must be sent. */
export async function addLocalFiles(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  publish: UploadRow,
  files: ManifestFile[],
  verified: VerifiedBlobs,
): Promise<Missing> {
  if (withoutFolders(files).length > 0) checkTakesUploads(publish);
  const home = await lockVolume(tx, publish.homeId);
  const wanted = files.map((file) => toBlob(caller.accountId, file));
  const ids = await keepBlobs(
    tx,
    caller.accountId,
    caller.role === "worker" ? await asClaims(tx, caller, wanted) : wanted,
  );
  await listInUpload(
    tx,
    publish.id,
    files.map((file) => ({ ...file, kind: file.kind ?? "file", blobId: ids.get(file.digest) ?? "" })),
  );
  // So that "full" is said before any byte is sent.
  if (home.kind === "network") await reserveHomes(ctx, tx, home, [...ids.values()], verified);
  const lacking = await tx
    .select({ digest: blobs.digest })
    .from(blobs)
    .where(and(inArray(blobs.id, [...ids.values()]), sql`not ${isAtHome(publish)}`));
  return { missing: lacking.flatMap(({ digest }) => digest ?? []) };
}

/** Adds a page of the manifest to a publish. */
export async function addFiles(ctx: Context, caller: Caller, id: string, files: ManifestFile[]): Promise<Missing> {
  checkPaths(files);
  const { homeId, target } = await touchUpload(ctx.db, caller, id, "open");
  if (!target && files.some(({ kind }) => kind === "folder"))
    throw new WarmstartError("invalid", "Only a version lists folders, and this is a write of files.");
  const verified = await prepareRoom(
    ctx,
    await volumeById(ctx.db, homeId),
    sum(files, ({ size }) => size),
  );
  return transact(ctx, async (tx) =>
    addLocalFiles(ctx, tx, caller, await touchUpload(tx, caller, id, "open"), files, verified),
  );
}

/** Takes out the inherited files that these replace, and gives the kind that each had by its path. */
export async function dropReplaced(
  tx: Transaction,
  publishId: string,
  files: { path: string; blobId: string }[],
): Promise<Map<string, FileKind>> {
  const paths = arrayOf(
    files.map(({ path }) => path),
    "text",
  );
  const replaced = await tx
    .delete(uploadFiles)
    .where(and(eq(uploadFiles.uploadId, publishId), uploadFiles.isInherited, sql`path = any(${paths})`))
    .returning();
  const kept = new Set(files.map(({ blobId }) => blobId));
  const dropped = replaced.map(({ blobId }) => blobId).filter((blobId) => !kept.has(blobId));
  if (dropped.length > 0) await markForCollection(tx, sql`select unnest(${arrayOf(dropped, "uuid")})`);
  return new Map(replaced.map(({ path, kind }) => [path, kind]));
}
