import { eq } from "drizzle-orm";
import { WarmstartError } from "../protocol/errors.ts";
import { sum } from "../protocol/quantities.ts";
import { uploads } from "../schema/uploads.ts";
import { volumeById } from "../server/core/accounts/volumes.ts";
import { commitImport } from "../server/core/endpoints/tag-moves.ts";
import { advanceImport } from "../server/core/imports/downloads.ts";
import { addListing, inspectDownloads, listRepo, markInspected } from "../server/core/imports/manifest.ts";
import { RateLimited } from "../server/core/imports/rate-limit.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { failUpload, isOpenImport, type OpenImport } from "../server/core/uploads/lifecycle.ts";
import { blobsLacking } from "../server/core/uploads/pending.ts";
import { prepareRoom } from "../server/core/volumes/room.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step } from "./runner/step.ts";

/** Lists a repo on the Hub, waits for its downloads, and makes the version, whether or not the publisher is still there. */
export async function importRepo(step: Step<Subjects["import"]>): Promise<Outcome> {
  const { ctx, subject, commit } = step;
  const [upload] = await ctx.db.select().from(uploads).where(eq(uploads.id, subject.publishId));
  if (!isOpenImport(upload)) return "done";
  return orFailImport(step, upload, async () => {
    if (!upload.hub.commit) {
      const listing = await listRepo(ctx, upload, step.isInterrupted);
      const bytes = sum(listing.files, ({ size }) => size);
      const verified = await prepareRoom(ctx, await volumeById(ctx.db, upload.homeId), bytes);
      await commit((tx) => addListing(ctx, tx, upload.id, listing, verified));
    } else if (await blobsLacking(ctx.db, upload)) {
      const download = await advanceImport(ctx, upload);
      if (download) return { after: download };
    } else if (!upload.hub.isInspected) {
      const privateKeys = await inspectDownloads(ctx, upload);
      await commit((tx) => markInspected(ctx, tx, upload.id, privateKeys));
    } else {
      await commit((tx) => commitImport(ctx, tx, upload));
    }
    return lookAgain(step);
  });
}

/** Ends the import if the work is refused for good. Other failures are the job's, and it tries again. */
export async function orFailImport(
  step: Step<unknown>,
  { id }: OpenImport,
  work: () => Promise<Outcome>,
): Promise<Outcome> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof RateLimited) return { againInMs: error.waitMs };
    if (!(error instanceof WarmstartError) || ["unavailable", "not_found"].includes(error.code)) throw error;
    await step.commit((tx) => failUpload(step.ctx, tx, id, error));
    return AT_ONCE;
  }
}
