// A streamed file that comes in parts. Each part goes to the store as a part of one upload there.

import { createHash } from "node:crypto";
import { and, eq, sql } from "drizzle-orm";
import { checkFileSize } from "../../../protocol/bounds.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { isUuid } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import { combineCrcs, type WantedChecksum } from "../../../protocol/s3-checksums.ts";
import type { Condition } from "../../../protocol/wire/files.ts";
import type { FileRow } from "../../../schema/files.ts";
import { type PartRow, type UploadRow, uploadParts, uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Bucket } from "../../stores/bucket.ts";
import { unquoted } from "../../stores/objects.ts";
import type { Store, StoredPart, UploadRef } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { crc32OfRuns } from "../blobs/sums.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { updateCopies } from "../copies/states.ts";
import { type Database, only, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { abandonUpload, isBegunBy, touchUpload } from "../uploads/lifecycle.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { makeRoom, prepareRoom } from "../volumes/room.ts";
import { contentTypeOf } from "./lookup.ts";
import { checkUnneeded, releaseObjects } from "./needed-objects.ts";
import {
  type Arrived,
  type CheckedBody,
  checkAhead,
  commitStreamed,
  type Destination,
  type FileAddress,
  isCopyOf,
  openStreamed,
  relayed,
  writableVolume,
} from "./streamed.ts";

export type UploadedPart = PartRow;

export interface Multipart {
  id: string;
  volume: VolumeRow;
  path: string;
  upload: UploadRef;
  wanted?: WantedChecksum;
  /** Set once it has been completed. */
  etag?: string;
}

function noSuchUpload(): WarmstartError {
  const message = "There is no such upload. It has been completed or aborted, or has expired.";
  return new WarmstartError("no_such_upload", message);
}

/** `touchUpload`, with the error that an S3 client expects. */
async function touchMultipart(db: Database, caller: Caller, id: string, state?: "open"): Promise<UploadRow> {
  const upload = isUuid(id) && (await touchUpload(db, caller, id, state).catch(ignoring("not_found")));
  if (upload && upload.kind === "stream") return upload;
  throw noSuchUpload();
}

export async function beginMultipart(
  ctx: Context,
  caller: Caller,
  destination: Destination,
  wanted?: WantedChecksum,
): Promise<string> {
  const { path, contentType, metadata } = destination;
  const volume = await writableVolume(ctx, caller, destination);
  await checkAhead(ctx, volume, path, {});
  if (volume.kind === "external") await checkUnneeded(ctx, caller, volume, [path]);
  const { id, key } = await openStreamed(ctx, caller, volume, { path, contentType, metadata }, 0);
  // Only a user's bucket gets the file's type and metadata. An object in our stores may come to hold many files.
  const uploadId = await storageOf(ctx, volume).createUpload(key, volume.kind === "external" ? destination : undefined);
  const streamed = { path, contentType, metadata, wanted, upload: { key, uploadId } };
  await ctx.db.update(uploads).set({ streamed }).where(eq(uploads.id, id));
  return id;
}

export async function findMultipart(
  ctx: Context,
  caller: Caller,
  address: FileAddress & { id: string },
  state?: "open",
): Promise<Multipart> {
  const volume = await writableVolume(ctx, caller, address);
  const { id, homeId, streamed, result } = await touchMultipart(ctx.db, caller, address.id, state);
  if (!streamed?.upload || homeId !== volume.id || streamed.path !== address.path) throw noSuchUpload();
  const etag = result?.state === "written" ? result.etag : undefined;
  return { id, volume, path: streamed.path, upload: streamed.upload, wanted: streamed.wanted, etag };
}

function storageOf(ctx: Context, volume: VolumeRow): Bucket | Store {
  return volume.kind === "external" ? bucketOf(ctx, volume) : storeNamed(ctx, volume.store);
}

export async function putPart(
  ctx: Context,
  caller: Caller,
  { id, volume, upload }: Multipart,
  number: number,
  incoming: CheckedBody,
): Promise<PartRow> {
  const size = incoming.length;
  const { bytes, arrivalSums } = relayed(ctx, caller, id, incoming);
  // The file's size is not known ahead, so on a volume that can fill up, its copy reserves room part by part.
  const takesRoom = volume.size !== null;
  const growCopy = async (db: Database, by: number): Promise<void> => {
    if (takesRoom) await updateCopies(db, isCopyOf(id), { size: sql`size + ${by}` });
  };
  if (takesRoom) {
    const verified = await prepareRoom(ctx, volume, size);
    await transact(ctx, async (tx) => {
      await touchMultipart(tx, caller, id, "open");
      await makeRoom(ctx, tx, await lockVolume(tx, volume.id), size, verified);
      await growCopy(tx, size);
    });
  }
  let storeEtag = "";
  try {
    if (size === 0) for await (const _ of bytes);
    else storeEtag = await storageOf(ctx, volume).putPart(upload, number, bytes, size);
  } catch (error) {
    await growCopy(ctx.db, -size);
    throw codeOf(error) === "not_found" ? noSuchUpload() : error;
  }
  ctx.memory.tally.use(volume.id, { writes: 1 });
  const part = { uploadId: id, number, size, storeEtag, arrivalSums, crc32: crc32OfRuns(arrivalSums) };
  return transact(ctx, async (tx) => {
    await touchMultipart(tx, caller, id, "open");
    const isSame = and(eq(uploadParts.uploadId, id), eq(uploadParts.number, number));
    const [replaced] = await tx.delete(uploadParts).where(isSame).returning();
    if (replaced) await growCopy(tx, -replaced.size);
    const values = { ...part, ...incoming.sums() };
    return only(await tx.insert(uploadParts).values(values).returning());
  });
}

export function partsOf(db: Database, { id }: Multipart): Promise<PartRow[]> {
  return db.select().from(uploadParts).where(eq(uploadParts.uploadId, id)).orderBy(uploadParts.number);
}

/** Joins the chosen parts, makes the file visible, and gives its etag. */
export async function completeMultipart(
  ctx: Context,
  caller: Caller,
  { id, volume, path, upload }: Multipart,
  chosen: PartRow[],
  checksum: FileRow["checksum"],
  condition: Condition,
): Promise<string> {
  await checkAhead(ctx, volume, path, condition);
  const arrived = sumsOfWhole(chosen);
  checkFileSize(arrived.size, JSON.stringify(path));
  const nonEmpty = chosen.filter(({ size }) => size > 0);
  const parts = nonEmpty.map(({ number, size, storeEtag }) => ({ part: number, size, etag: storeEtag }));
  if (volume.kind === "external") {
    await releaseObjects(ctx, caller, volume, [path]);
    arrived.etag = await joinInBucket(bucketOf(ctx, volume), upload, parts, condition);
  } else if (parts.length > 0) {
    await joinInStore(storeNamed(ctx, volume.store), upload, parts);
  }
  await commitStreamed(ctx, caller, id, { ...arrived, checksum }, condition).catch(async (error: unknown) => {
    // The store's upload is over, so this one can go no further.
    if (error instanceof WarmstartError) await abandonUpload(ctx, caller, id);
    throw error;
  });
  return arrived.etag;
}

function sumsOfWhole(parts: PartRow[]): Arrived & { etag: string } {
  const md5s = parts.map(({ md5 }) => md5).join("");
  const crcs = parts.map(({ size, crc32 }) => ({ size, sum: crc32 }));
  const arrivalSums = parts.flatMap((part) => part.arrivalSums ?? []);
  return {
    size: sum(parts, ({ size }) => size),
    etag: `${createHash("md5").update(md5s, "hex").digest("hex")}-${parts.length}`,
    arrivalCrc: combineCrcs("crc32", crcs),
    arrivalSums: arrivalSums.length === parts.length ? Buffer.concat(arrivalSums) : null,
  };
}

async function joinInBucket(
  bucket: Bucket,
  upload: UploadRef,
  parts: StoredPart[],
  condition: Condition,
): Promise<string> {
  if (parts.length > 0) return bucket.completeUpload(upload, parts, condition);
  await bucket.abortUpload(upload);
  return bucket.put(upload.key, undefined, { contentType: contentTypeOf(upload.key) }, condition);
}

async function joinInStore(store: Store, upload: UploadRef, parts: StoredPart[]): Promise<void> {
  // With no upload, an earlier try has joined the parts and then died.
  const listed = await store.listParts(upload).catch(ignoring("not_found"));
  if (listed) {
    const stored = new Map(listed.map((each) => [each.part, each]));
    for (const { part, size, etag } of parts) {
      if (stored.get(part)?.size === size && unquoted(stored.get(part)?.etag) === unquoted(etag)) continue;
      const message = `The part ${part} was sent twice at once, with different bytes.`;
      throw new WarmstartError("invalid", message, "Send it again.");
    }
    await store.completeUpload(upload, parts);
  }
  if ((await store.sizeOf(upload.key)) !== sum(parts, ({ size }) => size)) throw noSuchUpload();
  if (!listed) await store.abortUploads(upload.key);
}

export async function abortMultipart(ctx: Context, caller: Caller, { id, volume, upload }: Multipart): Promise<void> {
  if (volume.kind === "external") await bucketOf(ctx, volume).abortUpload(upload);
  await abandonUpload(ctx, caller, id);
}

/** The unfinished uploads under a prefix, by path and then by id. A worker key or a scoped key sees its own. */
export async function listMultiparts(
  db: Database,
  caller: Caller,
  name: string,
  prefix: string,
): Promise<{ id: string; path: string; createdAt: Date }[]> {
  const volume = await volumeFor(db, caller, name, "read", []);
  const path = sql<string>`(streamed->>'path') collate "C"`;
  const isUnfinished = sql`kind = 'stream' and result is null and streamed->'upload' is not null`;
  return db
    .select({ id: uploads.id, path, createdAt: uploads.createdAt })
    .from(uploads)
    .where(and(eq(uploads.homeId, volume.id), isBegunBy(caller), isUnfinished, sql`starts_with(${path}, ${prefix})`))
    .orderBy(path, uploads.id);
}
