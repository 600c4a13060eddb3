// Compact copies and deltas only borrow free room, so they give it back before any replica is evicted, a delta's base included.

import { sql } from "drizzle-orm";
import { ACTIVE_STATES, copies, IS_CODED } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { remakeJob } from "../copies/delta-demand.ts";
import { discardCopies } from "../copies/states.ts";
import { fromNow, isAnyOf, rows, type Transaction } from "../database.ts";
import { nudge } from "../jobs/queue.ts";
import { NO_ROOM } from "./capacity.ts";

const VICTIMS_AT_ONCE = 100;
/** Room that comes and goes must not have a form made each time, so the pause grows with each recent copy of it. */
const REMAKE_AFTER_MS = { first: 2000, growth: 4, longest: 3600_000 };

/**
 * Evicts compact copies until `bytes` are free, or none is left, and says whether any went. The largest go first, so
 * that what is freed beyond the need has room for none of them. Needs the volume's lock.
 */
export async function evictCompactCopies(
  ctx: Context,
  tx: Transaction,
  volume: VolumeRow,
  bytes: number,
): Promise<boolean> {
  const { first, growth, longest } = REMAKE_AFTER_MS;
  let lacking = bytes;
  while (lacking > 0) {
    const victims = await rows<{ id: string; blobId: string; against: string | null; size: number; earlier: number }>(
      tx,
      sql`
        select id, blob_id as "blobId", against, size::float8, (
          select count(*)::int from copies
          where blob_id = largest.blob_id and volume_id = ${volume.id} and ${IS_CODED} and state = 'deleting') as earlier
        from (
          select *, sum(size) over (order by size desc, id) - size as before from (
            select id, blob_id, against, size from copies where volume_id = ${volume.id} and ${IS_CODED} and state in ${ACTIVE_STATES}
            order by size desc limit ${VICTIMS_AT_ONCE}) some_of_them
        ) largest where before < ${lacking}::bigint`,
    );
    if (victims.length === 0) break;
    const blobIds = victims.map(({ blobId }) => blobId);
    await lockBlobs(tx, blobIds, "change");
    await discardCopies(ctx, tx, isAnyOf(copies.id, victims));
    const remakes = victims.map(({ blobId, against, earlier }) => ({
      ...remakeJob({ blobId, against }, volume),
      dueAt: fromNow(Math.min(first * growth ** earlier, longest)),
    }));
    await nudge(tx, remakes);
    for (const { size } of victims) lacking -= size;
  }
  return lacking < bytes;
}

/** Has the compact forms and the fills that wait for room on a volume look again now. */
export async function offerRoom(tx: Transaction, { id, accountId }: VolumeRow): Promise<void> {
  await tx.execute(sql`
    update jobs set due_at = now(), failures = 0, problem = null
    where account_id = ${accountId} and (task = 'compact' or task = 'fill' and problem = ${NO_ROOM}) and waits_for is null and lease is null and due_at > now()
      and subject->>'volumeId' = ${id}`);
}
