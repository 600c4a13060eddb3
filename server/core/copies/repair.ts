import { and, eq, sql } from "drizzle-orm";
import { BLOCK_BYTES, blockCount, CHUNK_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { copies } from "../../../schema/blobs.ts";
import { volumes } from "../../../schema/volumes.ts";
import { mayWorkerRead } from "../accounts/grants.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { enqueue, newJob, nudge } from "../jobs/queue.ts";
import { activeCopies, findCopies, lockBlobs, type Placed } from "./copies.ts";
import { discardCopies } from "./states.ts";

/** A report is only a reason to look. A worker with bad memory, or bad intent, cannot take a copy out of service. */
export async function reportBadBlock(ctx: Context, caller: Caller, copyId: string, block: number): Promise<void> {
  const [placed] = await findCopies(ctx.db, and(eq(copies.id, copyId), eq(volumes.accountId, caller.accountId)));
  if (!placed || (caller.role === "worker" && !(await mayWorkerRead(ctx.db, caller, placed.blob.id)))) {
    throw new WarmstartError("not_found", `There is no copy ${copyId}.`);
  }
  if (block >= blockCount(placed.copy.size)) throw new WarmstartError("invalid", `The copy has no block ${block}.`);
  if (placed.copy.state === "ready") await requestRecheck(ctx, placed, block);
}

export function requestRecheck(ctx: Context, { copy, volume }: Placed, block: number): Promise<void> {
  const chunk = Math.floor((block * BLOCK_BYTES) / CHUNK_BYTES);
  return transact(ctx, (tx) => enqueue(tx, [newJob("recheck", { copyId: copy.id, chunk }, volume)]));
}

/** Takes a copy that the service has itself found bad out of the plans, and has another made. */
export async function quarantine(ctx: Context, tx: Transaction, found: Placed, problem: string): Promise<void> {
  await lockBlobs(tx, [found.copy.blobId], "change");
  // While it was being read it may have become a home copy or a replica, or been merged into another blob.
  const [current] = await findCopies(tx, and(eq(copies.id, found.copy.id), eq(copies.state, "ready")));
  if (!current) return;
  if (current.copy.blobId !== found.copy.blobId) return quarantine(ctx, tx, current, problem);
  const { copy, volume } = current;
  const isInService = eq(copies.id, copy.id);
  const subject = { blobId: copy.blobId, volumeId: volume.id };
  if (copy.role === "replica") {
    await discardCopies(ctx, tx, isInService, problem);
    await nudge(tx, newJob("fill", subject, volume));
  } else if (
    (await activeCopies(tx, volume.id, [copy.blobId])).filter((each) => each.copy.state === "ready").length > 1
  ) {
    // Another object in the user's bucket has the same content.
    await discardCopies(ctx, tx, isInService);
  } else {
    // Invariant 7: it stays until a good one has taken its place. It may be all that there is.
    await tx
      .update(copies)
      .set({ state: "damaged", problem, checkedSums: Buffer.alloc(0), checkedAt: sql`now()` })
      .where(isInService);
    await nudge(tx, newJob("restore", subject, volume));
  }
}
