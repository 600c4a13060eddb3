import { and, eq } from "drizzle-orm";
import { messageOf } from "../protocol/errors.ts";
import { copies } from "../schema/blobs.ts";
import { findCopies } from "../server/core/copies/copies.ts";
import { STUCK_AFTER_FAILURES, type Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { checkChunk, checkSize, flawFoundBy, takeOutOfService } from "./copies/read-back.ts";
import type { Outcome, Step } from "./runner/step.ts";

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
