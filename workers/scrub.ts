import { eq, sql } from "drizzle-orm";
import { CHUNK_BYTES, CRC_BYTES } from "../protocol/checksums.ts";
import { clamp } from "../protocol/quantities.ts";
import { copies } from "../schema/blobs.ts";
import { findCopies } from "../server/core/copies/copies.ts";
import { requestRecheck } from "../server/core/copies/repair.ts";
import { fromNow } from "../server/core/database.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../server/core/jobs/queue.ts";
import { reread, takeOutOfService } from "./copies/read-back.ts";
import type { Outcome, Step } from "./runner/step.ts";

const IDLE_MS = { least: 1000, most: 60_000 };
/** Small files would otherwise be scrubbed at thousands of requests a second. */
const LEAST_PAUSE_MS = 20;
const MOST_CHUNKS_AT_ONCE = 8;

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
