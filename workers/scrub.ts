import { and, eq, sql } from "drizzle-orm";
import { findCopies, type Placed } from "../core/blobs/copies.ts";
import { markSound, quarantine } from "../core/blobs/repair.ts";
import { fromNow } from "../core/database.ts";
import type { Subjects } from "../core/jobs/queue.ts";
import { CHUNK_BYTES } from "../protocol/checksums.ts";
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
  const flaw =
    placed && (await flawFoundBy(() => checkSize(ctx, placed).then(() => checkChunk(ctx, placed, subject.chunk))));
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
    select c.id from copies c join volumes v on v.id = c.volume_id
    where v.store = ${step.subject.store} and c.state = 'ready' and c.checked_at < ${fromNow(-scrubIntervalMs)}
    order by c.checked_at limit 1)`;
  const [placed] = await findCopies(step.ctx.db, eq(copies.id, next));
  if (!placed) return { againInMs: clamp(scrubIntervalMs / 4, IDLE_MS.least, IDLE_MS.most) };

  const chunks = clamp(Math.floor(scrubBytesPerSecond / CHUNK_BYTES), 1, MOST_CHUNKS_AT_ONCE);
  const flaw = await reread(step, placed, chunks);
  if (flaw) await takeOutOfService(step, placed, flaw);
  const bytes = Math.min(placed.copy.size, chunks * CHUNK_BYTES);
  return { againInMs: Math.max(LEAST_PAUSE_MS, (1000 * bytes) / scrubBytesPerSecond) };
}
