import { and, eq, gt, isNull, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { type UploadRow, uploadFiles, uploads } from "../../../schema/uploads.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { endPublishes, PUBLISH_IDLE_MS } from "../copies/expiry.ts";
import { markForCollection, releaseBlobs } from "../copies/references.ts";
import { type Database, fromNow, type Transaction, transact } from "../database.ts";

export function checkTakesUploads({ sourceId, hub, streamed }: UploadRow): void {
  if (sourceId || hub || streamed)
    throw new WarmstartError("invalid", "This publish gets its files in another way, so there is nothing to send.");
}

/** A worker key or a scoped key has only what it began, or it could put its files into another's version. */
export function isBegunBy({ role, scope, keyId }: Caller): SQL | undefined {
  return role === "worker" || scope ? eq(uploads.keyId, keyId) : undefined;
}

function isOwnedBy(caller: Caller, id: string): SQL | undefined {
  if (caller.role !== "worker") requireRole(caller, "write");
  return and(eq(uploads.id, id), eq(uploads.accountId, caller.accountId), isBegunBy(caller));
}

/** Marks a publish as active, and inside a transaction locks it. `open` refuses one that has been committed. */
export async function touchUpload(db: Database, caller: Caller, id: string, state?: "open"): Promise<UploadRow> {
  const [publish] = await db
    .update(uploads)
    .set({ touchedAt: sql`now()` })
    .where(
      and(isOwnedBy(caller, id), gt(uploads.touchedAt, fromNow(-PUBLISH_IDLE_MS)), state && isNull(uploads.result)),
    )
    .returning();
  if (publish) return publish;
  throw new WarmstartError(
    "not_found",
    `There is no open publish or write ${id}.`,
    "It has ended or expired. Run the command again.",
  );
}

/** Gives up a publish that cannot succeed, so that the room which it holds is free at once. */
export async function abandonUpload(ctx: Context, caller: Caller, id: string): Promise<Record<string, never>> {
  await transact(ctx, (tx) => endPublishes(ctx, tx, and(isOwnedBy(caller, id), isNull(uploads.result))));
  return {};
}

/** Keeps the answer to a commit for a retry, and lets go of the manifest. */
export async function closeUpload<Result extends NonNullable<UploadRow["result"]>>(
  tx: Transaction,
  { id, sourceId, homeId }: UploadRow,
  result: Result,
): Promise<Result> {
  if (sourceId && sourceId !== homeId)
    await markForCollection(tx, sql`select blob_id from upload_files where upload_id = ${id}`);
  await tx.update(uploads).set({ result, terms: [], hub: null }).where(eq(uploads.id, id));
  await tx.delete(uploadFiles).where(eq(uploadFiles.uploadId, id));
  return result;
}

/** Ends a publish with an error, which its commit then gives. */
export async function failPublish(ctx: Context, tx: Transaction, id: string, error: WarmstartError): Promise<void> {
  const result = { state: "failed" as const, ...error.toProblem() };
  await tx
    .update(uploads)
    .set({ result, hub: null })
    .where(and(eq(uploads.id, id), isNull(uploads.result)));
  const files = await tx.delete(uploadFiles).where(eq(uploadFiles.uploadId, id)).returning();
  await releaseBlobs(
    ctx,
    tx,
    files.map(({ blobId }) => blobId),
  );
}
