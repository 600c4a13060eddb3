import { type SQL, sql } from "drizzle-orm";
import { IS_UNPINNED } from "../../../schema/blobs.ts";
import type { Database } from "../database.ts";
import { addHeatInSql } from "./heat.ts";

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
