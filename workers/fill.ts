import { and, eq } from "drizzle-orm";
import { type Placed, standingCopies, submitForCheck } from "../core/blobs/copies.ts";
import { copyFromDonor, findDonors, openUpload } from "../core/blobs/parts.ts";
import type { Subjects } from "../core/jobs/queue.ts";
import { reserveReplica } from "../core/volumes/replicas.ts";
import { partOf, partSize } from "../protocol/checksums.ts";
import { sum } from "../protocol/quantities.ts";
import { copies } from "../schema/blobs.ts";
import { partSender } from "./send-part.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./step.ts";

/** Copies a blob to a volume, part by part, and hands the copy to the check. */
export async function fill(step: Step<Subjects["fill"]>): Promise<Outcome> {
  const { ctx, subject } = step;
  const [standing] = await standingCopies(ctx.db, subject.volumeId, [subject.blobId]);
  const placed = standing ?? (await step.commit((tx) => reserveReplica(tx, subject.volumeId, subject.blobId)));
  if (placed?.copy.state !== "writing") return "done";

  const left = await copyParts(step, placed);
  if (left === undefined) return AT_ONCE;
  const { copy, volume } = placed;
  await step.commit(async (tx) => {
    if (left.length === 0) return submitForCheck(tx, volume, [copy.id]);
    const writtenBytes = copy.size - sum(left, (part) => partOf(copy.size, part).length);
    await tx
      .update(copies)
      .set({ writtenBytes })
      .where(and(eq(copies.id, copy.id), eq(copies.state, "writing")));
  });
  return left.length === 0 ? "done" : AT_ONCE;
}

/** Gives the parts that are still missing afterwards, or nothing if the copy has changed under it. */
async function copyParts(step: Step<unknown>, placed: Placed): Promise<number[] | undefined> {
  const { ctx, budget } = step;
  const open = await openUpload(ctx, placed);
  if (!open) return undefined;
  const { upload, missing } = open;
  const donors = await findDonors(ctx, placed, missing);
  const send = await partSender(ctx, placed, upload);
  const copied = await withinBudget(step, budget.copying, missing, partSize(placed.blob.size), async (part) => {
    const donor = donors.get(part);
    if (!donor || !(await copyFromDonor(ctx, placed, upload, part, donor))) await send(part);
  });
  return missing.slice(copied);
}
