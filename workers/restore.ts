import { clamp } from "../protocol/quantities.ts";
import { lockVolume } from "../server/core/accounts/volumes.ts";
import {
  activeCopies,
  findCopies,
  isDamagedOn,
  lockBlobs,
  readyCopies,
  replaceDamaged,
} from "../server/core/copies/copies.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { reserveHomes } from "../server/core/volumes/room.ts";
import { copyParts } from "./copies/copy-parts.ts";
import { reread } from "./copies/read-back.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

const LOOK_AGAIN_MS = { least: 500, most: 15 * 60_000 };

/** Makes a new home copy from any good replica. It lasts until the damaged one has been replaced or collected. */
export async function restore(step: Step<Subjects["restore"]>): Promise<Outcome> {
  const { db } = step.ctx;
  const { volumeId, blobId } = step.subject;
  const [damaged] = await findCopies(db, isDamagedOn(volumeId, blobId));
  if (!damaged) return "done";
  // With no sums, reading it again could not show it right. It stays damaged until its file is written again.
  if (damaged.blob.digest === null) return { againInMs: LOOK_AGAIN_MS.most };
  // Ever less often, since a store that spoils every new copy would otherwise fill up with them.
  const later = { againInMs: clamp(step.ageMs / 2, LOOK_AGAIN_MS.least, LOOK_AGAIN_MS.most) };
  // With no replica, the one hope is that the fault has passed, or that the object has been put back from a backup.
  // No job writes to a user's bucket.
  if (damaged.copy.object || (await readyCopies(db, blobId)).length === 0)
    return (await reread(step, damaged)) ? later : AT_ONCE;

  const [placed] = await step.commit(async (tx) => {
    const volume = await lockVolume(tx, volumeId);
    await lockBlobs(tx, [blobId], "change");
    if ((await findCopies(tx, isDamagedOn(volumeId, blobId))).length > 0)
      await reserveHomes(step.ctx, tx, volume, [blobId], new Set());
    const standing = await activeCopies(tx, volumeId, [blobId]);
    // A replica on the same volume has been promoted.
    if (standing[0]?.copy.state === "ready") await replaceDamaged(step.ctx, tx, standing[0].copy);
    return standing;
  });
  if (placed?.copy.state === "writing" && !(await copyParts(step, placed))) return AT_ONCE;
  return later;
}
