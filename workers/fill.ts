import { and, eq } from "drizzle-orm";
import { WarmstartError } from "../protocol/errors.ts";
import { copies } from "../schema/blobs.ts";
import { volumeById } from "../server/core/accounts/volumes.ts";
import { activeCopies, badCopyCount, readyCopies } from "../server/core/copies/copies.ts";
import { discardCopies } from "../server/core/copies/states.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { flushTally } from "../server/core/reporting/flush.ts";
import { verifyBeforeEviction } from "../server/core/volumes/evictable.ts";
import { isPinned } from "../server/core/volumes/pins.ts";
import { reserveReplica } from "../server/core/volumes/replicas.ts";
import { copyParts } from "./copies/copy-parts.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Each bad copy lies in the store until `delete_after`, so a store that keeps spoiling them is tried ever less often. */
const AFTER_BAD_COPIES_MS = { first: 250, longest: 15 * 60_000 };

const REFUSALS = {
  "no source": "There is no good copy to fill from. Publish the model again.",
  "no room": "The volume is full of files that cannot be evicted.",
};

/** Makes a replica of a blob on a network volume. */
export async function fill(step: Step<Subjects["fill"]>): Promise<Outcome> {
  const { ctx, subject } = step;
  const { volumeId, blobId } = subject;
  const [[standing], pinned] = [
    await activeCopies(ctx.db, volumeId, [blobId]),
    await isPinned(ctx.db, volumeId, blobId),
  ];
  if (standing && standing.copy.state !== "writing") return "done";
  // A writer is sending these very bytes, and may have died. Both can add parts to the one upload.
  if (standing?.copy.role === "home") return !pinned || (await copyParts(step, standing)) ? "done" : AT_ONCE;
  if (!pinned && (subject.onlyIfPinned || (await readyCopies(ctx.db, blobId)).length === 0)) {
    const isUnfinished = standing && and(eq(copies.id, standing.copy.id), eq(copies.state, "writing"));
    if (isUnfinished) await step.commit((tx) => discardCopies(ctx, tx, isUnfinished));
    return "done";
  }
  if (standing) return (await copyParts(step, standing)) ? "done" : AT_ONCE;

  const bad = await badCopyCount(ctx.db, volumeId, blobId);
  const waitMs = Math.min((2 ** bad - 2) * AFTER_BAD_COPIES_MS.first, AFTER_BAD_COPIES_MS.longest) - step.ageMs;
  if (waitMs > 0) return { againInMs: waitMs };
  // Eviction goes by the reads, so it should see the latest.
  await flushTally(ctx);
  const [volume, [source]] = [await volumeById(ctx.db, volumeId), await readyCopies(ctx.db, blobId)];
  if (volume.deletedAt) return "done";
  const verified = await verifyBeforeEviction(ctx, volume, source?.blob.size ?? 0);
  const reserved = await step.commit((tx) => reserveReplica(ctx, tx, volumeId, blobId, verified));
  if (typeof reserved !== "string") return (await copyParts(step, reserved)) ? "done" : AT_ONCE;
  if (pinned) throw new WarmstartError("conflict", REFUSALS[reserved]);
  // The next miss asks again.
  return "done";
}
