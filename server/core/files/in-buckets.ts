// Writes and deletions in a user's bucket, with that bucket's own semantics. They happen only when a caller asks.
// The audit log is written first, because the retry of a request that died would find nothing left to do or to log.

import { inParallel } from "../../../protocol/batches.ts";
import { partCount, partOf } from "../../../protocol/checksums.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { checkPath, pathsOf } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { BucketUpload, BucketUploadRequest, DeleteRequest, FileCount } from "../../../protocol/wire/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import { countWrites, logDeletion, uncountWrite, withdrawDeletion } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { missingParts, wholeParts } from "../copies/parts.ts";
import { signingAt } from "../copies/signing.ts";
import { requestsToWrite } from "../memory/tally.ts";
import { PARTS_PER_REQUEST } from "../uploads/parts.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { checkCondition, contentTypeOf, fileAt, filesAt } from "./lookup.ts";
import { checkUnneeded, isNeededAs, releaseObjects } from "./needed-objects.ts";

/** The metadata in which an object carries the digest of the file that a client copied there. */
const DIGEST_METADATA = "warmstart-digest";

/** For a `catch`: takes back the audit entry if the bucket refused. After any other failure it may have obeyed. */
function ifRefused(withdraw: () => Promise<unknown> | false): (error: unknown) => Promise<never> {
  return async (error) => {
    if (["bucket_refused", "precondition_failed", "not_found"].includes(codeOf(error) ?? "")) await withdraw();
    throw error;
  };
}

/** Tells a writer which parts of a file to send. It is asked again afterwards, and then completes the object. */
export async function advanceBucketUpload(
  ctx: Context,
  caller: Caller,
  name: string,
  request: BucketUploadRequest,
  origin: string,
): Promise<BucketUpload> {
  const { path, size, digest, uploadId, contentType = contentTypeOf(path) } = request;
  checkPath(path);
  const volume = await volumeFor(ctx.db, caller, name, "write", [path]);
  if (volume.kind !== "external")
    throw new WarmstartError("invalid", `"${name}" is not an external volume.`, "Use its route for writes.");
  const bucket = bucketOf(ctx, volume);
  const current = await fileAt(ctx, volume, path);
  const isThere =
    current?.size === size &&
    (current.metadata?.[DIGEST_METADATA] === digest || (await isNeededAs(ctx, volume, current, digest)));
  const resumed = uploadId === undefined ? undefined : { key: path, uploadId };
  const listed = resumed && (await bucket.listParts(resumed).catch(ignoring("not_found")));
  // The upload has been completed, and the answer to that was lost.
  if (resumed && !listed && isThere) return { state: "written", parts: [] };

  const attributes = { contentType, metadata: { [DIGEST_METADATA]: digest } };
  try {
    checkCondition(name, request, current);
    if (isThere && !listed) return { state: "unchanged", parts: [] };
    const parts = wholeParts(size, listed ?? []);
    if (parts.length < partCount(size)) {
      if (current && !listed) await checkUnneeded(ctx, caller, volume, [path]);
      const upload = resumed && listed ? resumed : { key: path, uploadId: await bucket.createUpload(path, attributes) };
      const signing = signingAt(ctx, origin);
      const next = missingParts(size, parts).slice(0, PARTS_PER_REQUEST);
      const signed = next.map(async (part) => ({
        ...partOf(size, part),
        url: await bucket.signPart(upload, part, signing),
      }));
      return { state: "sending", uploadId: upload.uploadId, parts: await Promise.all(signed) };
    }
    if (current) await releaseObjects(ctx, caller, volume, [path]);
    const entryId = await countWrites(ctx, ctx.db, caller, volume, [path]);
    const writing =
      resumed && size > 0
        ? bucket.completeUpload(resumed, parts, request)
        : bucket.put(path, undefined, attributes, request);
    await writing.catch(ifRefused(() => uncountWrite(ctx, entryId)));
    ctx.memory.tally.use(volume.id, { writes: requestsToWrite(size) });
    return { state: "written", parts: [] };
  } catch (error) {
    if (resumed && ["precondition_failed", "in_use"].includes(codeOf(error) ?? "")) await bucket.abortUpload(resumed);
    throw error;
  }
}

export async function deleteObjectsOf(
  ctx: Context,
  caller: Caller,
  volume: VolumeRow,
  files: DeleteRequest["files"],
): Promise<FileCount> {
  const found = await filesAt(ctx, volume, pathsOf(files));
  for (const file of files.filter(({ path }) => found.has(path)))
    checkCondition(volume.name, file, found.get(file.path)?.file);
  const deleted = [...found.values()].filter(({ file }) => !file.path.endsWith("/"));
  const count = { files: deleted.length, bytes: sum(deleted, ({ file }) => file.size) };
  const [first, ...others] = found.keys();
  if (first === undefined) return count;
  await releaseObjects(ctx, caller, volume, [first, ...others]);
  const bucket = bucketOf(ctx, volume);
  const entryId = await logDeletion(ctx.db, caller, volume, [first, ...others], count);
  // One goes ahead of the rest, so that a key which may not delete leaves no entry.
  await bucket.delete(first).catch(ifRefused(() => entryId !== undefined && withdrawDeletion(ctx.db, entryId)));
  await inParallel(others, STORE_CALLS_AT_ONCE, (path) => bucket.delete(path));
  ctx.memory.tally.use(volume.id, { writes: found.size });
  return count;
}
