import { createHash } from "node:crypto";
import { and, desc, eq, gte, isNotNull, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import { type ByteRange, chunkCount, partOf, partSize, SHA256_BYTES } from "../protocol/checksums.ts";
import { WarmstartError } from "../protocol/errors.ts";
import { blobs, copies, hubHashes } from "../schema/blobs.ts";
import { type UploadRow, uploadFiles, uploads } from "../schema/uploads.ts";
import { lockVolume } from "../server/core/accounts/volumes.ts";
import { activeCopies, type Placed } from "../server/core/copies/copies.ts";
import { adoptCopy, type BlobSums, joinSums } from "../server/core/copies/merging.ts";
import { openUpload } from "../server/core/copies/parts.ts";
import { discardCopies, moveCopies } from "../server/core/copies/states.ts";
import { fromNow } from "../server/core/database.ts";
import { HubRepo } from "../server/core/imports/hub.ts";
import { hashClaimedBy } from "../server/core/imports/listing.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { reserveHomes } from "../server/core/volumes/room.ts";
import type { ByteStream } from "../server/stores/store.ts";
import { progressOf } from "./copies/copy-parts.ts";
import { BadCopy, completeCopy, sumChunk } from "./copies/read-back.ts";
import { failingFor } from "./import.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/** The Hub is somebody else's server, so a file is asked for on only so many connections. */
const STREAMS_PER_FILE = 8;

const MOST_BAD_DOWNLOADS = 2;

type DownloadStep = Step<Subjects["download"]>;

/** Brings one file of an import from the Hub to the home volume, and checks it against the Hub's hash. */
export async function downloadFile(step: DownloadStep): Promise<Outcome> {
  const { ctx, subject } = step;
  const [wanted] = await ctx.db
    .select({ publish: uploads, path: uploadFiles.path })
    .from(uploadFiles)
    .innerJoin(uploads, eq(uploads.id, uploadFiles.uploadId))
    .where(and(eq(uploadFiles.blobId, subject.blobId), isNotNull(uploads.hub)))
    .orderBy(desc(uploads.createdAt))
    .limit(1);
  if (!wanted?.publish.hub) return "done";
  const { publish, path } = wanted;
  const repo = new HubRepo(ctx, publish.id, wanted.publish.hub);
  // The Hub may know of a server that works.
  if (step.failures >= STUCK_AFTER_FAILURES) repo.forgetLocation(path);
  return failingFor(step, publish.id, async () => {
    const [placed] = await activeCopies(ctx.db, publish.homeId, [subject.blobId]);
    if (placed?.copy.state === "ready") return "done";
    if (!placed) await reserveAgain(step, publish, path);
    else if (placed.copy.state === "writing")
      await downloadParts(step, placed, (range) => repo.read({ path, size: placed.blob.size }, range));
    else await checkAgainstHub(step, placed);
    // An import that gets somewhere is not idle.
    await ctx.db.update(uploads).set({ touchedAt: sql`now()` }).where(eq(uploads.id, publish.id));
    return AT_ONCE;
  });
}

async function reserveAgain(
  { ctx, subject, commit, ageMs }: DownloadStep,
  { homeId }: UploadRow,
  path: string,
): Promise<void> {
  const isBad = and(
    eq(copies.blobId, subject.blobId),
    isNotNull(copies.problem),
    gte(copies.createdAt, fromNow(-ageMs - 1000)),
  );
  const bad = await ctx.db.select().from(copies).where(isBad);
  if (bad.length >= MOST_BAD_DOWNLOADS)
    throw new WarmstartError(
      "bad_source",
      `${JSON.stringify(path)} was downloaded ${bad.length} times, and ${bad[0]?.problem}.`,
    );
  await commit(async (tx) => reserveHomes(ctx, tx, await lockVolume(tx, homeId), [subject.blobId], new Set()));
}

async function downloadParts(
  step: DownloadStep,
  placed: Placed,
  read: (range: ByteRange) => ByteStream,
): Promise<void> {
  const { ctx, budget } = step;
  const { copy, volume } = placed;
  const open = await openUpload(ctx, placed);
  if (!open) return;
  const noteWritten = progressOf(step, placed, open.missing);
  const send = async (part: number): Promise<void> => {
    const range = partOf(copy.size, part);
    await storeNamed(ctx, volume.store).putPart(open.upload, part, read(range), range.length);
    await noteWritten(part);
  };
  const count = await withinBudget(step, budget.copying, open.missing, partSize(copy.size), send, STREAMS_PER_FILE);
  if (count < open.missing.length) return;
  await step.commit((tx) => moveCopies(tx, "submit", eq(copies.id, copy.id)));
}

/**
 * The Hub's hash is of the whole file, and cannot be put down and taken up again. So this is one step however long it
 * takes, which is why imports need a Node runner. An interrupted one reads the store again, and not the Hub.
 */
async function checkAgainstHub(step: DownloadStep, placed: Placed): Promise<void> {
  const { ctx } = step;
  const { blob, copy } = placed;
  const hash = hashClaimedBy(blob);
  const isSha256 = hash.length === 2 * SHA256_BYTES;
  const whole = isSha256 ? createHash("sha256") : createHash("sha1").update(`blob ${blob.size}\0`);
  try {
    await completeCopy(ctx, placed);
    const read: BlobSums[] = [];
    for (const chunk of range(0, chunkCount(blob.size))) {
      if (step.isInterrupted()) return;
      read.push(await sumChunk(ctx, placed, chunk, (piece) => whole.update(piece)));
    }
    if (whole.digest("hex") !== hash)
      throw new BadCopy(`it does not have the ${isSha256 ? "SHA-256" : "SHA-1"} that the Hub gives`);
    await step.commit(async (tx) => {
      const blobId = await adoptCopy(ctx, tx, placed, joinSums(read));
      if (!blobId) return;
      await tx.insert(hubHashes).values({ accountId: blob.accountId, hash, blobId }).onConflictDoNothing();
      if (isSha256) await tx.update(blobs).set({ sha256: hash }).where(eq(blobs.id, blobId));
    });
  } catch (error) {
    if (!(error instanceof BadCopy)) throw error;
    await step.commit((tx) => discardCopies(ctx, tx, eq(copies.id, copy.id), error.message));
  }
}
