import { eq, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import { chunkCount, partOf, partSize } from "../protocol/checksums.ts";
import { copies } from "../schema/blobs.ts";
import { uploads } from "../schema/uploads.ts";
import { lockVolume } from "../server/core/accounts/volumes.ts";
import { activeCopies, type Placed } from "../server/core/copies/copies.ts";
import { type BlobSums, joinSums } from "../server/core/copies/merging.ts";
import { openUpload } from "../server/core/copies/parts.ts";
import { discardCopies, moveCopies } from "../server/core/copies/states.ts";
import { acceptDownload, checkWorthRetrying, hubHashOf, importWanting } from "../server/core/imports/downloads.ts";
import { HubRepo } from "../server/core/imports/hub.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { reserveHomes } from "../server/core/volumes/room.ts";
import { progressOf } from "./copies/copy-parts.ts";
import { BadCopy, completeCopy, sumChunk } from "./copies/read-back.ts";
import { orFailImport } from "./import.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/** The Hub is somebody else's server, so a file is asked for on only so many connections. */
const STREAMS_PER_FILE = 8;

/** Downloads one file of an import from the Hub to the home volume, and checks it against the Hub's hash. */
export async function downloadFile(step: Step<Subjects["download"]>): Promise<Outcome> {
  const { ctx } = step;
  const { blobId } = step.subject;
  const wanted = await importWanting(ctx.db, blobId);
  if (!wanted) return "done";
  const { upload, path } = wanted;
  const repo = new HubRepo(ctx, upload);
  // The Hub may know of a server that works.
  if (step.failures >= STUCK_AFTER_FAILURES) repo.forgetLocation(path);
  return orFailImport(step, upload, async () => {
    const [placed] = await activeCopies(ctx.db, upload.homeId, [blobId]);
    if (!placed) {
      await checkWorthRetrying(ctx.db, blobId, path, step.ageMs);
      await step.commit(async (tx) => reserveHomes(ctx, tx, await lockVolume(tx, upload.homeId), [blobId], new Set()));
    } else if (placed.copy.state === "ready") return "done";
    else if (placed.copy.state === "writing") await downloadParts(step, placed, repo, path);
    else await checkAgainstHub(step, placed);
    // An import that gets somewhere is not idle.
    await ctx.db.update(uploads).set({ touchedAt: sql`now()` }).where(eq(uploads.id, upload.id));
    return AT_ONCE;
  });
}

async function downloadParts(step: Step<unknown>, placed: Placed, repo: HubRepo, path: string): Promise<void> {
  const { ctx, budget } = step;
  const { copy, volume } = placed;
  const open = await openUpload(ctx, placed);
  if (!open) return;
  const noteWritten = progressOf(step, placed, open.missing);
  const send = async (part: number): Promise<void> => {
    const range = partOf(copy.size, part);
    await storeNamed(ctx, volume.store).putPart(
      open.upload,
      part,
      repo.read({ path, size: copy.size }, range),
      range.length,
    );
    await noteWritten(part);
  };
  const count = await withinBudget(step, budget.copying, open.missing, partSize(copy.size), send, STREAMS_PER_FILE);
  if (count < open.missing.length) return;
  await step.commit((tx) => moveCopies(tx, "submit", eq(copies.id, copy.id)));
}

/**
 * The Hub's hash is of the whole file, and its state cannot be saved between steps. So this is one step however long it
 * takes, which is why imports need a Node runner. An interrupted one reads the store again, and not the Hub.
 */
async function checkAgainstHub(step: Step<unknown>, placed: Placed): Promise<void> {
  const { ctx } = step;
  const { blob, copy } = placed;
  const { expected, name, hasher } = hubHashOf(blob);
  try {
    await completeCopy(ctx, placed);
    const read: BlobSums[] = [];
    for (const chunk of range(0, chunkCount(blob.size))) {
      if (step.isInterrupted()) return;
      read.push(await sumChunk(ctx, placed, chunk, (piece) => hasher.update(piece)));
    }
    if (hasher.digest("hex") !== expected) throw new BadCopy(`it does not have the ${name} that the Hub gives`);
    await step.commit((tx) => acceptDownload(ctx, tx, placed, joinSums(read)));
  } catch (error) {
    if (!(error instanceof BadCopy)) throw error;
    await step.commit((tx) => discardCopies(ctx, tx, eq(copies.id, copy.id), error.message));
  }
}
