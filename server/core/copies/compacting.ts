// What the job that makes a compact copy does next, and what follows when it has coded one. The job only moves bytes.

import { and, eq, isNull, sql } from "drizzle-orm";
import { clamp } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES, blobs, copies, IS_COMPACT } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, only, rows, type Transaction } from "../database.ts";
import { jobKey, type Subjects, TASKS, type Turn, UNPINNED_FORM_PRIORITY } from "../jobs/queue.ts";
import { totalsOf } from "../volumes/capacity.ts";
import { verifyBeforeEviction } from "../volumes/eviction.ts";
import { evictOutdated } from "../volumes/outdated.ts";
import { submitForCheck } from "./checks.ts";
import { IS_FORM_WANTED, MAY_GAIN, WORTHWHILE_SHARE } from "./compact-demand.ts";
import { findCopies, findCopiesInAnyForm, isCopyIn, isCopyOn, type Placed } from "./copies.ts";
import { isAwaited, isRollingOutByDelta, wakeFills } from "./form-waits.ts";
import { pauseAfterBadCopies } from "./making.ts";
import { addCopies, discardCopies, updateCopies } from "./states.ts";

type CompactTurn = Turn<Subjects["compact"]>;

export type CompactWork =
  | { next: "end" | "give way" }
  | { next: "wait"; ms: number }
  | { next: "sample"; plain: Placed }
  | { next: "write"; plain: Placed; compact: Placed; isUrgent: boolean };

/** A job that lacks room looks again ever less often. A deploy or a resize has it look at once. */
const ROOM_AGAIN_MS = { least: 1000, most: 3600_000 };
/**
 * A compact copy leaves this much free for each byte of idle replicas. That is more than eviction frees, so none is made
 * on a volume that keeps evicting, where it would soon go again.
 */
const HEADROOM_SHARE = 0.25;
/** A busy account always has a fill running, so a job gives way to unrelated ones only while it is this young. */
const GIVES_WAY_MS = 30_000;

export function waitForRoom(ageMs: number): CompactWork {
  return { next: "wait", ms: clamp(ageMs / 2, ROOM_AGAIN_MS.least, ROOM_AGAIN_MS.most) };
}

export async function compactWork(turn: CompactTurn): Promise<CompactWork> {
  const { ctx, subject, ageMs, commit } = turn;
  const isHere = isCopyOn(subject.volumeId, subject.blobId);
  const [begun] = await findCopiesInAnyForm(ctx.db, isHere, IS_COMPACT, sql`state in ${ACTIVE_STATES}`);
  if (begun && begun.copy.state !== "writing") return { next: "end" };
  const plain = await copyToCode(ctx.db, subject);
  if (!plain) {
    if (begun) await commit((tx) => discardCopies(ctx, tx, isCopyIn("writing", begun.copy.id)));
    return { next: "end" };
  }
  const { blob, volume } = plain;
  if (blob.compactSize === null) return { next: "sample", plain };

  const noRoom = waitForRoom(ageMs);
  if (!begun) {
    const bad = await ctx.db.$count(copies, and(isHere, IS_COMPACT, sql`problem is not null`));
    if (pauseAfterBadCopies(bad) > ageMs) return { next: "wait", ms: pauseAfterBadCopies(bad) - ageMs };
    if (!(await findRoom(turn, volume, blob.compactSize))) return noRoom;
  }
  const isUrgent = await isAwaited(ctx.db, subject);
  if (!isUrgent && (await mustGiveWay(turn, volume.accountId))) return { next: "give way" };
  const compact = begun ?? (await commit((tx) => reserve(tx, subject)));
  return compact ? { next: "write", plain, compact, isUrgent } : noRoom;
}

/** The plain copy on the volume, if its compact form is wanted there. */
async function copyToCode(db: Database, { volumeId, blobId }: Subjects["compact"]): Promise<Placed | undefined> {
  return (await findCopies(db, isCopyOn(volumeId, blobId), eq(copies.state, "ready"), MAY_GAIN, IS_FORM_WANTED))[0];
}

/** The bytes of idle replicas that would have to go for a compact copy to fit, or infinity if all would be too few. */
async function bytesInTheWay(db: Database, { id, size }: VolumeRow, bytes: number): Promise<number> {
  if (size === null) return 0;
  const { used, spare } = await totalsOf(db, id);
  const lacking = Math.max(0, used + bytes + spare * HEADROOM_SHARE - size) / (1 + HEADROOM_SHARE);
  return lacking <= spare ? lacking : Number.POSITIVE_INFINITY;
}

export async function hasFreeRoom(db: Database, volume: VolumeRow, bytes: number): Promise<boolean> {
  return (await bytesInTheWay(db, volume, bytes)) === 0;
}

