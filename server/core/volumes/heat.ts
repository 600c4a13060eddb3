// A blob's heat on a volume is its count of reads, in which each read weighs half as much after every half-life.
// It is kept as log2 of that count scaled to a fixed moment, so old values never need updating to be compared.

import { type SQL, sql } from "drizzle-orm";
import { IS_UNPINNED } from "../../../schema/blobs.ts";
import type { Database } from "../database.ts";

/** A burst of a thousand reads counts as one after ten of these, a day and a half. */
export const HALF_LIFE_MS = 4 * 3600_000;

/** Past this difference the colder of two heats adds nothing that a double can hold. */
const NEGLIGIBLE = 60;

export function heatOf(reads: number, atMs: number): number {
  return Math.log2(reads) + atMs / HALF_LIFE_MS;
}

export function addHeat(a: number, b: number): number {
  return Math.max(a, b) + Math.log2(1 + 2 ** -Math.abs(a - b));
}

/** `addHeat`, for the database to do under its row lock. */
function addHeatInSql(a: SQL, b: SQL): SQL {
  return sql`greatest(${a}, ${b}) + ln(1 + power(2::float8, -least(abs(${a} - ${b}), ${NEGLIGIBLE}))) / ln(2::float8)`;
}

/** A replica's row is rewritten only once its reads have grown by 7%, so a popular one's hardly ever is. */
const HEAT_STEP = 0.1;

/** Adds heat to blobs on volumes. `source` selects `volume_id`, `blob_id` and `heat`. */
export async function saveReads(db: Database, source: SQL): Promise<void> {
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
