// What the job that makes a delta does next. It is coded where its blob and its bases are, and proved there by the usual check.

import { and, eq, sql } from "drizzle-orm";
import { ACTIVE_STATES, copies, type DeltaMap, futileDeltas, IS_DELTA } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { type Database, rows, type Transaction } from "../database.ts";
import { DELTA_PRIORITIES, nudge, type Subjects, type Turn } from "../jobs/queue.ts";
import { basesOn, chooseBases } from "./bases.ts";
import { submitForCheck } from "./checks.ts";
import { compactJob, WORTHWHILE_SHARE } from "./compact-demand.ts";
import { type CompactWork, findRoom, hasFreeRoom, mustGiveWay, waitForRoom } from "./compacting.ts";
import { findCopies, findCopiesInAnyForm, isCopyIn, isCopyOn, type Placed } from "./copies.ts";
import { FAR_SHARE, type WantedDelta, wantedDeltas } from "./delta-demand.ts";
import { isAwaited, wakeFills } from "./form-waits.ts";
import { pauseAfterBadCopies } from "./making.ts";
import { addCopies, discardCopies, updateCopies } from "./states.ts";

type Subject = Required<Subjects["compact"]>;

/** The sizes that a sample suggests for a blob's delta, and for its compact form. */
export type Sampler = (
  plain: Placed,
  map: DeltaMap["map"],
  bases: Placed[],
) => Promise<{ delta: number; compact: number }>;

const END = { next: "end" } as const;

export async function deltaWork(turn: Turn<Subject>, sample: Sampler): Promise<CompactWork> {
  const { ctx, subject, ageMs, commit } = turn;
  const { blobId, volumeId, against } = subject;
  const isThis = and(isCopyOn(volumeId, blobId), IS_DELTA, eq(copies.against, against));
  const [begun] = await findCopiesInAnyForm(ctx.db, isThis, sql`state in ${ACTIVE_STATES}`);
  if (begun && begun.copy.state !== "writing") return END;
  const wanted = await findWanted(ctx.db, subject);
  const [plain] = await findCopies(ctx.db, isCopyOn(volumeId, blobId), eq(copies.state, "ready"));
  if (wanted?.isFirst === false && plain && (await mustGiveWay(turn, plain.volume.accountId)))
    return { next: "give way" };
  const baseMap = wanted && (begun?.copy.baseMap ?? (await chooseBases(ctx.db, wanted)));
  const bases = baseMap && (await basesOn(ctx.db, volumeId, baseMap));
  if (!wanted || !plain || !baseMap || !bases) {
    if (begun) await commit((tx) => discardCopies(ctx, tx, isCopyIn("writing", begun.copy.id)));
    return END;
  }
  if (begun) return { next: "write", plain, compact: { ...begun, bases }, isUrgent: wanted.isFirst };

  const pauseMs = pauseAfterBadCopies(await ctx.db.$count(copies, and(isThis, sql`problem is not null`))) - ageMs;
  if (pauseMs > 0) return { next: "wait", ms: pauseMs };
  const sizes = bases.length > 0 ? await sample(plain, baseMap.map, bases) : undefined;
  // A rollback's is read only from afar, where a large one is not offered.
  const most = wanted.isForRollback ? plain.blob.size * FAR_SHARE : plain.blob.size;
  if (!sizes || sizes.delta > Math.min(most, sizes.compact * WORTHWHILE_SHARE)) {
    await commit((tx) => noteFutile(tx, subject, plain.volume));
    return END;
  }
  const hasRoom = await findRoom(turn, plain.volume, sizes.delta);
  const reserved = hasRoom && (await commit((tx) => reserve(tx, subject, plain, baseMap, sizes.delta)));
  return reserved ? { next: "write", plain, compact: reserved, isUrgent: wanted.isFirst } : waitForRoom(ageMs);
}

async function findWanted(db: Database, { blobId, volumeId, against }: Subject): Promise<WantedDelta | undefined> {
  const wanted = wantedDeltas(sql`f.blob_id = ${blobId} and place.id = ${volumeId}`);
  return (await rows<WantedDelta>(db, sql`select * from (${wanted}) d where against = ${against}`))[0];
}

/** The compact form takes the delta's place, and so its priority. */
async function noteFutile(tx: Transaction, { blobId, against }: Subject, volume: VolumeRow): Promise<void> {
  const place = { blobId, volumeId: volume.id };
  await tx
    .insert(futileDeltas)
    .values({ ...place, against })
    .onConflictDoNothing();
  if (await isAwaited(tx, place)) await nudge(tx, { ...compactJob(blobId, volume), priority: DELTA_PRIORITIES.first });
  await wakeFills(tx, blobId);
}

/** Adds the delta's row, with the size that it is expected to have, if it is still wanted and fits. */
async function reserve(
  tx: Transaction,
  subject: Subject,
  { blob }: Placed,
  baseMap: DeltaMap,
  size: number,
): Promise<Placed | undefined> {
  const { blobId, volumeId, against } = subject;
  const volume = await lockVolume(tx, volumeId);
  await lockBlobs(tx, [blobId, ...baseMap.bases.map(({ id }) => id)], "change");
  const bases = await basesOn(tx, volumeId, baseMap);
  if (!bases || !(await findWanted(tx, subject)) || !(await hasFreeRoom(tx, volume, size))) return undefined;
  const form = { role: "delta", size, against, baseMap, blockIndex: Buffer.alloc(0) } as const;
  const [copy] = await addCopies(tx, [{ blobId, volumeId, ...form }]);
  return copy && { copy, blob, volume, bases };
}

/** Gives a delta that is all in the store its true size, and hands it to the check, if its sample was not far wrong. */
export async function finishDelta(
  ctx: Context,
  tx: Transaction,
  { copy, blob }: Placed,
  form: { size: number; blockIndex: Buffer },
): Promise<void> {
  const volume = await lockVolume(tx, copy.volumeId);
  const fits = form.size <= copy.size || (await hasFreeRoom(tx, volume, form.size - copy.size));
  const isThis = isCopyIn("writing", copy.id);
  await updateCopies(tx, isThis, { ...form, unsent: null });
  if (fits && form.size < (blob.compactSize ?? blob.size)) return submitForCheck(tx, volume, [copy.id]);
  await discardCopies(ctx, tx, isThis);
  await noteFutile(tx, { blobId: blob.id, volumeId: volume.id, against: copy.against ?? "" }, volume);
}
