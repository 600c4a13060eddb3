import { and, eq, inArray, sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { partOf } from "../../../protocol/checksums.ts";
import type { Upload, Uploads } from "../../../protocol/wire/publishes.ts";
import { blobs } from "../../../schema/blobs.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { activeCopies, type Placed, submitForCheck } from "../copies/copies.ts";
import { copyPartWithinStore, findPartSources, type OpenUpload, openUpload } from "../copies/parts.ts";
import { signingAt } from "../copies/signing.ts";
import { transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { reserveHomes } from "../volumes/room.ts";
import { checkTakesUploads, touchUpload } from "./lifecycle.ts";

/** The parts that one request signs or copies, which bounds its time. Its blobs share them evenly. */
export const PARTS_PER_REQUEST = 256;

/**
 * Tells a publisher which parts of these blobs to send, and where. It is asked again afterwards, and then hands each
 * blob whose parts are all there to the check. Publishes of the same blob share one upload, so a later one resumes it.
 */
export async function advanceUploads(
  ctx: Context,
  caller: Caller,
  id: string,
  digests: string[],
  origin: string,
): Promise<Uploads> {
  const writing = (await reserveCopies(ctx, caller, id, digests)).filter(({ copy }) => copy.state === "writing");
  const share = Math.ceil(PARTS_PER_REQUEST / writing.length);
  const uploads: Upload[] = [];
  const whole: Placed[] = [];
  await inParallel(writing, STORE_CALLS_AT_ONCE, async (placed) => {
    const open = await openUpload(ctx, placed);
    const digest = placed.blob.digest ?? "";
    if (!open) uploads.push({ digest, parts: [] });
    else if (open.missing.length === 0) whole.push(placed);
    else
      uploads.push({
        digest,
        parts: await partsToSend(ctx, placed, { ...open, missing: open.missing.slice(0, share) }, origin),
      });
  });
  const [first] = whole;
  if (first)
    await transact(ctx, (tx) =>
      submitForCheck(
        tx,
        first.volume,
        whole.map(({ copy }) => copy.id),
      ),
    );
  return { uploads };
}

function reserveCopies(ctx: Context, caller: Caller, id: string, digests: string[]): Promise<Placed[]> {
  return transact(ctx, async (tx) => {
    const publish = await touchUpload(tx, caller, id, "open");
    checkTakesUploads(publish);
    const { homeId } = publish;
    const home = await lockVolume(tx, homeId);
    const listed = sql`exists (select from upload_files where blob_id = blobs.id and upload_id = ${id})`;
    const wanted = await tx
      .select({ id: blobs.id })
      .from(blobs)
      .where(and(eq(blobs.accountId, caller.accountId), inArray(blobs.digest, digests), listed));
    const blobIds = wanted.map((blob) => blob.id);
    await reserveHomes(ctx, tx, home, blobIds, new Set());
    return activeCopies(tx, homeId, blobIds);
  });
}

async function partsToSend(
  ctx: Context,
  placed: Placed,
  { upload, missing }: OpenUpload,
  origin: string,
): Promise<Upload["parts"]> {
  const copied = new Set<number>();
  await inParallel(await findPartSources(ctx, placed, missing), STORE_CALLS_AT_ONCE, async ([part, donor]) => {
    if (await copyPartWithinStore(ctx, placed, upload, part, donor)) copied.add(part);
  });
  const store = storeNamed(ctx, placed.volume.store);
  const signing = signingAt(ctx, origin);
  return Promise.all(
    missing
      .filter((part) => !copied.has(part))
      .map(async (part) => ({ ...partOf(placed.blob.size, part), url: await store.signPart(upload, part, signing) })),
  );
}
