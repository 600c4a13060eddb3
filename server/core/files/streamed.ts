// The uploads of kind `stream`: one file, whose bytes pass through the service, as the S3 API's do. It is readable as
// soon as it is committed. Until a job has digested it, reads are checked against the sums taken on its way in.

import { eq, type SQL, sql } from "drizzle-orm";
import { checkKey, checkPath } from "../../../protocol/paths.ts";
import type { Condition } from "../../../protocol/wire/files.ts";
import { blobs, IS_PLAIN } from "../../../schema/blobs.ts";
import type { FileRow } from "../../../schema/files.ts";
import type { PartRow, Streamed } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Attributes } from "../../stores/objects.ts";
import type { ByteStream } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { countWrites } from "../audit/log.ts";
import { markForCollection } from "../blobs/blobs.ts";
import { BlockSums, crc32OfRuns } from "../blobs/sums.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { objectKey } from "../copies/copies.ts";
import { addCopies, moveCopies } from "../copies/states.ts";
import { only, type Transaction, transact } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { storeNamed } from "../stores.ts";
import { abandonUpload, addUpload, blobsIn, closeUpload, touchUpload } from "../uploads/lifecycle.ts";
import { addToManifest, keepEmptyBlob } from "../uploads/manifest.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { makeRoom, prepareRoom } from "../volumes/room.ts";
import { checkWritable, putFiles } from "./changes.ts";
import { checkCondition, fileAt, rowsAt } from "./lookup.ts";
import { releaseObjects } from "./needed-objects.ts";
import type { ReadableFile } from "./reading.ts";

export interface FileAddress {
  volume: string;
  path: string;
}

/** A body that fails before its last piece unless all of it is right. */
export interface CheckedBody {
  bytes: ByteStream;
  length: number;
  /** Once it has been read. */
  sums(): Pick<PartRow, "md5" | "checksum">;
}

export type Destination = Attributes & FileAddress;

/** Only an empty file may end in a slash, with which an S3 client marks a folder. */
export async function writableVolume(ctx: Context, caller: Caller, address: FileAddress, size = 1): Promise<VolumeRow> {
  const volume = await volumeFor(ctx.db, caller, address.volume, "write", [address.path]);
  (size === 0 ? checkKey : checkPath)(address.path);
  return volume;
}

/** Fails early what the commit would refuse. Some providers ignore conditions, so for a user's bucket it may be the only check. */
export async function checkAhead(ctx: Context, volume: VolumeRow, path: string, condition: Condition): Promise<void> {
  const file = { path, ...condition };
  if (volume.kind !== "external") await checkWritable(ctx.db, volume, [file]);
  else if (condition.ifAbsent || condition.ifEtag) checkCondition(volume.name, file, await fileAt(ctx, volume, path));
}

/** Often enough that a slow body is never taken for an abandoned one. */
const TOUCH_EVERY_MS = 60_000;

/** Passes a body on to the store. Once it has ended, `arrivalSums` holds its sums. */
export function relayed(
  ctx: Context,
  caller: Caller,
  id: string,
  body: CheckedBody,
): { bytes: ByteStream; arrivalSums: Buffer } {
  const arrived = new BlockSums(body.length, ctx.crc32);
  async function* bytes(): ByteStream {
    let touchedAt = ctx.now();
    for await (const piece of body.bytes) {
      arrived.update(piece);
      yield piece;
      if (ctx.now() - touchedAt < TOUCH_EVERY_MS) continue;
      touchedAt = ctx.now();
      await touchUpload(ctx.db, caller, id);
    }
  }
  return { bytes: bytes(), arrivalSums: arrived.runs };
}

/** Opens the upload, with a blob and a copy of `size` bytes unless the volume is a user's bucket. */
export async function openStreamed(
  ctx: Context,
  caller: Caller,
  volume: VolumeRow,
  streamed: Streamed,
  size: number,
): Promise<{ id: string; key: string }> {
  const { accountId, keyId } = caller;
  await ctx.pacer?.turn();
  const verified = await prepareRoom(ctx, volume, size);
  return transact(ctx, async (tx) => {
    const { id } = await addUpload(tx, { kind: "stream", accountId, keyId, homeId: volume.id, streamed });
    if (volume.kind === "external") return { id, key: streamed.path };
    await makeRoom(ctx, tx, await lockVolume(tx, volume.id), size, verified);
    const blobId = only(await tx.insert(blobs).values({ accountId, size }).returning()).id;
    await addToManifest(tx, id, [{ path: streamed.path, blobId }]);
    const copy = only(await addCopies(tx, [{ blobId, volumeId: volume.id, role: "home", size }]));
    return { id, key: objectKey(copy.id) };
  });
}

