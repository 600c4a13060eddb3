import { type SQL, sql } from "drizzle-orm";
import { messageOf } from "../../protocol/errors.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, rows } from "../database.ts";
import { recordUse } from "../usage/recording.ts";
import { addHeatInSql, HALF_LIFE_MS, heatOf } from "../volumes/heat.ts";

export const FLUSH_EVERY_MS = 1000;
const RECENT_PULLS_MS = 3600_000;
/** By then a read counts for a millionth. */
const FORGET_READS_AFTER_MS = 20 * HALF_LIFE_MS;
const FORGOTTEN_PER_ROUND = 10_000;

function asJson(value: unknown): SQL {
  return sql`${JSON.stringify(value)}::text::jsonb`;
}

/** Adds heat to blobs on volumes. `source` selects `volume_id`, `blob_id` and `heat`. */
export async function recordReads(db: Database, source: SQL): Promise<void> {
  await db.execute(sql`
    insert into reads (volume_id, blob_id, heat)
    select volume_id, blob_id, heat from (${source}) read order by blob_id, volume_id
    on conflict (blob_id, volume_id) do update set heat = ${addHeatInSql(sql`reads.heat`, sql`excluded.heat`)}`);
}

/** Writes what this process has counted. The counts steer eviction and inform people, so a failure only loses them. */
export async function flushTally({ db, memory, now, log }: Context): Promise<void> {
  const { reads, pulls, uses } = memory.tally.take();
  const heats = [...reads].map(([key, count]) => [...key.split(" "), heatOf(count, now())]);
  try {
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
  } catch (error) {
    log("warn", "some counts of reads were lost", { problem: messageOf(error) });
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

export async function forgetOldActivity(db: Database, now: number): Promise<void> {
  await db.execute(sql`delete from pulls where minute < ${fromNow(-RECENT_PULLS_MS)}`);
  await db.execute(sql`
    delete from reads where (blob_id, volume_id) in (
      select blob_id, volume_id from reads where heat < ${heatOf(1, now - FORGET_READS_AFTER_MS)}::float8
      limit ${FORGOTTEN_PER_ROUND} for update skip locked)`);
}
