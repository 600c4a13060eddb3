import { and, eq, sql } from "drizzle-orm";
import { findCopies, type Placed } from "../core/blobs/copies.ts";
import { quarantine, requestRecheck } from "../core/blobs/repair.ts";
import { markSound } from "../core/blobs/soundness.ts";
import { fromNow } from "../core/database.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../core/jobs/queue.ts";
import { storeNamed } from "../core/volumes/stores.ts";
import { CHUNK_BYTES, CRC_BYTES } from "../protocol/checksums.ts";
import { messageOf } from "../protocol/errors.ts";
import { clamp } from "../protocol/quantities.ts";
import { copies } from "../schema/blobs.ts";
import { checkChunk, checkSize, flawFoundBy, readBack } from "./read-back.ts";
import type { Outcome, Step } from "./step.ts";

const IDLE_MS = { least: 1000, most: 60_000 };
/** Small files would otherwise be scrubbed at thousands of requests a second. */
const LEAST_PAUSE_MS = 20;
const MOST_CHUNKS_AT_ONCE = 8;

export async function takeOutOfService(step: Step<unknown>, placed: Placed, problem: string): Promise<void> {
  step.ctx.log("warn", "a copy is bad", {
    copy: placed.copy.id,
    role: placed.copy.role,
    volume: placed.volume.name,
    problem,
  });
  await step.commit((tx) => quarantine(step.ctx, tx, placed, problem));
}

/** Checks the one chunk that a reader has complained of. */
export async function recheck(step: Step<Subjects["recheck"]>): Promise<Outcome> {
  const { ctx, subject } = step;
  const [placed] = await findCopies(ctx.db, and(eq(copies.id, subject.copyId), eq(copies.state, "ready")));
  if (!placed) return "done";
  const check = (): Promise<unknown> => checkSize(ctx, placed).then(() => checkChunk(ctx, placed, subject.chunk));
  const flaw = await flawFoundBy(check).catch(async (error: unknown) => {
    // A replica that a healthy store keeps failing to give is as good as lost. A home copy gets the benefit of the doubt.
    if (placed.copy.role === "home" || step.failures < STUCK_AFTER_FAILURES) throw error;
    await storeNamed(ctx, placed.volume.store).probe();
    return `it cannot be read (${messageOf(error)})`;
  });
  if (flaw) await takeOutOfService(step, placed, flaw);
  return "done";
}

/** Goes on reading a copy again for one step, and gives its flaw if it finds one. A whole pass marks it sound. */
export function reread(step: Step<unknown>, placed: Placed, mostChunks?: number): Promise<string | undefined> {
  const { ctx, budget } = step;
  const isUnchanged = and(eq(copies.id, placed.copy.id), eq(copies.state, placed.copy.state));
  return flawFoundBy(async () => {
    await checkSize(ctx, placed);
    const { sums, isWhole } = await readBack(step, placed, budget.checking, mostChunks);
    await step.commit(async (tx) => {
      if (isWhole) await markSound(ctx, tx, placed);
      else await tx.update(copies).set({ checkedSums: sums }).where(isUnchanged);
    });
  });
}

/** Reads a store's copies again, the longest unchecked first, and pauses so as to keep to the policy's rate. */
export async function scrub(step: Step<Subjects["scrub"]>): Promise<Outcome> {
  const { scrubIntervalMs, scrubBytesPerSecond } = step.ctx.configuration.policy;
  const next = sql`(
    select id from copies
    where store_name = ${step.subject.store} and state = 'ready' and checked_at < ${fromNow(-scrubIntervalMs)}
    order by checked_at limit 1)`;
  const [placed] = await findCopies(step.ctx.db, eq(copies.id, next));
  if (!placed) return { againInMs: clamp(scrubIntervalMs / 4, IDLE_MS.least, IDLE_MS.most) };

  const chunks = clamp(Math.floor(scrubBytesPerSecond / CHUNK_BYTES), 1, MOST_CHUNKS_AT_ONCE);
  const flaw = await reread(step, placed, chunks).catch(async (error: unknown) => {
    if (step.failures < STUCK_AFTER_FAILURES) throw error;
    // One copy that cannot be read must not keep the scrub from the others.
    await requestRecheck(step.ctx, placed, placed.copy.checkedSums.length / CRC_BYTES);
    await step.commit((tx) => tx.update(copies).set({ checkedAt: sql`now()` }).where(eq(copies.id, placed.copy.id)));
    return undefined;
  });
  if (flaw) await takeOutOfService(step, placed, flaw);
  const bytes = Math.min(placed.copy.size, chunks * CHUNK_BYTES);
  return { againInMs: Math.max(LEAST_PAUSE_MS, (1000 * bytes) / scrubBytesPerSecond) };
}
