// What the job that makes a copy does next, for each of its reasons. The job itself only moves bytes.

import { and, eq, sql } from "drizzle-orm";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { clamp } from "../../../protocol/quantities.ts";
import { reads } from "../../../schema/activity.ts";
import { copies, IS_CODED } from "../../../schema/blobs.ts";
import { versionFiles } from "../../../schema/models.ts";
import { lockVolume, volumeById } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import { findRegion, regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { only, type Transaction } from "../database.ts";
import { enqueue, type Subjects, type Turn } from "../jobs/queue.ts";
import { downStores } from "../stores.ts";
import { NO_ROOM, unpinnedRoom } from "../volumes/capacity.ts";
import { roomJob, roomStamp } from "../volumes/demand.ts";
import { evictFor, type VerifiedBlobs, verifyBeforeEviction } from "../volumes/eviction.ts";
import { heatOf } from "../volumes/heat.ts";
import { isPinned } from "../volumes/pins.ts";
import { reserveHomes } from "../volumes/room.ts";
import { basesOn } from "./bases.ts";
import { replaceDamaged } from "./checks.ts";
import {
  activeCopies,
  badCopyCount,
  findCopies,
  findCopiesInAnyForm,
  isCopyIn,
  isDamagedOn,
  type Placed,
  readyCopies,
} from "./copies.ts";
import { fillAwaitsForm } from "./form-waits.ts";
import { orderSources } from "./routing.ts";
import { addCopies, discardCopies } from "./states.ts";

/** With nothing set, the job is done. */
export interface CopyWork {
  /** The copy to go on writing, if it is not yet written. */
  write?: Placed;
  /** A damaged copy to read again. */
  reread?: Placed;
  /** The job is not over when that is done, and looks again after this long. */
  againInMs?: number;
  /** Or it looks again once this other job has ended. */
  after?: string;
}

/** Each bad copy lies in the store until `delete_after`, so a store that keeps spoiling them is tried ever less often. */
const AFTER_BAD_COPIES_MS = { first: 250, longest: 15 * 60_000 };
/** A fill is woken when the form that it waits for is settled. Meanwhile it looks this often whether the work on that has stopped. */
const FORM_AGAIN_MS = 1000;
const RESTORE_AGAIN_MS = { least: 500, most: 15 * 60_000 };

const REFUSALS = {
  noSource: "There is no good copy to fill from. Publish the model again.",
  noRoom: NO_ROOM,
};

/** No wait after the first bad copy, and twice as long after each further one. */
export function pauseAfterBadCopies(count: number): number {
  return Math.min((2 ** count - 2) * AFTER_BAD_COPIES_MS.first, AFTER_BAD_COPIES_MS.longest);
}

/** Makes a replica on a network volume. Eviction goes by the reads, so `flushReads` first lets it see the latest. */
export async function fillWork(step: Turn<Subjects["fill"]>, flushReads: () => Promise<void>): Promise<CopyWork> {
  const { ctx, subject, commit } = step;
  const { volumeId, blobId } = subject;
  const [begun] = await activeCopies(ctx.db, volumeId, [blobId]);
  if (begun && begun.copy.state !== "writing") return {};
  const pinned = await isPinned(ctx.db, volumeId, blobId);
  // A writer is sending these very bytes, and may have died. Both can add parts to the one upload.
  if (begun?.copy.role === "home") return pinned ? { write: begun } : {};
  const [source] = await readyCopies(ctx.db, blobId);
  if (!pinned && (subject.onlyIfPinned || !source)) {
    if (begun) await commit((tx) => discardCopies(ctx, tx, isCopyIn("writing", begun.copy.id)));
    return {};
  }
  if (begun) return { write: begun };
  const mayHaveForm = subject.onlyIfPinned && (source?.blob.size ?? 0) > BLOCK_BYTES;
  if (mayHaveForm && (await fillAwaitsForm(ctx.db, volumeId, blobId))) return { againInMs: FORM_AGAIN_MS };

  const waitMs = pauseAfterBadCopies(await badCopyCount(ctx.db, volumeId, blobId)) - step.ageMs;
  if (waitMs > 0) return { againInMs: waitMs };
  await flushReads();
  const volume = await volumeById(ctx.db, volumeId);
  if (volume.deletedAt) return {};
  const size = source?.blob.size ?? 0;
  const verified = await verifyBeforeEviction(ctx, volume, size);
  const reserved = await commit((tx) => reserveReplica(ctx, tx, volumeId, blobId, verified));
  if (typeof reserved !== "string") return { write: reserved };
  // The next miss asks again.
  if (!pinned) return {};
  // Read first, so that whatever makes room after the look below also changes it.
  const stamp = await roomStamp(ctx.db, volumeId);
  if (reserved === "noSource" || size <= (await unpinnedRoom(ctx.db, await volumeById(ctx.db, volumeId))))
    throw new WarmstartError("conflict", REFUSALS[reserved]);
  // Too small a volume is no failure of this job. An endpoint's status works that out anew each time, so it never lingers.
  const room = roomJob(volume.accountId, [{ volumeId, stamp }]);
  await commit((tx) => enqueue(tx, [room]));
  return { after: room.key };
}

/** Takes the space for a replica, by eviction if need be, and adds its row. Otherwise it says why not. */
export async function reserveReplica(
  ctx: Context,
  tx: Transaction,
  volumeId: string,
  blobId: string,
  verified: VerifiedBlobs,
): Promise<Placed | keyof typeof REFUSALS> {
  const volume = await lockVolume(tx, volumeId);
  await lockBlobs(tx, [blobId], "change");
  const [begun] = await activeCopies(tx, volumeId, [blobId]);
  if (begun) return begun;
  const [source] = await readyCopies(tx, blobId);
  // A fill can outlast the version that was missed, and collection would then never look at its replica.
  const [listed] = await tx.select().from(versionFiles).where(eq(versionFiles.blobId, blobId)).limit(1);
  if (!source || !listed) return "noSource";
  const { blob } = source;
  const isRead = and(eq(reads.volumeId, volumeId), eq(reads.blobId, blobId));
  const [read] = await tx.select().from(reads).where(isRead);
  // The read that caused this fill may not have been flushed yet.
  const heat = Math.max(read?.heat ?? 0, heatOf(1, ctx.now()));
  const incoming = { size: blob.size, heat, isPinned: await isPinned(tx, volumeId, blobId) };
  if (!(await evictFor(ctx, tx, volume, incoming, verified))) return "noRoom";
  // Once ready it takes the place of a damaged home copy here, if there is one.
  const role = (await tx.$count(copies, isDamagedOn(volumeId, blobId))) > 0 ? "home" : "replica";
  const added = { blobId, volumeId, role, size: blob.size, knownHeat: heat, movedAt: sql`now()` } as const;
  const copy = only(await addCopies(tx, [added]));
  return { copy, blob, volume };
}

/** Makes a new home copy from any good replica. The job lasts until the damaged one has been replaced or collected. */
export async function restoreWork({ ctx, subject, ageMs, commit }: Turn<Subjects["restore"]>): Promise<CopyWork> {
  const { volumeId, blobId } = subject;
  const isDamaged = isDamagedOn(volumeId, blobId);
  const [damaged] = await findCopies(ctx.db, isDamaged);
  if (!damaged) return {};
  // With no sums, reading it again could not show it right. It stays damaged until its file is written again.
  if (damaged.blob.digest === null) return { againInMs: RESTORE_AGAIN_MS.most };
  // Ever less often, since a store that spoils every new copy would otherwise fill up with them.
  const againInMs = clamp(ageMs / 2, RESTORE_AGAIN_MS.least, RESTORE_AGAIN_MS.most);
  // With no replica, the one hope is that the fault has passed, or that the object has been put back from a backup.
  // No job writes to a user's bucket.
  if (damaged.copy.object || (await readyCopies(ctx.db, blobId)).length === 0) return { reread: damaged, againInMs };

  return commit(async (tx) => {
    const volume = await lockVolume(tx, volumeId);
    await lockBlobs(tx, [blobId], "change");
    if ((await tx.$count(copies, isDamaged)) > 0) await reserveHomes(ctx, tx, volume, [blobId], new Set());
    const [write] = await activeCopies(tx, volumeId, [blobId]);
    // A replica on the same volume has been promoted.
    if (write?.copy.state === "ready") await replaceDamaged(ctx, tx, write.copy);
    return { write, againInMs };
  });
}

/**
 * The copies to make a new one from, the best first. For a replica, the plain copy on each volume comes after the coded ones
 * beside it, the smallest first. A delta counts only if the replica's own volume has its bases.
 */
export async function sourcesFor({ configuration, db }: Context, { copy, volume }: Placed): Promise<Placed[]> {
  const ready = await readyCopies(db, copy.blobId);
  // A home copy is worth restoring from anywhere.
  if (copy.role === "home") return ready;
  const region = findRegion(configuration.regions, regionOfStore(configuration, volume.store) ?? "");
  const candidates = ready.map((each) => ({ ...each, store: each.volume.store, isAtHome: each.copy.role === "home" }));
  const coded: Placed[] = [];
  for (const form of await findCopiesInAnyForm(
    db,
    eq(copies.blobId, copy.blobId),
    eq(copies.state, "ready"),
    IS_CODED,
  )) {
    const bases = form.copy.baseMap ? await basesOn(db, volume.id, form.copy.baseMap) : [];
    if (bases) coded.push({ ...form, bases });
  }
  coded.sort((a, b) => a.copy.size - b.copy.size);
  return orderSources(configuration, region, await downStores(db), candidates).flatMap((plain) => [
    ...coded.filter((each) => each.volume.id === plain.volume.id),
    plain,
  ]);
}