/** True of the row in `copies` that a stream is writing. */
export function isCopyOf(uploadId: string): SQL {
  return sql`state = 'writing' and ${IS_PLAIN} and blob_id = (${blobsIn(uploadId)})`;
}

/** What the service has seen of a file on its way in. */
export type Arrived = Pick<typeof blobs.$inferInsert, "size" | "arrivalCrc" | "arrivalSums">;

/** Makes the file visible, once its object is whole in the store. A repeat changes nothing. */
export function commitStreamed(
  ctx: Context,
  caller: Caller,
  id: string,
  { etag, checksum, ...arrived }: Arrived & Pick<FileRow, "etag" | "checksum">,
  condition: Condition,
): Promise<void> {
  return transact(ctx, async (tx) => {
    const upload = await touchUpload(tx, caller, id);
    if (upload.result || !upload.streamed) return;
    const { path, contentType, metadata } = upload.streamed;
    const volume = await lockVolume(tx, upload.homeId);
    if (volume.kind !== "external") {
      // An empty file gets the account's one empty blob, and its own is then unreferenced.
      await markForCollection(tx, blobsIn(id));
      const blobId =
        arrived.size === 0 ? await keepEmptyBlob(tx, caller.accountId) : await acceptStreamed(tx, volume, id, arrived);
      await putFiles(ctx, tx, volume, [{ path, blobId, etag, contentType, metadata, checksum, ...condition }]);
    }
    await countWrites(ctx, tx, caller, volume, [path]);
    await closeUpload(tx, upload, { state: "written", unchanged: [], etag });
  });
}

/** Invariant 2: every byte was checked on its way in, and is checked again on its way out, and by the job that sums it. */
async function acceptStreamed(tx: Transaction, volume: VolumeRow, uploadId: string, arrived: Arrived): Promise<string> {
  const sizes = { size: arrived.size, writtenBytes: arrived.size };
  const { blobId } = only(await moveCopies(tx, "acceptStreamed", isCopyOf(uploadId), sizes).returning());
  await tx.update(blobs).set(arrived).where(eq(blobs.id, blobId));
  await enqueue(tx, [newJob("sum", { blobId }, volume)]);
  return blobId;
}

/** Writes one file in one request, and gives its etag. */
export async function putStreamed(
  ctx: Context,
  caller: Caller,
  destination: Destination,
  incoming: CheckedBody,
  condition: Condition,
): Promise<string> {
  const { path, contentType, metadata } = destination;
  const { bytes, length: size } = incoming;
  const volume = await writableVolume(ctx, caller, destination, size);
  await checkAhead(ctx, volume, path, condition);
  ctx.memory.tally.use(volume.id, { writes: 1 });
  if (size === 0) for await (const _ of bytes);
  if (volume.kind === "external") {
    await releaseObjects(ctx, caller, volume, [path]);
    const etag = await bucketOf(ctx, volume).put(path, size === 0 ? undefined : incoming, destination, condition);
    await countWrites(ctx, ctx.db, caller, volume, [path]);
    return etag;
  }
  const { id, key } = await openStreamed(ctx, caller, volume, { path, contentType, metadata }, size);
  try {
    const { arrivalSums, bytes: onward } = relayed(ctx, caller, id, incoming);
    if (size > 0) await storeNamed(ctx, volume.store).putObject(key, onward, size);
    const { md5: etag, checksum } = incoming.sums();
    const arrivalCrc = crc32OfRuns(arrivalSums);
    await commitStreamed(ctx, caller, id, { size, etag, checksum, arrivalSums, arrivalCrc }, condition);
    return etag;
  } catch (error) {
    await abandonUpload(ctx, caller, id).catch(() => {});
    throw error;
  }
}

/** Copies a file, and gives the copy's etag. Inside one global or network volume no bytes move, and `read` is not called. */
export async function copyFile(
  ctx: Context,
  caller: Caller,
  { file, volumeId }: ReadableFile,
  destination: Destination,
  condition: Condition,
  read: () => Promise<CheckedBody>,
): Promise<string> {
  const volume = await writableVolume(ctx, caller, destination, file.size);
  const { path, contentType, metadata } = destination;
  const shareBlob = async (tx: Transaction): Promise<boolean> => {
    await lockVolume(tx, volume.id);
    const { blobId, etag, checksum } = (await rowsAt(tx, volume.id, [file.path])).get(file.path) ?? {};
    // The source may have changed since the caller found it.
    if (!blobId || etag !== file.etag) return false;
    await putFiles(ctx, tx, volume, [{ path, blobId, etag, contentType, metadata, checksum, ...condition }]);
    await countWrites(ctx, tx, caller, volume, [path]);
    return true;
  };
  if (volume.id === volumeId && volume.kind !== "external" && (await transact(ctx, shareBlob))) return file.etag;
  return putStreamed(ctx, caller, destination, await read(), condition);
}
