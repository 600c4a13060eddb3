// The URLs to which a client sends the parts of an upload's blobs.

import { sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { partOf } from "../../../protocol/checksums.ts";
import type { Upload, Uploads } from "../../../protocol/wire/publishes.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE, type UploadRef } from "../../stores/store.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { submitForCheck } from "../copies/checks.ts";
import { activeCopies, type Placed } from "../copies/copies.ts";
import { copyPartWithinStore, findPartSources, openUpload } from "../copies/parts.ts";
import { signingAt } from "../copies/signing.ts";
import { arrayOf, rows, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { reserveHomes } from "../volumes/room.ts";
import { checkIsSentByClient, touchUpload } from "./lifecycle.ts";

interface Reserved {
  home: VolumeRow;
  blobIds: string[];
}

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
  const { home, blobIds } = await reserveCopies(ctx, caller, id, digests);
  const writing = (await activeCopies(ctx.db, home.id, blobIds)).filter(({ copy }) => copy.state === "writing");
  const share = Math.ceil(PARTS_PER_REQUEST / writing.length);
  const unfinished: Upload[] = [];
  const wholeIds: string[] = [];
  await inParallel(writing, STORE_CALLS_AT_ONCE, async (placed) => {
    await ctx.pacer?.turn();
    const open = await openUpload(ctx, placed);
    if (open?.missing.length === 0) {
      wholeIds.push(placed.copy.id);
      return;
    }
    const parts = open ? await partsToSend(ctx, placed, open.upload, open.missing.slice(0, share), origin) : [];
    unfinished.push({ digest: placed.blob.digest ?? "", parts });
  });
  if (wholeIds.length > 0) await transact(ctx, (tx) => submitForCheck(tx, home, wholeIds));
  return { uploads: unfinished };
}

/** Gives a home copy to each of these blobs that an upload lists. Its row commits before its object exists (invariant 3). */
export function reserveCopies(ctx: Context, caller: Caller, id: string, digests: string[]): Promise<Reserved> {
  return transact(ctx, async (tx) => {
    const upload = await touchUpload(tx, caller, id, "open");
    checkIsSentByClient(upload);
    // From each digest outwards. Postgres has no statistics on a new manifest, and would read all of it for each batch.
    const listed = sql`
      select blob.id from unnest(${arrayOf(new Set(digests), "text")}) wanted(digest),
        lateral (select id from blobs where account_id = ${upload.accountId} and digest = wanted.digest offset 0) blob
      where ${id}::uuid in (select upload_id from upload_files where blob_id = blob.id offset 0)`;
    const home = await lockVolume(tx, upload.homeId);
    const blobIds = (await rows<{ id: string }>(tx, listed)).map((blob) => blob.id);
    await reserveHomes(ctx, tx, home, blobIds, new Set());
    return { home, blobIds };
  });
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
