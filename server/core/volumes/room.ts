// Room for what a volume is the home of. It comes before replicas, but for the pinned ones.

import { and, eq, isNull, lte, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { formatSize, sum } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES, blobs, copies } from "../../../schema/blobs.ts";
import { uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { endPublishes } from "../copies/expiry.ts";
import { arrayOf, fromNow, type Transaction, transact } from "../database.ts";
import { totalsOf, unpinnedRoom } from "./capacity.ts";
import { evict, type VerifiedBlobs, verifyBeforeEviction, victimsOn } from "./evictable.ts";

/** A writer that has been silent for this long gives up its room when another needs it. */
const ABANDONED_AFTER_MS = 15 * 60_000;

/** Does what making room needs done outside its transaction. */
export async function prepareRoom(ctx: Context, volume: VolumeRow, bytes: number): Promise<VerifiedBlobs> {
  if (volume.size !== null && (await unpinnedRoom(ctx.db, volume)) < bytes) {
    const isAbandoned = and(
      eq(uploads.homeId, volume.id),
      isNull(uploads.result),
      lte(uploads.touchedAt, fromNow(-ABANDONED_AFTER_MS)),
    );
    await transact(ctx, (tx) => endPublishes(ctx, tx, isAbandoned));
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
  // As cold as can be, so that it takes no more than it needs.
  const incoming = { size: bytes, heat: Number.NEGATIVE_INFINITY, isPinned: true };
  if (await evict(ctx, tx, () => victimsOn(tx, volume, incoming, verified))) return;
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
  const isHere = sql`volume_id = ${volume.id} and state in ${ACTIVE_STATES}`;
  await lockBlobs(tx, blobIds, volume.kind === "network" ? "change" : "keep");
  await tx.update(copies).set({ role: "home" }).where(sql`${isHere} and role = 'replica' and blob_id = any(${ids})`);
  const lacking = await tx
    .select({ blobId: blobs.id, size: blobs.size })
    .from(blobs)
    .where(
      sql`id = any(${ids}) and size > 0 and not exists (select from copies where blob_id = blobs.id and ${isHere})`,
    );
  if (lacking.length === 0) return;
  await makeRoom(
    ctx,
    tx,
    volume,
    sum(lacking, ({ size }) => size),
    verified,
  );
  const values = lacking.map((blob) => ({
    ...blob,
    volumeId: volume.id,
    role: "home" as const,
    state: "writing" as const,
  }));
  await tx.insert(copies).values(values).onConflictDoNothing();
}
