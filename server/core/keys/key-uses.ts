// When each key was last used, to the hour. It tells a key that a fleet runs on from one that nobody holds.

import { sql } from "drizzle-orm";
import type { Context } from "../context.ts";
import { arrayOf, type Database } from "../database.ts";

const NOTE_EVERY_MS = 3600_000;

/** It costs the request no statement, and the process's flush one for each hour of use. */
export function noteKeyUse({ notedKeys, tally }: Context["memory"], keyId: string, now: number): void {
  if (notedKeys.get(keyId, now)) return;
  notedKeys.set(keyId, true, now + NOTE_EVERY_MS);
  tally.usedKey(keyId);
}

export async function recordKeyUses(db: Database, keyIds: Set<string>): Promise<void> {
  // A key that is locked is being deleted with its endpoint.
  await db.execute(sql`
    insert into key_uses (key_id, used_at)
    select id, now() from keys where access_key_id = any(${arrayOf(keyIds, "text")}) order by id for key share skip locked
    on conflict (key_id) do update set used_at = excluded.used_at`);
}
