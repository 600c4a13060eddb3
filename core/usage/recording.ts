import { sql } from "drizzle-orm";
import { usage } from "../../schema/activity.ts";
import type { Database } from "../database.ts";
import { fromNow } from "../database.ts";
import type { Use } from "./counts.ts";
import { NO_USE } from "./counts.ts";

/** A sample reads all of a volume's copies, so it is taken only this often. */
const SAMPLE_EVERY_MS = 3600_000;
const SAMPLES_PER_ROUND = 100;
const TODAY = sql`(now() at time zone 'utc')::date`;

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

/** Notes what the volumes hold: all of one account's, or else some of those that are due. A user's bucket is not ours to count. */
export async function sampleStoredBytes(db: Database, accountId?: string): Promise<void> {
  const chosen = accountId
    ? sql`account_id = ${accountId} order by id`
    : sql`not exists (select from usage where volume_id = v.id and day = ${TODAY} and sampled_at > ${fromNow(-SAMPLE_EVERY_MS)})
      order by id limit ${SAMPLES_PER_ROUND}`;
  await db.execute(sql`
    insert into usage (volume_id, day, sampled_at, stored_bytes)
    select id, ${TODAY}, now(), (
      select coalesce(sum(size), 0) from copies where volume_id = v.id and state in ('ready', 'damaged') and object is null)
    from volumes v where deleted_at is null and ${chosen}
    on conflict (volume_id, day) do update
    set sampled_at = now(), stored_bytes = greatest(usage.stored_bytes, excluded.stored_bytes)`);
}
