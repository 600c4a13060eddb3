// The sign of life by which readers know that a fill is worth waiting for. It goes by bytes, since on a slow link a
// whole part takes longer than a reader may be left in doubt.

import { randomUUID } from "node:crypto";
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

/** A step that has not told its rate again by now has ended or stalled. */
const RATE_HOLDS_S = sql.raw(String((1.5 * PULSE_MS) / 1000));
const NOW_S = sql`extract(epoch from now())::float8`;
const FRESH_RATES = sql`jsonb_each(rates) where (value->>1)::float8 > ${NOW_S} - ${RATE_HOLDS_S}`;

/** The bytes a second that all runners together bring to a row in `copies`, as a subquery. */
export const RATE = sql`(select coalesce(sum((value->>0)::float8), 0) from ${FRESH_RATES})`;

/** To be called whenever work on a copy moves on, with the bytes of the blob that have come from a source, if any. */
export type Pulse = (bytes?: number) => Promise<void>;

/** For one step. It does nothing for a copy that nobody can follow. */
export function pulseOf({ db, now }: Context, { copy }: Placed): Pulse {
  if (copy.movedAt === null || copy.size <= TINY_BYTES || !["writing", "checking"].includes(copy.state))
    return async () => {};
  const stepId = randomUUID();
  let [sentAt, moved] = [0, 0];
  return async (bytes = 0) => {
    moved += bytes;
    if (now() < sentAt + PULSE_MS) return;
    const rate = Math.round((1000 * moved) / (now() - sentAt));
    [sentAt, moved] = [now(), 0];
    const rates = sql`(select coalesce(jsonb_object_agg(key, value), '{}') from ${FRESH_RATES})
      || jsonb_build_object(${stepId}::text, jsonb_build_array(${rate}::float8, ${NOW_S}))`;
    await updateCopies(db, eq(copies.id, copy.id), { movedAt: sql`now()`, rates });
  };
}
