// The job that checks a copy against its blob's sums. Its reason says which copy, and how much of it to read.
// After the reasons come the steps that they share, which other jobs use too when they read a copy back.

import { createHash } from "node:crypto";
import { and, eq, isNull, type SQL, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import {
  BLOCK_BYTES,
  CHUNK_BYTES,
  CRC_BYTES,
  chunkCount,
  partCount,
  pieceOf,
  SHA256_BYTES,
} from "../protocol/checksums.ts";
import { codeOf, ignoring, messageOf } from "../protocol/errors.ts";
import { clamp } from "../protocol/quantities.ts";
import { crc32OfBlocks } from "../protocol/s3-checksums.ts";
import { blobs, copies } from "../schema/blobs.ts";
import { type BlobSums, BlockSums, joinSums } from "../server/core/blobs/sums.ts";
import type { Context } from "../server/core/context.ts";
import { acceptCopy, adoptCopy, confirmCopy } from "../server/core/copies/checks.ts";
import { findCopiesInAnyForm, isCopyIn, objectKey, type Placed } from "../server/core/copies/copies.ts";
import { isAwaited } from "../server/core/copies/form-waits.ts";
import { BASE_HAS_GONE, lossIn, readCopy, sizeOfCopy } from "../server/core/copies/objects.ts";
import { wholeParts } from "../server/core/copies/parts.ts";
import { pulseOf } from "../server/core/copies/pulse.ts";
import { quarantine, rejectCopy, requestRecheck } from "../server/core/copies/repair.ts";
import { updateCopies } from "../server/core/copies/states.ts";
import { fromNow, type Transaction } from "../server/core/database.ts";
import { STUCK_AFTER_FAILURES, type WithReason } from "../server/core/jobs/queue.ts";
import { requestsToWrite } from "../server/core/memory/tally.ts";
import { storeNamed } from "../server/core/stores.ts";
import { bucketOf } from "../server/core/volumes/buckets.ts";
import { WeightsHeader } from "./index-weights.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

type Subject = WithReason<"verify" | "sum" | "recheck" | "scrub">;
type CheckStep = Step<Subject>;

/** The scrub's pauses when it finds nothing to do, and between steps. Small files would otherwise cost thousands of requests a second. */
const SCRUB = { leastIdleMs: 1000, mostIdleMs: 60_000, leastPauseMs: 20, mostChunks: 8 };

export async function check(step: CheckStep): Promise<Outcome> {
  const { ctx, subject } = step;
  const [placed] = await findCopiesInAnyForm(ctx.db, isToCheck(ctx, subject));
  if (subject.reason === "scrub") return scrub(step, placed);
  if (!placed) return "done";
  try {
    if (subject.reason === "recheck") return await recheck(step, placed, subject.chunk);
    return await (subject.reason === "verify" ? verify(step, placed) : takeSums(step, placed));
  } catch (error) {
    if (!(error instanceof BadCopy)) throw error;
    await takeOutOfService(step, placed, error.message);
    return "done";
  }
}

function isToCheck({ configuration }: Context, subject: Subject): SQL | undefined {
  switch (subject.reason) {
    case "verify":
      return isCopyIn("checking", subject.copyId);
    case "recheck":
      return isCopyIn("ready", subject.copyId);
    case "sum":
      return sql`blobs.id = ${subject.blobId} and digest is null and state in ('checking', 'ready')`;
    case "scrub":
      return sql`copies.id = (
        select id from copies where store_name = ${subject.store} and state = 'ready'
          and checked_at < ${fromNow(-configuration.policy.scrubIntervalMs)} order by checked_at limit 1)`;
  }
}

/** Completes the upload of a new copy whose digest is known, and reads it back. Only then is it ready (invariant 2). */
async function verify(step: CheckStep, placed: Placed): Promise<Outcome> {
  const { ctx } = step;
  const { copy, blob, volume } = placed;
  if (copy.checkedSums.length === 0) await completeCopy(ctx, placed);
  // A replica's check is the end of its fill, and a fill may be waiting for a form's.
  const isUrgent = copy.role === "replica" || (copy.blockIndex !== null && (await isAwaited(ctx.db, copy)));
  const reading = { ...step, isUrgent };
  if (!(await readBack(reading, placed, (tx, blockSums) => acceptCopy(ctx, tx, placed, blockSums)))) return AT_ONCE;
  ctx.memory.tally.use(volume.id, { writes: requestsToWrite(copy.size), reads: chunkCount(blob.size) });
  return "done";
}

/** Takes the sums of a blob that came with none: a user's object, or a file written through the S3 API. */
async function takeSums(step: CheckStep, found: Placed): Promise<Outcome> {
  const { ctx } = step;
  const placed = found.blob.chunkSums.length === 0 ? await bindToVersion(step, found) : found;
  const { blob, volume } = placed;
  const { read, isWhole } = await readChunks(step, placed, blob.blockSums);
  // A server that ignores If-Match must not get a mix of two contents into a version (invariant 1).
  await checkSize(ctx, placed);
  ctx.memory.tally.use(volume.id, { reads: read.length });
  const sums = joinSums([blob, ...read]);
  if (isWhole && blob.arrivalCrc && !crc32OfBlocks(blob.size, sums.blockSums)?.equals(blob.arrivalCrc))
    throw new BadCopy("the store does not hold the bytes that were sent");
  const isUnsummed = and(eq(blobs.id, blob.id), isNull(blobs.digest));
  await step.commit<unknown>((tx) =>
    isWhole ? adoptCopy(ctx, tx, placed, sums) : tx.update(blobs).set(sums).where(isUnsummed),
  );
  return isWhole ? "done" : AT_ONCE;
}

/** Where a user's bucket keeps versions and the key may read them, the copy outlives an overwrite. */
async function bindToVersion({ ctx, commit }: CheckStep, placed: Placed): Promise<Placed> {
  const { copy, volume } = placed;
  if (!copy.object) return placed;
  const bucket = bucketOf(ctx, volume);
  const { path, etag } = copy.object;
  const { versionId } = await bucket.head(path, { etag }).catch(asBadCopy(placed));
  if (!versionId || !(await bucket.head(path, { versionId }).catch(ignoring("bucket_refused", "not_found"))))
    return placed;
  const object = { path, etag, versionId };
  await commit((tx) => updateCopies(tx, eq(copies.id, copy.id), { object }));
  return { ...placed, copy: { ...copy, object } };
}

/** Checks the one chunk that a reader has complained of. */
async function recheck({ ctx, failures }: CheckStep, placed: Placed, chunk: number): Promise<Outcome> {
  try {
    await withSecondTry(() => checkSize(ctx, placed).then(() => sumChunk(ctx, placed, chunk)));
    return "done";
  } catch (error) {
    // A replica or a compact copy that a healthy store keeps failing to give is as good as lost. A home copy gets the benefit of the doubt.
    if (error instanceof BadCopy || placed.copy.role === "home" || failures < STUCK_AFTER_FAILURES) throw error;
    await storeNamed(ctx, placed.volume.store).probe();
    throw new BadCopy(`it cannot be read (${messageOf(error)})`);
  }
}

/** Reads a store's copies again, the longest unchecked first, and pauses so as to keep to the policy's rate. */
async function scrub(step: CheckStep, placed: Placed | undefined): Promise<Outcome> {
  const { scrubIntervalMs, scrubBytesPerSecond } = step.ctx.configuration.policy;
  if (!placed) return { againInMs: clamp(scrubIntervalMs / 4, SCRUB.leastIdleMs, SCRUB.mostIdleMs) };
  const { id, size, checkedSums } = placed.copy;
  const chunks = clamp(Math.floor(scrubBytesPerSecond / CHUNK_BYTES), 1, SCRUB.mostChunks);
  await rereadCopy(step, placed, chunks).catch(async (error: unknown) => {
    if (error instanceof BadCopy) return takeOutOfService(step, placed, error.message);
    if (step.failures < STUCK_AFTER_FAILURES) throw error;
    // One copy that cannot be read must not keep the scrub from the others.
    await requestRecheck(step.ctx, placed, (checkedSums.length / CRC_BYTES) * BLOCK_BYTES);
    await step.commit((tx) => updateCopies(tx, eq(copies.id, id), { checkedAt: sql`now()` }));
  });
  const pauseMs = (1000 * Math.min(size, chunks * CHUNK_BYTES)) / scrubBytesPerSecond;
  return { againInMs: Math.max(SCRUB.leastPauseMs, pauseMs) };
}

/** The copy itself is wrong, as the store tells it. Any doubt is an ordinary error, and the job tries again. */
export class BadCopy extends Error {}

/** For a `catch`: turns the store's word that an object is gone into a verdict on the copy. */
function asBadCopy(placed: Placed): (error: unknown) => never {
  return (error) => {
    const loss = lossIn(placed, error);
    throw loss ? new BadCopy(loss) : error;
  };
}

/** What a check found wrong with a copy, if anything. */
export async function flawIn(check: Promise<unknown>): Promise<string | undefined> {
  return check.then(
    () => undefined,
    (error: unknown) => (error instanceof BadCopy ? error.message : Promise.reject(error)),
  );
}

/** A copy in service is bad only if a check says so twice in a row. One failure could be the network's doing. */
export async function withSecondTry(check: () => Promise<unknown>): Promise<void> {
  if (await flawIn(check())) await check();
}

export async function takeOutOfService({ ctx, commit }: Step<unknown>, placed: Placed, problem: string): Promise<void> {
  const { id, state, role } = placed.copy;
  const isNew = state === "checking";
  const fields = { copy: id, role, volume: placed.volume.name, problem };
  if (problem === BASE_HAS_GONE) ctx.log("info", "a delta is discarded", fields);
  else ctx.log("warn", isNew ? "a new copy failed its check" : "a copy is bad", fields);
  await commit((tx) => (isNew ? rejectCopy : quarantine)(ctx, tx, placed, problem));
}

export async function checkSize(ctx: Context, placed: Placed): Promise<void> {
  const size = await sizeOfCopy(ctx, placed).catch(asBadCopy(placed));
  if (size !== placed.copy.size) throw new BadCopy(`its object has ${size} bytes, not ${placed.copy.size}`);
}

/** Reads one chunk of a copy and gives its sums. If the blob has a digest, the chunk's SHA-256 must match it. */
export async function sumChunk(
  ctx: Context,
  placed: Placed,
  chunk: number,
  also?: (piece: Uint8Array) => void,
): Promise<BlobSums> {
  const { blob, copy, volume } = placed;
  const bytes = pieceOf(blob.size, CHUNK_BYTES, chunk);
  const hash = createHash("sha256");
  const blocks = new BlockSums(bytes.length, ctx.crc32);
  // Weights are indexed at a blob's first check.
  const header = chunk === 0 && blob.blockSums.length === 0 ? new WeightsHeader() : undefined;
  try {
    for await (const piece of readCopy(ctx, placed, bytes, "borrowed")) {
      hash.update(piece);
      blocks.update(piece);
      also?.(piece);
      header?.take(piece);
    }
    const chunkSums = hash.digest();
    const expected = blob.chunkSums.subarray(chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES);
    if (blob.digest !== null && !chunkSums.equals(expected)) {
      const of = copy.object ? ` of ${bucketOf(ctx, volume).addressOf(copy.object.path)}` : "";
      throw new BadCopy(`the chunk at byte ${bytes.offset}${of} has the wrong SHA-256`);
    }
    await header?.index(ctx, placed);
    return { chunkSums, blockSums: blocks.sums };
  } catch (error) {
    // Every check asks for the size of the copy's own object too, which tells if that is what has gone.
    if (copy.baseMap && codeOf(error) === "not_found") throw new BadCopy(BASE_HAS_GONE);
    return asBadCopy(placed)(error);
  }
}

/** Reads as many chunks as one step allows, after those that earlier steps read, whose CRC32s are `before`. */
async function readChunks(
  step: Step<unknown>,
  placed: Placed,
  before: Buffer,
  mostChunks = Number.POSITIVE_INFINITY,
): Promise<{ read: BlobSums[]; isWhole: boolean }> {
  const [first, count] = [chunkCount((before.length / CRC_BYTES) * BLOCK_BYTES), chunkCount(placed.blob.size)];
  const wanted = range(first, Math.min(count, first + mostChunks));
  const read: BlobSums[] = [];
  const pulse = pulseOf(step.ctx, placed);
  await withinBudget(step, step.budget.checking, wanted, Math.min(placed.blob.size, CHUNK_BYTES), async (chunk) => {
    await pulse();
    read[chunk - first] = await sumChunk(step.ctx, placed, chunk);
  });
  return { read, isWhole: first + read.length === count };
}

/** Goes on with a copy's check for one step, and saves how far it got. True if it ended, and `onPassed` has committed. */
async function readBack(
  step: Step<unknown>,
  placed: Placed,
  onPassed: (tx: Transaction, blockSums: Buffer) => Promise<void>,
  mostChunks?: number,
): Promise<boolean> {
  const { id, state, checkedSums: before } = placed.copy;
  const { read, isWhole } = await readChunks(step, placed, before, mostChunks);
  const checkedSums = Buffer.concat([before, joinSums(read).blockSums]);
  const isAsRead = isCopyIn(state, id);
  await step.commit((tx) => (isWhole ? onPassed(tx, checkedSums) : updateCopies(tx, isAsRead, { checkedSums })));
  return isWhole;
}

/** Goes on reading a ready or damaged copy again for one step. */
export function rereadCopy(step: Step<unknown>, placed: Placed, mostChunks?: number): Promise<void> {
  return withSecondTry(async () => {
    await checkSize(step.ctx, placed);
    await readBack(step, placed, (tx) => confirmCopy(step.ctx, tx, placed), mostChunks);
  });
}

/** Invariant 3: completion kills the upload id first, so no URL can change the bytes once they have been read. */
export async function completeCopy(ctx: Context, placed: Placed): Promise<void> {
  const { copy, volume } = placed;
  const store = storeNamed(ctx, volume.store);
  const upload = { key: objectKey(copy.id), uploadId: copy.uploadId ?? "" };
  const parts = wholeParts(copy.size, (await store.listParts(upload).catch(ignoring("not_found"))) ?? []);
  if (parts.length === partCount(copy.size)) return store.completeUpload(upload, parts);
  // With no parts to join, either the upload is lost, or an earlier step has joined them and may have got no further.
  await checkSize(ctx, placed);
  await store.abortUploads(upload.key);
}
