// The sign of life by which readers know that a fill is worth waiting for. It goes by bytes, since on a slow link a
// whole part takes longer than a reader may be left in doubt.

import { eq, sql } from "drizzle-orm";
import { copies } from "../../../schema/blobs.ts";
import type { Context } from "../context.ts";
import type { Placed } from "./copies.ts";
import { updateCopies } from "./states.ts";

/** A file this small comes from afar sooner than a fill can start, and fifty copies of it cost little. */
export const TINY_BYTES = 256 * 1024;

const PULSE_MS = 400;
/** After this long with no pulse a fill has stopped. A reader must be on its way to the home volume within 3 s. */
export const STALLED_MS = 1800;

/** Gives the function to call whenever bytes move for a copy. It does nothing for one that nobody can follow. */
export function pulseOf({ db, now }: Context, { copy }: Placed): () => Promise<void> {
  if (copy.movedAt === null || copy.size <= TINY_BYTES || !["writing", "checking"].includes(copy.state))
    return async () => {};
  let dueAt = 0;
  return async () => {
    if (now() < dueAt) return;
    dueAt = now() + PULSE_MS;
    await updateCopies(db, eq(copies.id, copy.id), { movedAt: sql`now()` });
  };
}
