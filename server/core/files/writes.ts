// The uploads of kind `write` and `copy`, which end in files on a volume. They are sent and checked as a publish is.

import { WarmstartError } from "../../../protocol/errors.ts";
import { pathsOf } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { OpenWrite, WriteCommit, WriteRequest } from "../../../protocol/wire/files.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { countWrites } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { transact } from "../database.ts";
import { addUpload, blobsIn, closeUpload, manifestOf, touchUpload } from "../uploads/lifecycle.ts";
import { addLocalFiles, checkPaths } from "../uploads/manifest.ts";
import { pendingIn, poll } from "../uploads/pending.ts";
import { addHeldFiles } from "../uploads/snapshot.ts";
import { prepareRoom } from "../volumes/room.ts";
import { checkWritable, putFiles } from "./changes.ts";
import { contentTypeOf, rowsAt } from "./lookup.ts";

export async function openWrite(ctx: Context, caller: Caller, name: string, request: WriteRequest): Promise<OpenWrite> {
  const terms = request.files.map(({ path, ifAbsent, ifEtag, contentType }) => ({
    path,
    ifAbsent,
    ifEtag,
    contentType,
  }));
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
    if (upload.kind !== "write" && upload.kind !== "copy")
      throw new WarmstartError("not_found", `${id} is a publish, and not a write.`);
    if (upload.result?.state === "written") return upload.result;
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
