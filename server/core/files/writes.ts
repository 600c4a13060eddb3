// A write is a publish that ends in files on a volume, and not in a version. It is uploaded and checked the same way.

import { eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { OpenWrite, WriteCommit, WriteRequest } from "../../../protocol/wire/files.ts";
import { blobs } from "../../../schema/blobs.ts";
import { uploadFiles, uploads } from "../../../schema/uploads.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { countWrites } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { only, transact } from "../database.ts";
import { closeUpload, touchUpload } from "../uploads/lifecycle.ts";
import { addLocalFiles, checkPaths } from "../uploads/manifest.ts";
import { pendingIn, poll } from "../uploads/pending.ts";
import { addHeldFiles } from "../uploads/snapshot.ts";
import { prepareRoom } from "../volumes/room.ts";
import { checkWritable, putFiles } from "./changes.ts";
import { contentTypeOf, rowsAt } from "./lookup.ts";

export async function openWrite(ctx: Context, caller: Caller, name: string, request: WriteRequest): Promise<OpenWrite> {
  const { files } = request;
  checkPaths(files.map(({ path }) => ({ path })));
  const home = await volumeFor(
    ctx.db,
    caller,
    name,
    "write",
    files.map(({ path }) => path),
  );
  if (home.kind === "external")
    throw new WarmstartError("invalid", `"${name}" is an external volume.`, "Use its route for uploads.");
  const source =
    "source" in request
      ? await volumeFor(
          ctx.db,
          caller,
          request.source,
          "read",
          request.files.map(({ from }) => from),
        )
      : undefined;
  // The commit decides. This only saves the upload.
  await checkWritable(ctx.db, home, files);
  const terms = files.map(({ path, ifAbsent, ifEtag, contentType }) => ({ path, ifAbsent, ifEtag, contentType }));
  const values = { accountId: caller.accountId, keyId: caller.keyId, homeId: home.id, sourceId: source?.id, terms };
  const verified = await prepareRoom(ctx, home, source ? 0 : sum<{ size: number }>(files, ({ size }) => size));
  return transact(ctx, async (tx) => {
    const publish = only(
      await tx
        .insert(uploads)
        .values({ ...values, kind: source ? "copy" : "write" })
        .returning(),
    );
    const { missing } = await ("source" in request
      ? addHeldFiles(tx, publish, request.files)
      : addLocalFiles(ctx, tx, caller, publish, request.files, verified));
    return { id: publish.id, missing };
  });
}

/** Makes all the files visible in one transaction, once each has a ready copy on the volume (invariant 2). */
export async function commitWrite(ctx: Context, caller: Caller, id: string): Promise<WriteCommit> {
  const early = await poll(ctx, caller, id);
  if (early) return early;
  return transact(ctx, async (tx) => {
    const publish = await touchUpload(tx, caller, id);
    if (publish.target || publish.streamed)
      throw new WarmstartError("not_found", `${id} is a publish, and not a write.`);
    if (publish.result?.state === "written") return publish.result;
    const volume = await lockVolume(tx, publish.homeId);
    await lockBlobs(tx, sql`select blob_id from upload_files where upload_id = ${id}`, "keep");
    const late = await pendingIn(tx, publish);
    if (late) return late;
    const listed = await tx
      .select({ path: uploadFiles.path, blobId: blobs.id, digest: blobs.digest })
      .from(uploadFiles)
      .innerJoin(blobs, eq(blobs.id, uploadFiles.blobId))
      .where(eq(uploadFiles.uploadId, id));
    const terms = new Map(publish.terms.map((each) => [each.path, each]));
    const current = await rowsAt(tx, volume.id, [...terms.keys()]);
    const files = listed.map(({ path, blobId, digest }) => {
      const { contentType, ...condition } = terms.get(path) ?? {};
      const fresh = { path, blobId, etag: digest ?? blobId, contentType: contentTypeOf(path), metadata: null };
      const old = current.get(path);
      return { ...(old?.blobId === blobId ? old : fresh), ...condition, ...(contentType && { contentType }) };
    });
    const unchanged = await putFiles(ctx, tx, volume, files);
    const same = new Set(unchanged);
    const changed = files.flatMap(({ path }) => (same.has(path) ? [] : [path]));
    if (changed.length > 0) await countWrites(ctx, tx, caller, volume, changed);
    return closeUpload(tx, publish, { state: "written", unchanged });
  });
}
