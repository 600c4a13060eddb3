import { and, isNull, sql } from "drizzle-orm";
import { range } from "../../../protocol/batches.ts";
import { CHUNK_BYTES, chunkCount, partCount, partOf, partSize, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { ignoring } from "../../../protocol/errors.ts";
import { type BlobRow, copies, IS_PLAIN } from "../../../schema/blobs.ts";
import type { StoredPart, UploadRef } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { arrayOf, rows } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { badCopyCount, isCopyIn, objectKey, type Placed } from "./copies.ts";
import { discardCopies, updateCopies } from "./states.ts";

export interface OpenUpload {
  upload: UploadRef;
  /** The numbers of the parts that the store lacks. */
  missing: number[];
}

/** A ready copy or a piece in the same store that holds a part's bytes at `offset`. */
export interface PartSource {
  key: string;
  offset: number;
}

/** The listed parts that belong to a blob of this size. One of the wrong length has to be sent again. */
export function wholeParts(size: number, listed: StoredPart[]): StoredPart[] {
  return listed.filter(({ part, size: length }) => part <= partCount(size) && length === partOf(size, part).length);
}

export function missingParts(size: number, listed: StoredPart[]): number[] {
  const present = new Set(wholeParts(size, listed).map(({ part }) => part));
  return range(1, partCount(size) + 1).filter((part) => !present.has(part));
}

/**
 * Starts or resumes the upload of a copy that is being written. The store's own list of parts shows its
 * progress. Gives nothing if the copy has changed meanwhile, and the caller should look again.
 */
export async function openUpload(ctx: Context, { copy, volume }: Placed): Promise<OpenUpload | undefined> {
  const store = storeNamed(ctx, volume.store);
  const key = objectKey(copy.id);

  const stillWriting = isCopyIn("writing", copy.id);
  if (copy.uploadId === null) {
    const uploadId = await store.createUpload(key);
    const won = await updateCopies(ctx.db, and(stillWriting, isNull(copies.uploadId)), { uploadId }).returning();
    if (won.length > 0) return { upload: { key, uploadId }, missing: missingParts(copy.size, []) };
    // Completing or deleting a copy ends all its uploads, but this one may have come after that.
    await store.abortUpload({ key, uploadId });
    return undefined;
  }
  const upload = { key, uploadId: copy.uploadId };
  const listed = await store.listParts(upload).catch(ignoring("not_found"));
  if (!listed) {
    // Stores purge old uploads. The next try gets a new copy, and so a new key.
    await discardCopies(ctx, ctx.db, stillWriting);
    return undefined;
  }
  return { upload, missing: missingParts(copy.size, listed) };
}

function chunkSumsOf(blob: BlobRow, part: number): string {
  const { offset, length } = partOf(blob.size, part);
  const start = (offset / CHUNK_BYTES) * SHA256_BYTES;
  return blob.chunkSums.toString("hex", start, start + chunkCount(length) * SHA256_BYTES);
}

/** Finds which of these parts the copy's store already holds for the same account, as it does after a fine-tune. */
export async function findPartSources(
  ctx: Context,
  { blob, volume }: Placed,
  parts: number[],
): Promise<Map<number, PartSource>> {
  // After a bad copy, the source of a part may be what spoilt it. A worker's claim gets no part that it has not sent.
  if (blob.size <= CHUNK_BYTES || blob.claimant !== "" || (await badCopyCount(ctx.db, volume.id, blob.id)) > 0)
    return new Map();
  const width = sql.raw(String(SHA256_BYTES));
  const isOneChunk = partSize(blob.size) === CHUNK_BYTES;
  const sums = parts.map((part) => chunkSumsOf(blob, part));
  const found = await rows<{ at: number; copy: string; position: number }>(
    ctx.db,
    sql`
      select wanted.at::int, source.* from unnest(${arrayOf(sums, "text")}) with ordinality wanted(sums, at)
      cross join lateral (
        select c.id as copy, k.position from chunks k
        join blobs b on b.id = k.blob_id
        join copies c on c.blob_id = b.id and c.state = 'ready' and ${IS_PLAIN}
        join volumes v on v.id = c.volume_id and v.store = ${volume.store} and v.account_id = ${volume.accountId}
        where k.sha256 = substring(decode(sums, 'hex') for ${width})
          and (${isOneChunk} or substring(b.chunk_sums from k.position * ${width} + 1 for length(sums) / 2) = decode(sums, 'hex'))
        limit 1
      ) source`,
  );
  const sources = new Map<number, PartSource>();
  for (const { at, copy, position } of found)
    sources.set(parts[at - 1] ?? 0, { key: objectKey(copy), offset: position * CHUNK_BYTES });
  return sources;
}

/** Makes a part inside the store. False if that fails, and the part has to be sent after all. */
export function copyPartWithinStore(
  ctx: Context,
  { blob, volume }: Placed,
  upload: UploadRef,
  part: number,
  source: PartSource,
): Promise<boolean> {
  const bytes = { offset: source.offset, length: partOf(blob.size, part).length };
  const copied = storeNamed(ctx, volume.store).copyPart(upload, part, source.key, bytes);
  return copied.then(() => true).catch(() => false);
}
