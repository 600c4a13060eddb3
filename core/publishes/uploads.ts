import { and, eq, gt, inArray, sql } from "drizzle-orm";
import { inParallel } from "../../protocol/batches.ts";
import { partOf } from "../../protocol/checksums.ts";
import type { Upload, Uploads } from "../../protocol/wire/publishes.ts";
import { blobs, copies } from "../../schema/blobs.ts";
import type { Caller } from "../access/caller.ts";
import { lockBlobs, type Placed, standingCopies, submitForCheck } from "../blobs/copies.ts";
import { copyFromDonor, findDonors, type OpenUpload, openUpload } from "../blobs/parts.ts";
import type { Context } from "../context.ts";
import { transact } from "../database.ts";
import { signingAt } from "../plans/signing.ts";
import { storeNamed } from "../volumes/stores.ts";
import { touchPublish } from "./open.ts";

/** The parts that one request signs or copies, which bounds its time. Its blobs share them evenly. */
const PARTS_PER_REQUEST = 256;
/** The edge runtime lets six requests wait for an answer at once. */
const STORE_CALLS_AT_ONCE = 6;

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
    const { digest } = placed.blob;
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

/** Invariant 3: a copy's row commits before its object exists. */
function reserveCopies(ctx: Context, caller: Caller, id: string, digests: string[]): Promise<Placed[]> {
  return transact(ctx, async (tx) => {
    const { homeId } = await touchPublish(tx, caller, id, "open");
    const listed = sql`exists (select from publish_files where blob_id = blobs.id and publish_id = ${id})`;
    const wanted = await tx
      .select({ blobId: blobs.id, size: blobs.size })
      .from(blobs)
      .where(and(eq(blobs.accountId, caller.accountId), inArray(blobs.digest, digests), gt(blobs.size, 0), listed))
      .orderBy(blobs.id);
    if (wanted.length === 0) return [];
    const blobIds = wanted.map(({ blobId }) => blobId);
    await lockBlobs(tx, blobIds, "keep");
    await tx
      .insert(copies)
      .values(wanted.map((blob) => ({ ...blob, volumeId: homeId, role: "home" as const, state: "writing" as const })))
      .onConflictDoNothing();
    return standingCopies(tx, homeId, blobIds);
  });
}

async function partsToSend(
  ctx: Context,
  placed: Placed,
  { upload, missing }: OpenUpload,
  origin: string,
): Promise<Upload["parts"]> {
  const copied = new Set<number>();
  await inParallel(await findDonors(ctx, placed, missing), STORE_CALLS_AT_ONCE, async ([part, donor]) => {
    if (await copyFromDonor(ctx, placed, upload, part, donor)) copied.add(part);
  });
  const store = storeNamed(ctx, placed.volume.store);
  const signing = signingAt(ctx, origin);
  return Promise.all(
    missing
      .filter((part) => !copied.has(part))
      .map(async (part) => ({ ...partOf(placed.blob.size, part), url: await store.signPart(upload, part, signing) })),
  );
}
