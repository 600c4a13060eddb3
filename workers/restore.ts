import { findCopies, isDamagedOn, lockBlobs, readyCopies, standingCopies } from "../core/blobs/copies.ts";
import type { Subjects } from "../core/jobs/queue.ts";
import { clamp } from "../protocol/quantities.ts";
import { copies } from "../schema/blobs.ts";
import { copyParts } from "./copy-parts.ts";
import { reread } from "./scrub.ts";
import { AT_ONCE, type Outcome, type Step } from "./step.ts";

const LOOK_AGAIN_MS = { least: 500, most: 15 * 60_000 };

/** Makes a new home copy from any good replica. It lasts until the damaged one has been replaced or collected. */
export async function restore(step: Step<Subjects["restore"]>): Promise<Outcome> {
  const { db } = step.ctx;
  const { volumeId, blobId } = step.subject;
  const [damaged] = await findCopies(db, isDamagedOn(volumeId, blobId));
  if (!damaged) return "done";
  // Ever less often, since a store that spoils every new copy would otherwise fill up with them.
  const later = { againInMs: clamp(step.ageMs / 2, LOOK_AGAIN_MS.least, LOOK_AGAIN_MS.most) };
  // With no replica, the one hope is that the fault has passed, or that the object has been put back from a backup.
  if ((await readyCopies(db, blobId)).length === 0) return (await reread(step, damaged)) ? later : AT_ONCE;

  const [placed] = await step.commit(async (tx) => {
    await lockBlobs(tx, [blobId], "keep");
    for (const { copy } of await findCopies(tx, isDamagedOn(volumeId, blobId))) {
      await tx
        .insert(copies)
        .values({ blobId, volumeId, role: "home", state: "writing", size: copy.size })
        .onConflictDoNothing();
    }
    return standingCopies(tx, volumeId, [blobId]);
  });
  if (placed?.copy.state === "writing" && !(await copyParts(step, placed))) return AT_ONCE;
  return later;
}
