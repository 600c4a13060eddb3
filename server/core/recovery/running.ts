import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";
import { type Database, fromNow, only, rows } from "../database.ts";
import { SEEN_LATELY_MS } from "../stores.ts";

const LOOK_EVERY_MS = 200;

/**
 * Whether another process is using the database. Each one probes the stores every few seconds. A fresh backup shows a
 * recent probe too, and a pooler keeps idle connections, so only a probe that happens during the wait counts. Behind a
 * pooler the last probe may have come through this very connection, if that is older than the probe.
 */
export async function isServiceRunning(db: Database): Promise<boolean> {
  const query = sql`
    select probed_at::text as "probedAt", probed_at > ${fromNow(-SEEN_LATELY_MS)} and exists (
      select from pg_stat_activity
      where datname = current_database() and (pid <> pg_backend_pid() or backend_start < probed_at)) as "mayBeRunning"
    from (select max(seen_at) as probed_at from stores) probes`;
  const look = async (): Promise<{ probedAt: string | null; mayBeRunning: boolean | null }> =>
    only(await rows(db, query));
  const first = await look();
  for (let last = first, waitedMs = 0; last.mayBeRunning && waitedMs < SEEN_LATELY_MS; waitedMs += LOOK_EVERY_MS) {
    await sleep(LOOK_EVERY_MS);
    last = await look();
    if (last.probedAt !== first.probedAt) return true;
  }
  return false;
}

export function stopItFirst(): WarmstartError {
  return new WarmstartError(
    "in_use",
    "Another Warmstart process is using the database, so nothing was recovered.",
    "Stop every `warmstart serve` and `warmstart work`, and recover again.",
  );
}
