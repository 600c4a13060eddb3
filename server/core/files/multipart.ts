// A streamed file that comes in parts. Each part goes to the store as a part of one upload there.

import { createHash } from "node:crypto";
import { and, eq, sql } from "drizzle-orm";
import { checkFileSize } from "../../../protocol/bounds.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { isUuid } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { WantedChecksum } from "../../../protocol/s3-checksums.ts";
import { combineCrcs } from "../../../protocol/s3-checksums.ts";
import type { Condition } from "../../../protocol/wire/files.ts";
import type { FileRow } from "../../../schema/files.ts";
import { type PartRow, uploadParts, uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Bucket } from "../../stores/bucket.ts";
import { unquoted } from "../../stores/objects.ts";
import type { Store, StoredPart, UploadRef } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { crc32OfRuns } from "../blobs/arrival.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { updateCopies } from "../copies/states.ts";
import { type Database, only, type Transaction, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { abandonUpload, isBegunBy, touchUpload } from "../uploads/lifecycle.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { makeRoom, prepareRoom } from "../volumes/room.ts";
import { contentTypeOf } from "./lookup.ts";
import { checkUnneeded, releaseObjects } from "./needed-objects.ts";
import {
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

export type UploadAddress = FileAddress & { id: string };

export type UploadedPart = PartRow;

export interface Multipart {
  id: string;
  volume: VolumeRow;
  upload: UploadRef;
  wanted?: WantedChecksum;
  /** Set once it has been completed. */
  etag?: string;
}

function noSuchUpload(): WarmstartError {
  return new WarmstartError(
    "no_such_upload",
    "There is no such upload. It has been completed or aborted, or has expired.",
  );
}

function backEndOf(ctx: Context, volume: VolumeRow): Pick<Store, "putPart" | "listParts"> {
  return volume.kind === "external" ? bucketOf(ctx, volume) : storeNamed(ctx, volume.store);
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
  const uploadId = await (volume.kind === "external"
    ? bucketOf(ctx, volume).createUpload(key, destination)
    : storeNamed(ctx, volume.store).createUpload(key));
  await ctx.db
    .update(uploads)
    .set({ streamed: { path, contentType, metadata, wanted, upload: { key, uploadId } } })
    .where(eq(uploads.id, id));
  return id;
}

export async function findMultipart(
  ctx: Context,
  caller: Caller,
  address: UploadAddress,
  state?: "open",
): Promise<Multipart> {
  const { id, path } = address;
  const volume = await writableVolume(ctx, caller, address);
  const publish = isUuid(id) ? await touchUpload(ctx.db, caller, id, state).catch(ignoring("not_found")) : undefined;
  const upload = publish?.streamed?.upload;
  if (!upload || publish.homeId !== volume.id || publish.streamed?.path !== path) throw noSuchUpload();
  const etag = publish.result?.state === "written" ? publish.result.etag : undefined;
  return { id, volume, upload, wanted: publish.streamed.wanted, etag };
}

async function touchOpen(tx: Transaction, caller: Caller, id: string): Promise<void> {
  if (!(await touchUpload(tx, caller, id, "open").catch(ignoring("not_found")))) throw noSuchUpload();
}

function growCopy(db: Database, id: string, bytes: number): Promise<unknown> {
  return updateCopies(db, isCopyOf(id), { size: sql`size + ${bytes}` });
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
  const hasSize = volume.size !== null;
  if (hasSize) {
    const verified = await prepareRoom(ctx, volume, size);
    await transact(ctx, async (tx) => {
      await touchOpen(tx, caller, id);
      await makeRoom(ctx, tx, await lockVolume(tx, volume.id), size, verified);
      await growCopy(tx, id, size);
    });
  }
  let storeEtag = "";
  try {
    if (size === 0) for await (const _ of bytes);
    else storeEtag = await backEndOf(ctx, volume).putPart(upload, number, bytes, size);
  } catch (error) {
    if (hasSize) await growCopy(ctx.db, id, -size);
    throw codeOf(error) === "not_found" ? noSuchUpload() : error;
  }
  ctx.memory.tally.use(volume.id, { writes: 1 });
  return transact(ctx, async (tx) => {
    await touchOpen(tx, caller, id);
    const [replaced] = await tx
      .delete(uploadParts)
      .where(and(eq(uploadParts.uploadId, id), eq(uploadParts.number, number)))
      .returning();
    if (replaced && hasSize) await growCopy(tx, id, -replaced.size);
    return only(
      await tx
        .insert(uploadParts)
        .values({
          uploadId: id,
          number,
          size,
          storeEtag,
          arrivalSums,
          crc32: crc32OfRuns(arrivalSums),
          ...incoming.sums(),
        })
        .returning(),
    );
  });
}

export function partsOf(db: Database, { id }: Multipart): Promise<PartRow[]> {
  return db.select().from(uploadParts).where(eq(uploadParts.uploadId, id)).orderBy(uploadParts.number);
}

/** Joins the chosen parts, makes the file visible, and gives its etag. */
export async function completeMultipart(
  ctx: Context,
  caller: Caller,
  multipart: Multipart,
  path: string,
  chosen: PartRow[],
  checksum: FileRow["checksum"],
  condition: Condition,
): Promise<string> {
  const { id, volume, upload } = multipart;
  await checkAhead(ctx, volume, path, condition);
  const size = sum(chosen, (part) => part.size);
  checkFileSize(size, JSON.stringify(path));
  if (volume.kind === "external") await releaseObjects(ctx, caller, volume, [path]);
  const parts = chosen
    .filter((part) => part.size > 0)
    .map(({ number, size, storeEtag }) => ({ part: number, size, etag: storeEtag }));
  let etag = `${createHash("md5")
    .update(chosen.map(({ md5 }) => md5).join(""), "hex")
    .digest("hex")}-${chosen.length}`;
  if (volume.kind !== "external") await joinInStore(storeNamed(ctx, volume.store), upload, parts);
  else if (size > 0) etag = await bucketOf(ctx, volume).completeUpload(upload, parts, condition);
  else etag = await emptyInBucket(bucketOf(ctx, volume), upload, condition);
  const arrivalCrc = combineCrcs(
    "crc32",
    chosen.map((part) => ({ size: part.size, sum: part.crc32 })),
  );
  const sums = chosen.flatMap((part) => part.arrivalSums ?? []);
  const arrivalSums = sums.length === chosen.length ? Buffer.concat(sums) : null;
  await commitStreamed(ctx, caller, id, { size, etag, checksum, arrivalCrc, arrivalSums }, condition).catch(
    async (error: unknown) => {
      // The store's upload is over, so this one can go no further.
      if (error instanceof WarmstartError) await abandonUpload(ctx, caller, id);
      throw error;
    },
  );
  return etag;
}

async function emptyInBucket(bucket: Bucket, upload: UploadRef, condition: Condition): Promise<string> {
  await bucket.abortUpload(upload);
  return bucket.put(upload.key, undefined, { contentType: contentTypeOf(upload.key) }, condition);
}

async function joinInStore(store: Store, upload: UploadRef, parts: StoredPart[]): Promise<void> {
  if (parts.length === 0) return;
  // With no upload, an earlier try has joined the parts and then died.
  const listed = await store.listParts(upload).catch(ignoring("not_found"));
  const stored = new Map(listed?.map((each) => [each.part, each]));
  const raced =
    listed &&
    parts.find(
      ({ part, size, etag }) => stored.get(part)?.size !== size || unquoted(stored.get(part)?.etag) !== unquoted(etag),
    );
  if (raced)
    throw new WarmstartError(
      "invalid",
      `The part ${raced.part} was sent twice at once, with different bytes.`,
      "Send it again.",
    );
  if (listed) await store.completeUpload(upload, parts);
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
  return db
    .select({ id: uploads.id, path, createdAt: uploads.createdAt })
    .from(uploads)
    .where(
      and(
        eq(uploads.homeId, volume.id),
        isBegunBy(caller),
        sql`result is null and streamed->'upload' is not null and starts_with(${path}, ${prefix})`,
      ),
    )
    .orderBy(path, uploads.id);
}
