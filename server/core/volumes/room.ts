// Room for a volume's home copies, which may push out any replica that is not pinned.

import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { formatSize, sum } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES, blobs, IS_PLAIN } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { endUploads } from "../copies/references.ts";
import { addHomeCopies, updateCopies } from "../copies/states.ts";
import { arrayOf, fromNow, type Transaction, transact } from "../database.ts";
import { totalsOf, unpinnedRoom } from "./capacity.ts";
import { evictFor, type VerifiedBlobs, verifyBeforeEviction } from "./eviction.ts";

/** A writer that has been silent for this long gives up its room when another needs it. */
const ABANDONED_AFTER_MS = 15 * 60_000;

/** The part of making room that comes before its transaction: it ends abandoned uploads, and asks users' buckets. */
export async function prepareRoom(ctx: Context, volume: VolumeRow, bytes: number): Promise<VerifiedBlobs> {
  if (volume.size !== null && (await unpinnedRoom(ctx.db, volume)) < bytes) {
    const isAbandoned = sql`home_id = ${volume.id} and result is null and touched_at <= ${fromNow(-ABANDONED_AFTER_MS)}`;
    await transact(ctx, (tx) => endUploads(ctx, tx, isAbandoned));
  }
  return verifyBeforeEviction(ctx, volume, bytes);
}

/** Evicts until `bytes` more fit, or throws. Needs the volume's lock. */
export async function makeRoom(
  ctx: Context,
  tx: Transaction,
  volume: VolumeRow,
  bytes: number,
  verified: VerifiedBlobs,
): Promise<void> {
  const { id, name, size } = volume;
  if (size === null || bytes === 0) return;
  if ((await totalsOf(tx, id)).used + bytes <= size) return;
  // Being colder than every replica, it evicts only what it needs, and not down to the low mark.
  const incoming = { size: bytes, heat: Number.NEGATIVE_INFINITY, isPinned: true };
  if (await evictFor(ctx, tx, volume, incoming, verified)) return;
  const { own, arriving } = await totalsOf(tx, id);
  const ofThat = arriving > 0 ? ` (${formatSize(arriving)} of that still being written)` : "";
  throw new WarmstartError(
    "volume_full",
    `The volume "${name}" is full: of its ${formatSize(size)}, its own files take ${formatSize(own)}${ofThat}, and ${formatSize(bytes, Math.ceil)} more do not fit beside them and the replicas that must stay.`,
    `Nothing was changed. Delete files, or grow it: warmstart volume resize ${name} SIZE`,
  );
}

/**
 * Gives each blob a home copy on the volume, ready or still to be written: a replica there is promoted. A copy's row
 * commits before its object exists (invariant 3). Needs the volume's lock.
 */
export async function reserveHomes(
  ctx: Context,
  tx: Transaction,
  volume: VolumeRow,
  blobIds: string[],
  verified: VerifiedBlobs,
): Promise<void> {
  if (blobIds.length === 0) return;
  const ids = arrayOf(blobIds, "uuid");
  const isHere = sql`volume_id = ${volume.id} and state in ${ACTIVE_STATES} and ${IS_PLAIN}`;
  await lockBlobs(tx, blobIds, volume.kind === "network" ? "change" : "keep");
  await updateCopies(tx, sql`${isHere} and role = 'replica' and blob_id = any(${ids})`, { role: "home" });
  const isLacking = sql`id = any(${ids}) and size > 0 and not exists (select from copies where blob_id = blobs.id and ${isHere} offset 0)`;
  const lacking = await tx.select({ blobId: blobs.id, size: blobs.size }).from(blobs).where(isLacking);
  if (lacking.length === 0) return;
  const bytes = sum(lacking, ({ size }) => size);
  await makeRoom(ctx, tx, volume, bytes, verified);
  const lackingIds = lacking.map(({ blobId }) => blobId);
  await addHomeCopies(tx, volume.id, lackingIds);
}
