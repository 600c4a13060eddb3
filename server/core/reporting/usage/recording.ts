import { type SQL, sql } from "drizzle-orm";
import { usage } from "../../../../schema/activity.ts";
import type { Database } from "../../database.ts";
import { fromNow, rows } from "../../database.ts";
import type { Use } from "../../memory/usage-counts.ts";
import { NO_USE } from "../../memory/usage-counts.ts";
import { totalOf } from "../../volumes/capacity.ts";

const SAMPLE_EVERY_MS = 3600_000;
const SAMPLES_PER_ROUND = 100;
export const TODAY = sql`(now() at time zone 'utc')::date`;

export async function recordUse(db: Database, uses: Map<string, Use>): Promise<void> {
  const values = [...uses]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([volumeId, use]) => ({ volumeId, day: TODAY, ...use }));
  const set = Object.fromEntries(
    Object.keys(NO_USE).map((name) => {
      const column = sql.raw(name.replace("Bytes", "_bytes"));
      return [name, sql`usage.${column} + excluded.${column}`];
    }),
  );
  await db
    .insert(usage)
    .values(values)
    .onConflictDoUpdate({ target: [usage.volumeId, usage.day], set });
}

/** Notes what the volumes in a list hold, and counts them. A user's bucket is not ours to count. */
async function sample(db: Database, chosen: SQL): Promise<number> {
  const sampled = await rows(
    db,
    sql`
      with chosen as (${chosen})
      insert into usage (volume_id, day, sampled_at, stored_bytes)
      select id, ${TODAY}, now(), ${totalOf(sql`chosen.id`, sql`state in ('ready', 'damaged') and kind <> 'external'`)}
      from chosen order by id
      on conflict (volume_id, day) do update
      set sampled_at = now(), stored_bytes = greatest(usage.stored_bytes, excluded.stored_bytes)
      returning 1`,
  );
  return sampled.length;
}

export async function sampleStoredBytes(db: Database, accountId: string): Promise<void> {
  await sample(db, sql`select id, kind from volumes where account_id = ${accountId} and deleted_at is null`);
}

/** Samples some of the volumes that have had none today, or in the last hour. Says whether there may be more. */
export async function sampleDueVolumes(db: Database): Promise<boolean> {
  const due = sql`
    update volumes set sampled_at = now() where id = any(array(
      select id from volumes
      where deleted_at is null and sampled_at < greatest(${fromNow(-SAMPLE_EVERY_MS)}, date_trunc('day', now(), 'utc'))
      order by sampled_at limit ${SAMPLES_PER_ROUND} for no key update skip locked))
    returning id, kind`;
  return (await sample(db, due)) === SAMPLES_PER_ROUND;
}
