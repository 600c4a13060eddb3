// The two jobs of an import from the Hub: `import` for the repo, and `download` for each file that the home lacks.

import { eq, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import { chunkCount, partOf, partSize } from "../protocol/checksums.ts";
import { WarmstartError } from "../protocol/errors.ts";
import { copies } from "../schema/blobs.ts";
import { uploads } from "../schema/uploads.ts";
import { lockVolume } from "../server/core/accounts/volumes.ts";
import { type BlobSums, joinSums } from "../server/core/blobs/sums.ts";
import { activeCopies, type Placed } from "../server/core/copies/copies.ts";
import { openUpload } from "../server/core/copies/parts.ts";
import { discardCopies, moveCopies } from "../server/core/copies/states.ts";
import { commitImport } from "../server/core/endpoints/tag-moves.ts";
import {
  acceptDownload,
  advanceImport,
  checkWorthRetrying,
  hubHashOf,
  importWanting,
} from "../server/core/imports/downloads.ts";
import { HubRepo, RateLimited } from "../server/core/imports/hub.ts";
import { inspectDownloads, listRepo } from "../server/core/imports/manifest.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { failUpload, isOpenImport, type OpenImport } from "../server/core/uploads/lifecycle.ts";
import { blobsLacking } from "../server/core/uploads/pending.ts";
import { reserveHomes } from "../server/core/volumes/room.ts";
import { BadCopy, completeCopy, sumChunk } from "./copies/read-back.ts";
import { progressOf } from "./copy.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step, withinBudget } from "./runner/step.ts";

/** Lists a repo on the Hub, waits for its downloads, and makes the version, whether or not the publisher is still there. */
export async function importRepo(step: Step<Subjects["import"]>): Promise<Outcome> {
  const { ctx, subject, commit } = step;
  const [upload] = await ctx.db.select().from(uploads).where(eq(uploads.id, subject.publishId));
  if (!isOpenImport(upload)) return "done";
  return orFailImport(step, upload, async () => {
    if (!upload.hub.commit) {
      await listRepo(step, upload, step.isInterrupted);
    } else if (await blobsLacking(ctx.db, upload)) {
      const download = await advanceImport(ctx, upload);
      if (download) return { after: download };
    } else if (!upload.hub.isInspected) {
      await inspectDownloads(step, upload);
    } else {
      await commit((tx) => commitImport(ctx, tx, upload));
    }
    return lookAgain(step);
  });
}

/** Ends the import if the work is refused for good. Other failures are the job's, and it tries again. */
async function orFailImport(step: Step<unknown>, { id }: OpenImport, work: () => Promise<Outcome>): Promise<Outcome> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof RateLimited) return { againInMs: error.waitMs };
    if (!(error instanceof WarmstartError) || ["unavailable", "not_found"].includes(error.code)) throw error;
    await step.commit((tx) => failUpload(step.ctx, tx, id, error));
    return AT_ONCE;
  }
}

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
  // The server that the Hub redirected to keeps failing, and the Hub may know of another.
  if (step.failures >= STUCK_AFTER_FAILURES) repo.forgetLocation(path);
  return orFailImport(step, upload, async () => {
    const [placed] = await activeCopies(ctx.db, upload.homeId, [blobId]);
    if (placed?.copy.state === "ready") return "done";
    if (!placed) {
      await checkWorthRetrying(ctx.db, blobId, path, step.ageMs);
      await step.commit(async (tx) => reserveHomes(ctx, tx, await lockVolume(tx, upload.homeId), [blobId], new Set()));
    } else {
      await (placed.copy.state === "writing" ? downloadParts(step, placed, repo, path) : checkAgainstHub(step, placed));
    }
    // Progress keeps the import from expiring as idle.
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
    const bytes = repo.read({ path, size: copy.size }, range);
    await storeNamed(ctx, volume.store).putPart(open.upload, part, bytes, range.length);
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
