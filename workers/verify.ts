import { and, eq } from "drizzle-orm";
import { chunkCount } from "../protocol/checksums.ts";
import { copies } from "../schema/blobs.ts";
import { findCopies, markReady } from "../server/core/copies/copies.ts";
import { adoptCopy } from "../server/core/copies/merging.ts";
import { discardCopies } from "../server/core/copies/states.ts";
import { newJob, nudge, type Subjects } from "../server/core/jobs/queue.ts";
import { requestsToWrite } from "../server/core/memory/tally.ts";
import { BadCopy, completeCopy, readBack } from "./copies/read-back.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Completes the upload of a copy whose digest is known, and reads it back. Only then is it ready (invariant 2). */
export async function verify(step: Step<Subjects["verify"]>): Promise<Outcome> {
  const { ctx, subject, budget } = step;
  const isChecking = and(eq(copies.id, subject.copyId), eq(copies.state, "checking"));
  const [placed] = await findCopies(ctx.db, isChecking);
  if (!placed) return "done";
  const { blob, volume } = placed;
  try {
    if (placed.copy.checkedSums.length === 0) await completeCopy(ctx, placed);
    const { sums, isWhole } = await readBack(step, placed, budget.checking);
    await step.commit(async (tx) => {
      if (!isWhole) await tx.update(copies).set({ checkedSums: sums }).where(isChecking);
      else if (blob.claimant === "") await markReady(ctx, tx, placed, sums);
      else await adoptCopy(ctx, tx, placed, { chunkSums: blob.chunkSums, blockSums: sums });
    });
    if (isWhole) ctx.memory.tally.use(volume.id, { writes: requestsToWrite(blob.size), reads: chunkCount(blob.size) });
    return isWhole ? "done" : AT_ONCE;
  } catch (error) {
    if (!(error instanceof BadCopy)) throw error;
    ctx.log("warn", "a new copy failed its check", {
      copy: subject.copyId,
      volume: volume.name,
      problem: error.message,
    });
    await step.commit(async (tx) => {
      await discardCopies(ctx, tx, isChecking, error.message);
      // A publisher, a restore or the next miss sees for itself that the copy is gone. A pinned replica has nobody to.
      const { blobId, volumeId, role } = placed.copy;
      if (role === "replica") await nudge(tx, newJob("fill", { blobId, volumeId, onlyIfPinned: true }, volume));
    });
    return "done";
  }
}
