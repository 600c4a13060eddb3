import { and, eq, isNull, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import { CHUNK_BYTES, chunkCount, SHA256_BYTES } from "../protocol/checksums.ts";
import { ignoring } from "../protocol/errors.ts";
import { crc32OfBlocks } from "../protocol/s3-checksums.ts";
import { blobs, copies } from "../schema/blobs.ts";
import { findCopies, type Placed } from "../server/core/copies/copies.ts";
import { adoptCopy, type BlobSums, joinSums } from "../server/core/copies/merging.ts";
import { discardCopies } from "../server/core/copies/states.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { bucketOf } from "../server/core/volumes/buckets.ts";
import { asBadCopy, BadCopy, checkSize, sumChunk, takeOutOfService } from "./copies/read-back.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/** Takes the sums of a blob that came with none: a user's object, or a file written through the S3 API. */
export async function sumBlob(step: Step<Subjects["sum"]>): Promise<Outcome> {
  const { ctx, subject, budget } = step;
  const isUnsummed = and(eq(blobs.id, subject.blobId), isNull(blobs.digest));
  const [found] = await findCopies(ctx.db, and(isUnsummed, sql`copies.state in ('checking', 'ready')`));
  if (!found) return "done";
  try {
    const placed = found.blob.chunkSums.length === 0 ? await bindToVersion(step, found) : found;
    const { blob, volume } = placed;
    const first = blob.chunkSums.length / SHA256_BYTES;
    const read: BlobSums[] = [];
    await withinBudget(step, budget.checking, range(first, chunkCount(blob.size)), CHUNK_BYTES, async (chunk) => {
      read[chunk - first] = await sumChunk(ctx, placed, chunk);
    });
    // A server that ignores If-Match must not get a mix of two contents into a version (invariant 1).
    await checkSize(ctx, placed);
    ctx.memory.tally.use(volume.id, { reads: read.length });
    const sums = joinSums([blob, ...read]);
    const isWhole = first + read.length === chunkCount(blob.size);
    if (isWhole && blob.arrivalCrc && !crc32OfBlocks(blob.size, sums.blockSums)?.equals(blob.arrivalCrc)) {
      throw new BadCopy("the store does not hold the bytes that were sent");
    }
    await step.commit<unknown>((tx) =>
      isWhole ? adoptCopy(ctx, tx, placed, sums) : tx.update(blobs).set(sums).where(isUnsummed),
    );
    return isWhole ? "done" : AT_ONCE;
  } catch (error) {
    if (!(error instanceof BadCopy)) throw error;
    if (found.copy.state === "ready") await takeOutOfService(step, found, error.message);
    else await step.commit((tx) => discardCopies(ctx, tx, eq(copies.id, found.copy.id), error.message));
    return "done";
  }
}

/** Where a user's bucket keeps versions and the key may read them, the copy outlives an overwrite. */
async function bindToVersion({ ctx, commit }: Step<unknown>, placed: Placed): Promise<Placed> {
  const { copy, volume } = placed;
  if (!copy.object) return placed;
  const bucket = bucketOf(ctx, volume);
  const { path, etag } = copy.object;
  const { versionId } = await asBadCopy(placed, bucket.head(path, { etag }));
  if (!versionId || !(await bucket.head(path, { versionId }).catch(ignoring("bucket_refused", "not_found"))))
    return placed;
  const object = { path, etag, versionId };
  await commit((tx) => tx.update(copies).set({ object }).where(eq(copies.id, copy.id)));
  return { ...placed, copy: { ...copy, object } };
}
