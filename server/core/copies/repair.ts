// What follows when a copy is suspected, or found wrong.

import { and, eq, sql } from "drizzle-orm";
import { BLOCK_BYTES, blockCount, CHUNK_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { ACTIVE_STATES, copies, IS_CODED } from "../../../schema/blobs.ts";
import { compileCaches } from "../../../schema/compile-caches.ts";
import { volumes } from "../../../schema/volumes.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { mayWorkerRead } from "../accounts/grants.ts";
import { isCompileCache, lockBlobs } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { rows, type Transaction, transact } from "../database.ts";
import { emit } from "../events/emit.ts";
import { enqueue, newJob, nudge } from "../jobs/queue.ts";
import { hasBase } from "./bases.ts";
import { activeCopies, findCopiesInAnyForm, isCopyIn, isCopyOn, type Placed } from "./copies.ts";
import { remakeJob } from "./delta-demand.ts";
import { dropCompileCaches } from "./references.ts";
import { discardCopies, moveCopies } from "./states.ts";

/** A report is only a reason to look. A worker with bad memory, or bad intent, cannot take a copy out of service. */
export async function reportBadBlock(ctx: Context, caller: Caller, copyId: string, block: number): Promise<void> {
  const [placed] = await findCopiesInAnyForm(ctx.db, eq(copies.id, copyId), eq(volumes.accountId, caller.accountId));
  if (!placed || (caller.role === "worker" && !(await mayWorkerRead(ctx.db, caller, placed.blob.id))))
    throw new WarmstartError("not_found", `There is no copy ${copyId}.`);
  if (block >= blockCount(placed.blob.size)) throw new WarmstartError("invalid", `The copy has no block ${block}.`);
  if (placed.copy.state === "ready") await requestRecheck(ctx, placed, block * BLOCK_BYTES);
}

/** Has a job check the chunk that holds this byte. */
export function requestRecheck(ctx: Context, { copy, volume }: Placed, byte: number): Promise<void> {
  const chunk = Math.floor(byte / CHUNK_BYTES);
  return transact(ctx, (tx) => enqueue(tx, [newJob("recheck", { copyId: copy.id, chunk }, volume)]));
}

/** Discards a new copy that has failed its first check. */
export async function rejectCopy(
  ctx: Context,
  tx: Transaction,
  { copy, volume }: Placed,
  problem: string,
): Promise<void> {
  const { id, blobId, volumeId, role } = copy;
  await discardCopies(ctx, tx, isCopyIn("checking", id), problem);
  // A publisher, a restore or the next miss notices that the copy is gone. Nothing would ask again for a pinned replica.
  if (role === "replica") await nudge(tx, newJob("fill", { blobId, volumeId, onlyIfPinned: true }, volume));
  if (copy.blockIndex) await nudge(tx, remakeJob(copy, volume));
}

/** Takes a ready copy that the service has itself found bad out of the plans, and has another made. */
export async function quarantine(ctx: Context, tx: Transaction, found: Placed, problem: string): Promise<void> {
  // For the event, and before the blob, as the order of locks has it.
  await lockAccount(tx, found.volume.accountId);
  await lockBlobs(tx, [found.copy.blobId], "change");
  // While it was being read it may have become a home copy or a replica, or been merged into another blob.
  const isThis = isCopyIn("ready", found.copy.id);
  const [current] = await findCopiesInAnyForm(tx, isThis);
  if (!current) return;
  const { blobId, volumeId, role } = current.copy;
  if (blobId !== found.copy.blobId) return quarantine(ctx, tx, current, problem);
  if (current.copy.blockIndex) {
    await discardCopies(ctx, tx, isThis, problem);
    return nudge(tx, remakeJob(current.copy, current.volume));
  }
  if (isCompileCache(current.blob)) {
    // The next worker finds none, and saves its own.
    await discardCopies(ctx, tx, isThis, problem);
    return dropCompileCaches(tx, eq(compileCaches.blobId, blobId));
  }
  await announceLoss(ctx, tx, current, problem);
  // A coded copy never outlives the plain one beside it, so nothing comes to depend on it. Nor does a delta outlive a base.
  await discardCopies(ctx, tx, and(isCopyOn(volumeId, blobId), IS_CODED));
  await discardCopies(
    ctx,
    tx,
    sql`volume_id = ${volumeId} and ${IS_CODED} and state in ${ACTIVE_STATES} and ${hasBase(blobId)}`,
  );
  if (role === "replica") {
    await discardCopies(ctx, tx, isThis, problem);
    return nudge(tx, newJob("fill", { blobId, volumeId }, current.volume));
  }
  // Another object in the user's bucket may have the same content.
  const readyHere = (await activeCopies(tx, volumeId, [blobId])).filter(({ copy }) => copy.state === "ready");
  if (readyHere.length > 1) return discardCopies(ctx, tx, isThis);
  await moveCopies(tx, "quarantine", isThis, { problem });
  await nudge(tx, newJob("restore", { blobId, volumeId }, current.volume));
}

/** Of the files that have a lost copy's content. */
const MOST_NAMED = 10;

async function announceLoss(ctx: Context, tx: Transaction, { copy, volume }: Placed, problem: string): Promise<void> {
  const query = sql`
    select file from (
      select json_build_object('model', m.name, 'version', v.hash, 'path', f.path) as file
      from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
      where f.blob_id = ${copy.blobId} and v.delete_at is null
      union all select json_build_object('path', path) from volume_files where blob_id = ${copy.blobId} and volume_id = ${volume.id}
    ) named limit ${MOST_NAMED}`;
  const files = (await rows<{ file: { path: string } }>(tx, query)).map(({ file }) => file);
  const data = { volume: volume.name, role: copy.role === "home" ? "home" : "replica", problem, files } as const;
  await emit(ctx, tx, volume.accountId, { type: "copy.lost", data });
}