/** Whether there is room, once the model's outdated replicas have made way. */
export async function findRoom(
  { ctx, subject, commit }: CompactTurn,
  volume: VolumeRow,
  bytes: number,
): Promise<boolean> {
  for (;;) {
    const inTheWay = await bytesInTheWay(ctx.db, volume, bytes);
    if (inTheWay === 0 || inTheWay === Number.POSITIVE_INFINITY) return inTheWay === 0;
    const verified = await verifyBeforeEviction(ctx, volume, bytes + inTheWay);
    const hasEvicted = await commit(async (tx) => {
      await lockVolume(tx, volume.id);
      return evictOutdated(ctx, tx, subject, inTheWay, verified);
    });
    if (!hasEvicted) return false;
  }
}

/** Whether coding would slow a rollout's deltas, or the fill or check of a replica: one that the blob's own release pins, above all. */
export async function mustGiveWay({ ctx, subject, ageMs }: CompactTurn, accountId: string): Promise<boolean> {
  const query = sql`
    select exists (
      select from jobs j, lateral (
        select (subject->>'blobId')::uuid where task = 'fill' union all
        select blob_id from copies where task = 'verify' and id = (subject->>'copyId')::uuid and role = 'replica'
      ) filling(blob_id)
      where j.account_id = ${accountId} and lease is not null and due_at > now() and failures = 0
        and (${ageMs < GIVES_WAY_MS} or exists (
          select from release_files theirs join release_files ours using (release_id)
          where theirs.blob_id = filling.blob_id and theirs.pinned and ours.blob_id = ${subject.blobId}))
    ) or ${isRollingOutByDelta(accountId, subject, ageMs < GIVES_WAY_MS)} as "isFilling"`;
  return only(await rows<{ isFilling: boolean }>(ctx.db, query)).isFilling;
}

/** Whether this form is unpinned, and a pinned one of its account is waiting for a slot. */
export async function holdsUpPinnedForm({ ctx, subject }: CompactTurn, { accountId }: VolumeRow): Promise<boolean> {
  const key = jobKey("compact", { blobId: subject.blobId, volumeId: subject.volumeId, against: subject.against });
  const query = sql`
    select 1 from jobs where key = ${key} and priority = ${UNPINNED_FORM_PRIORITY} and exists (
      select from jobs where account_id = ${accountId} and task = 'compact' and waits_for is null
        and coalesce(store, '') = any(${arrayOf(ctx.stores.keys(), "text")}) and priority = ${TASKS.compact.priority} and due_at <= now())`;
  return (await rows(ctx.db, query)).length > 0;
}

/** Adds the copy's row, with the size that its form is expected to have, if it is still wanted and fits. */
async function reserve(tx: Transaction, subject: Subjects["compact"]): Promise<Placed | undefined> {
  const volume = await lockVolume(tx, subject.volumeId);
  await lockBlobs(tx, [subject.blobId], "change");
  const blob = (await copyToCode(tx, subject))?.blob;
  if (!blob?.compactSize || !(await hasFreeRoom(tx, volume, blob.compactSize))) return undefined;
  const form = { role: "compact", size: blob.compactSize, blockIndex: Buffer.alloc(0) } as const;
  const [copy] = await addCopies(tx, [{ blobId: blob.id, volumeId: volume.id, ...form }]);
  return copy && { copy, blob, volume };
}

/** Saves what a sample suggests, unless another volume's job has got further. */
export async function noteEstimate(
  tx: Transaction,
  { copy: { blobId, volumeId } }: Placed,
  compactSize: number,
): Promise<void> {
  const wasAwaited = await isAwaited(tx, { blobId, volumeId });
  const isUnknown = and(eq(blobs.id, blobId), isNull(blobs.compactSize));
  await tx.update(blobs).set({ compactSize }).where(isUnknown);
  if (wasAwaited) await wakeFills(tx, blobId);
}

/** Ends a copy whose form will not be made, and has no other volume try. */
export async function giveUp(ctx: Context, tx: Transaction, { copy, blob }: Placed): Promise<void> {
  await tx.update(blobs).set({ compactSize: blob.size }).where(eq(blobs.id, blob.id));
  await discardCopies(ctx, tx, isCopyIn("writing", copy.id));
}

/** Gives a copy that is all in the store its true size, and hands it to the check, if it has gained enough and still fits. */
export async function finishCompactCopy(
  ctx: Context,
  tx: Transaction,
  { copy, blob }: Placed,
  form: { size: number; blockIndex: Buffer },
): Promise<void> {
  const volume = await lockVolume(tx, copy.volumeId);
  await tx.update(blobs).set({ compactSize: form.size }).where(eq(blobs.id, blob.id));
  const fits = form.size <= copy.size || (await hasFreeRoom(tx, volume, form.size - copy.size));
  const isThis = isCopyIn("writing", copy.id);
  await updateCopies(tx, isThis, form);
  if (fits && form.size <= blob.size * WORTHWHILE_SHARE) await submitForCheck(tx, volume, [copy.id]);
  else await discardCopies(ctx, tx, isThis);
}
