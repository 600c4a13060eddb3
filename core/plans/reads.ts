import { type SQL, sql } from "drizzle-orm";
import { messageOf } from "../../protocol/errors.ts";
import { IS_UNPINNED } from "../../schema/blobs.ts";
import { recordWrites } from "../audit/file-writes.ts";
import { recordColdStarts } from "../cold-starts/recording.ts";
import type { Context } from "../context.ts";
import { asJson, type Database, fromNow, rows } from "../database.ts";
import { recordUse } from "../usage/recording.ts";
import { addHeatInSql, HALF_LIFE_MS, heatOf } from "../volumes/heat.ts";

export const FLUSH_EVERY_MS = 1000;
const RECENT_PULLS_MS = 3600_000;
/** By then a read counts for a millionth. */
const FORGET_READS_AFTER_MS = 20 * HALF_LIFE_MS;
const FORGOTTEN_PER_ROUND = 1000;
/** A replica's row is rewritten when its reads have grown by a fourteenth, so a popular one's hardly ever is. */
const HEAT_STEP = 0.1;

/** Adds heat to blobs on volumes. `source` selects `volume_id`, `blob_id` and `heat`. */
export async function recordReads(db: Database, source: SQL): Promise<void> {
  await db.execute(sql`
    with counted as (
      insert into reads (volume_id, blob_id, heat)
      select volume_id, blob_id, heat from (${source}) read order by blob_id, volume_id
      on conflict (blob_id, volume_id) do update set heat = ${addHeatInSql(sql`reads.heat`, sql`excluded.heat`)}
      returning *
    ), stale as (
      select c.id, counted.heat from counted, lateral (
        select id from copies where blob_id = counted.blob_id and volume_id = counted.volume_id and object is null
          and ${IS_UNPINNED} and known_heat + ${HEAT_STEP} < counted.heat
        for no key update skip locked
      ) c
    )
    update copies set known_heat = stale.heat from stale where copies.id = stale.id and copies.id = any(array(select id from stale))`);
}

/** Writes what this process has counted. It waits for a flush in progress, which may hold what the caller wants to read. */
export function flushTally(ctx: Context): Promise<void> {
  return ctx.flushes.run("tally", () => writeTally(ctx));
}

/** The counts steer eviction and inform people, so a failure only loses them. */
async function writeTally({ db, memory, now, log }: Context): Promise<void> {
  const { reads, pulls, uses, writes, coldStarts } = memory.tally.take();
  const heats = [...reads].map(([key, count]) => [...key.split(" "), heatOf(count, now())]);
  try {
    await recordWrites(db, writes);
    if (reads.size > 0) {
      await recordReads(
        db,
        sql`
          select (read->>0)::uuid as volume_id, blobs.id as blob_id, (read->>2)::float8 as heat
          from jsonb_array_elements(${asJson(heats)}) read join blobs on blobs.id = (read->>1)::uuid`,
      );
    }
    if (uses.size > 0) await recordUse(db, uses);
    if (pulls.size > 0) {
      await db.execute(sql`
        insert into pulls (release_id, minute, count)
        select id, date_trunc('minute', now()), value::int from jsonb_each_text(${asJson(Object.fromEntries(pulls))})
        join releases on id = key order by id
        on conflict (release_id, minute) do update set count = pulls.count + excluded.count`);
    }
    if (coldStarts.size > 0) await recordColdStarts(db, [...coldStarts.values()]);
  } catch (error) {
    log("warn", "some counts of reads and writes were lost", { problem: messageOf(error) });
  }
}

export async function recentPulls(db: Database, endpointId: string): Promise<Record<string, number>> {
  const found = await rows<{ id: string; count: number }>(
    db,
    sql`
      select r.id, sum(count)::int as count from releases r join pulls on release_id = r.id
      where r.endpoint_id = ${endpointId} and minute > ${fromNow(-RECENT_PULLS_MS)}
      group by r.id order by r.created_at desc`,
  );
  return Object.fromEntries(found.map(({ id, count }) => [id, count]));
}

/** Says whether there may be more. */
export async function forgetOldActivity(db: Database, now: number): Promise<boolean> {
  const forget = async (table: string, age: SQL, before: SQL): Promise<boolean> => {
    const gone = await rows(
      db,
      sql`
        delete from ${sql.raw(table)} where ctid = any(array(
          select ctid from ${sql.raw(table)} where ${age} < ${before} order by ${age} limit ${FORGOTTEN_PER_ROUND} for update skip locked))
        returning 1`,
    );
    return gone.length === FORGOTTEN_PER_ROUND;
  };
  const hasPulls = await forget("pulls", sql`minute`, fromNow(-RECENT_PULLS_MS));
  const hasColdStarts = await forget("cold_starts", sql`expires_at`, sql`now()`);
  const hasReads = await forget("reads", sql`heat`, sql`${heatOf(1, now - FORGET_READS_AFTER_MS)}::float8`);
  return hasPulls || hasColdStarts || hasReads;
}
