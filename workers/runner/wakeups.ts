// On the edge a message wakes one runner, so a backlog needs several. A queue cannot say which it holds, so each is
// numbered and noted here until it arrives. However many runners see the backlog, each number is on its way only once.

import { eq, sql } from "drizzle-orm";
import { wakeups } from "../../schema/jobs.ts";
import { type Database, fromNow, rows } from "../../server/core/database.ts";

/** A message that has not arrived after this long is taken for lost. */
const LOST_AFTER_MS = 60_000;

/** Gives those of the numbers 1 to `count` that have no message on its way. The caller sends one for each. */
export async function claimWakeups(db: Database, count: number): Promise<number[]> {
  if (count === 0) return [];
  const claimed = await rows<{ number: number }>(
    db,
    sql`
      insert into wakeups (number) select generate_series(1, ${count}::int)
      on conflict (number) do update set sent_at = now() where wakeups.sent_at < ${fromNow(-LOST_AFTER_MS)}
      returning number`,
  );
  return claimed.map(({ number }) => number);
}

export async function noteArrival(db: Database, number: number): Promise<void> {
  await db.delete(wakeups).where(eq(wakeups.number, number));
}
