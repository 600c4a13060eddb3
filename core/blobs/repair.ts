import { and, eq, sql } from "drizzle-orm";
import { BLOCK_BYTES, blockCount, CHUNK_BYTES } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { copies } from "../../schema/blobs.ts";
import { volumes } from "../../schema/volumes.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { enqueue, newJob, nudge } from "../jobs/queue.ts";
import { mayWorkerRead } from "../plans/resolve-model.ts";
import { discardCopies, findCopies, lockBlobs, nowReady, type Placed, standingCopies } from "./copies.ts";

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
export async function quarantine(
  ctx: Context,
  tx: Transaction,
  { copy, volume }: Placed,
  problem: string,
): Promise<void> {
  await lockBlobs(tx, [copy.blobId], "change");
  const isInService = and(eq(copies.id, copy.id), eq(copies.state, "ready"));
  const subject = { blobId: copy.blobId, volumeId: volume.id };
  if (copy.role === "replica") {
    await discardCopies(ctx, tx, isInService, problem);
    await nudge(tx, newJob("fill", subject, volume));
  } else if (
    (await standingCopies(tx, volume.id, [copy.blobId])).filter((each) => each.copy.state === "ready").length > 1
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

/** Records that a whole copy was read and found right. A damaged one that is whole again returns to service. */
export async function markSound(ctx: Context, tx: Transaction, { copy, blob, volume }: Placed): Promise<void> {
  await lockBlobs(tx, [copy.blobId], "change");
  const [current] = await tx.select({ state: copies.state }).from(copies).where(eq(copies.id, copy.id));
  if (current?.state !== "ready" && current?.state !== "damaged") return;
  if (blob.digest === null) await nudge(tx, newJob("sum", { blobId: blob.id }, volume));
  const [standing] = await standingCopies(tx, copy.volumeId, [copy.blobId]);
  if (standing && !copy.object && standing.copy.id !== copy.id)
    await discardCopies(ctx, tx, eq(copies.id, standing.copy.id));
  await tx.update(copies).set(nowReady()).where(eq(copies.id, copy.id));
}
