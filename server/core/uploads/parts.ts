// The URLs to which a client sends the parts of an upload's blobs.

import { and, eq, inArray, sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { partOf } from "../../../protocol/checksums.ts";
import type { Upload, Uploads } from "../../../protocol/wire/publishes.ts";
import { blobs } from "../../../schema/blobs.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import { STORE_CALLS_AT_ONCE, type UploadRef } from "../../stores/store.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { submitForCheck } from "../copies/checks.ts";
import { activeCopies, type Placed } from "../copies/copies.ts";
import { copyPartWithinStore, findPartSources, openUpload } from "../copies/parts.ts";
import { signingAt } from "../copies/signing.ts";
import { only, type Transaction, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { reserveHomes } from "../volumes/room.ts";
import { blobsIn, checkIsSentByClient, touchUpload } from "./lifecycle.ts";

/** The parts that one request signs or copies, which bounds its time. Its blobs share them evenly. */
export const PARTS_PER_REQUEST = 256;

/**
 * Tells a client which parts of these blobs to send, and where. It is asked again afterwards, and then submits each
 * blob whose parts are all there to be checked. Uploads of the same blob share one copy, so a later one resumes it.
 */
export async function advanceUploads(
  ctx: Context,
  caller: Caller,
  id: string,
  digests: string[],
  origin: string,
): Promise<Uploads> {
  const writing = await copiesToWrite(ctx, caller, id, digests);
  const share = Math.ceil(PARTS_PER_REQUEST / writing.length);
  const unfinished: Upload[] = [];
  const wholeIds: string[] = [];
  await inParallel(writing, STORE_CALLS_AT_ONCE, async (placed) => {
    const open = await openUpload(ctx, placed);
    if (open?.missing.length === 0) {
      wholeIds.push(placed.copy.id);
      return;
    }
    const parts = open ? await partsToSend(ctx, placed, open.upload, open.missing.slice(0, share), origin) : [];
    unfinished.push({ digest: placed.blob.digest ?? "", parts });
  });
  if (wholeIds.length > 0) await transact(ctx, (tx) => submitForCheck(tx, only(writing).volume, wholeIds));
  return { uploads: unfinished };
}

/** The home copies that these blobs of an upload still need written. Their rows have committed (invariant 3). */
export async function copiesToWrite(ctx: Context, caller: Caller, id: string, digests: string[]): Promise<Placed[]> {
  const reserved = await transact(ctx, async (tx) =>
    reserveCopies(ctx, tx, await touchUpload(tx, caller, id, "open"), digests),
  );
  return reserved.filter(({ copy }) => copy.state === "writing");
}

async function reserveCopies(ctx: Context, tx: Transaction, upload: UploadRow, digests: string[]): Promise<Placed[]> {
  checkIsSentByClient(upload);
  const home = await lockVolume(tx, upload.homeId);
  const isListed = sql`exists (${blobsIn(upload.id)} and blob_id = blobs.id)`;
  const isWanted = and(eq(blobs.accountId, upload.accountId), inArray(blobs.digest, digests), isListed);
  const blobIds = (await tx.select({ id: blobs.id }).from(blobs).where(isWanted)).map(({ id }) => id);
  await reserveHomes(ctx, tx, home, blobIds, new Set());
  return activeCopies(tx, home.id, blobIds);
}

/** Copies the parts that the store already holds in other objects, and signs URLs for the rest. */
async function partsToSend(
  ctx: Context,
  placed: Placed,
  upload: UploadRef,
  parts: number[],
  origin: string,
): Promise<Upload["parts"]> {
  const left = new Set(parts);
  await inParallel(await findPartSources(ctx, placed, parts), STORE_CALLS_AT_ONCE, async ([part, source]) => {
    if (await copyPartWithinStore(ctx, placed, upload, part, source)) left.delete(part);
  });
  const store = storeNamed(ctx, placed.volume.store);
  const signing = signingAt(ctx, origin);
  const urlOf = (part: number): Promise<string> => store.signPart(upload, part, signing);
  return Promise.all([...left].map(async (part) => ({ ...partOf(placed.blob.size, part), url: await urlOf(part) })));
}
