import { sql } from "drizzle-orm";
import { messageOf } from "../../../protocol/errors.ts";
import type { Context } from "../context.ts";
import { asJson } from "../database.ts";
import { savePulls } from "../endpoints/pulls.ts";
import { recordKeyUses } from "../keys/key-uses.ts";
import { heatOf } from "../volumes/heat.ts";
import { recordReads } from "../volumes/reads.ts";
import { recordColdStarts } from "./cold-starts/recording.ts";
import { recordUse } from "./usage/recording.ts";

export const FLUSH_EVERY_MS = 1000;

/** Writes what this process has counted. It waits for a flush in progress, which may hold what the caller wants to read. */
export function flushTally(ctx: Context): Promise<void> {
  return ctx.flushes.run("tally", () => writeTally(ctx));
}

/** The counts steer eviction and inform people, so a failure only loses them. */
async function writeTally({ db, memory, now, log }: Context): Promise<void> {
  const { reads, pulls, uses, coldStarts, keys } = memory.tally.take();
  const heats = [...reads].map(([key, count]) => [...key.split(" "), heatOf(count, now())]);
  try {
    if (keys.size > 0) await recordKeyUses(db, keys);
    if (reads.size > 0) {
      await recordReads(
        db,
        sql`
          select (read->>0)::uuid as volume_id, blobs.id as blob_id, (read->>2)::float8 as heat
          from jsonb_array_elements(${asJson(heats)}) read join blobs on blobs.id = (read->>1)::uuid`,
      );
    }
    if (uses.size > 0) await recordUse(db, uses);
    if (pulls.size > 0) await savePulls(db, pulls);
    if (coldStarts.size > 0) await recordColdStarts(db, [...coldStarts.values()]);
  } catch (error) {
    log("warn", "some counts of reads and writes were lost", { problem: messageOf(error) });
  }
}
