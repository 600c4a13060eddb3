import { type SQL, sql } from "drizzle-orm";
import { type Database, fromNow, rows } from "../database.ts";
import { RECENT_PULLS_MS } from "../endpoints/pulls.ts";
import { REMEMBERED_MS } from "../files/ranged-reads.ts";
import { HALF_LIFE_MS, heatOf } from "../volumes/heat.ts";

/** By then a read counts for a millionth. */
const FORGET_READS_AFTER_MS = 20 * HALF_LIFE_MS;

const FORGOTTEN_PER_ROUND = 1000;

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
  const hasRanges = await forget("ranged_reads", sql`active_at`, fromNow(-REMEMBERED_MS));
  return hasPulls || hasColdStarts || hasReads || hasRanges;
}
