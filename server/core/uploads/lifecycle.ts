// An upload is open until it is committed, fails, is abandoned, or has been idle for a day. Until then its manifest,
// the rows in `upload_files`, keeps its blobs from being collected. `UPLOAD_KINDS` lists the kinds.

import { and, eq, getTableColumns, gt, isNull, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type HubImport, UPLOAD_KINDS, type UploadRow, uploadFiles, uploads } from "../../../schema/uploads.ts";
import { markForCollection } from "../blobs/blobs.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { endUploads, releaseBlobs, UPLOAD_IDLE_MS } from "../copies/references.ts";
import { arrayOf, type Database, fromNow, only, type Transaction, transact } from "../database.ts";

/** An upload of any kind that makes a version. */
export type Publish = UploadRow & { target: NonNullable<UploadRow["target"]> };

export type OpenImport = Publish & { hub: HubImport };

export type ManifestEntry = typeof uploadFiles.$inferSelect & { size: number; digest: string };

export function isPublish(upload: UploadRow): upload is Publish {
  return UPLOAD_KINDS[upload.kind].makes === "version";
}

export function isOpenImport(upload: UploadRow | undefined): upload is OpenImport {
  return upload?.kind === "import" && !upload.result;
}

export function checkIsSentByClient({ kind }: UploadRow): void {
  if (UPLOAD_KINDS[kind].from !== "client")
    throw new WarmstartError("invalid", "This publish gets its files in another way, so there is nothing to send.");
}

/** A worker key or a scoped key reaches only the uploads that it began, or it could add files to another's version. */
export function isBegunBy({ role, scope, keyId }: Caller): SQL | undefined {
  return role === "worker" || scope ? eq(uploads.keyId, keyId) : undefined;
}

function isOwnedBy(caller: Caller, id: string): SQL | undefined {
  if (caller.role !== "worker") requireRole(caller, "write");
  return and(eq(uploads.id, id), eq(uploads.accountId, caller.accountId), isBegunBy(caller));
}

export async function addUpload(tx: Transaction, upload: typeof uploads.$inferInsert): Promise<UploadRow> {
  return only(await tx.insert(uploads).values(upload).returning());
}

/** Marks an upload as active, and inside a transaction locks it. `open` refuses one that has been committed. */
export async function touchUpload(db: Database, caller: Caller, id: string, state?: "open"): Promise<UploadRow> {
  const isFresh = gt(uploads.touchedAt, fromNow(-UPLOAD_IDLE_MS));
  const isWanted = and(isOwnedBy(caller, id), isFresh, state && isNull(uploads.result));
  const [upload] = await db.update(uploads).set({ touchedAt: sql`now()` }).where(isWanted).returning();
  if (upload) return upload;
  const hint = "It has ended or expired. Run the command again.";
  throw new WarmstartError("not_found", `There is no open publish or write ${id}.`, hint);
}

export async function lockUpload(tx: Transaction, id: string): Promise<UploadRow | undefined> {
  const [upload] = await tx.select().from(uploads).where(eq(uploads.id, id)).for("no key update");
  return upload;
}

/** Changes an upload, unless it has ended. */
export async function updateOpenUpload(db: Database, id: string, changes: Partial<UploadRow>): Promise<void> {
  const isOpen = and(eq(uploads.id, id), isNull(uploads.result));
  await db.update(uploads).set(changes).where(isOpen);
}

/** A subquery for the ids of an upload's blobs. */
export function blobsIn(uploadId: string): SQL {
  return sql`select blob_id from upload_files where upload_id = ${uploadId}`;
}

/** A blob that has not been summed yet has its id in place of a digest. */
export function manifestOf(db: Database, uploadId: string): Promise<ManifestEntry[]> {
  return db
    .select({ ...getTableColumns(uploadFiles), size: blobs.size, digest: sql<string>`coalesce(digest, blob_id::text)` })
    .from(uploadFiles)
    .innerJoin(blobs, eq(blobs.id, uploadFiles.blobId))
    .where(eq(uploadFiles.uploadId, uploadId));
}

/** Takes these paths out of a manifest, or all of them. Gives their blobs, which the caller must release. */
export async function removeFromManifest(tx: Transaction, uploadId: string, paths?: string[]): Promise<string[]> {
  const isChosen = and(eq(uploadFiles.uploadId, uploadId), paths && sql`path = any(${arrayOf(paths, "text")})`);
  const removed = await tx.delete(uploadFiles).where(isChosen).returning({ blobId: uploadFiles.blobId });
  return removed.map(({ blobId }) => blobId);
}

/** Ends an upload that has been committed, and keeps the answer for a retry. */
export async function closeUpload<Result extends NonNullable<UploadRow["result"]>>(
  tx: Transaction,
  { id, kind, sourceId, homeId }: UploadRow,
  result: Result,
): Promise<Result> {
  // What it made references the copies at its home, but not those on its source volume.
  if (UPLOAD_KINDS[kind].from === "volume" && sourceId !== homeId) await markForCollection(tx, blobsIn(id));
  await tx.update(uploads).set({ result, terms: [], hub: null }).where(eq(uploads.id, id));
  await tx.delete(uploadFiles).where(eq(uploadFiles.uploadId, id));
  return result;
}

/** Ends an upload with an error, which its commit then gives. */
export async function failUpload(ctx: Context, tx: Transaction, id: string, error: WarmstartError): Promise<void> {
  await updateOpenUpload(tx, id, { result: { state: "failed", ...error.toProblem() }, hub: null });
  await releaseBlobs(ctx, tx, await removeFromManifest(tx, id));
}

/** Gives up an upload that cannot succeed, so that the room which it holds is free at once. */
export async function abandonUpload(ctx: Context, caller: Caller, id: string): Promise<Record<string, never>> {
  await transact(ctx, (tx) => endUploads(ctx, tx, and(isOwnedBy(caller, id), isNull(uploads.result))));
  return {};
}
