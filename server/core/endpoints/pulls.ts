import { sql } from "drizzle-orm";
import { asJson, type Database, fromNow, rows } from "../database.ts";

export const RECENT_PULLS_MS = 3600_000;

/** Adds counts of pulls, by release, to this minute's. */
export async function savePulls(db: Database, pulls: Map<string, number>): Promise<void> {
  await db.execute(sql`
    insert into pulls (release_id, minute, count)
    select id, date_trunc('minute', now()), value::int from jsonb_each_text(${asJson(Object.fromEntries(pulls))})
    join releases on id = key order by id
    on conflict (release_id, minute) do update set count = pulls.count + excluded.count`);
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
