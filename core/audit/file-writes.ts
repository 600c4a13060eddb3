// Files are written by the thousand, so their entries are summed in memory, and flushed with the other counts.

import { sql } from "drizzle-orm";
import { inPages } from "../../protocol/batches.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { formatPlace } from "../../protocol/places.ts";
import { auditLog } from "../../schema/audit.ts";
import type { VolumeRow } from "../../schema/volumes.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import type { Action } from "./record.ts";

const BATCH_MS = 60_000;
const ACTION: Action = "files.write";

/** What one key has written to one volume in one minute. */
export interface WriteBatch {
  accountId: string;
  keyId: string;
  keyName: string;
  subject: string;
  at: Date;
  details: { files: number; first: string; last: string };
}

/** Call it once the files are visible. */
export function countWrites({ memory, now }: Context, caller: Caller, volume: VolumeRow, paths: string[]): void {
  const [first, last] = [paths[0], paths.at(-1)];
  if (first === undefined || last === undefined) return;
  const { accountId, keyId, name: keyName } = caller;
  memory.tally.wrote(`${keyId} ${volume.id} ${Math.floor(now() / BATCH_MS)}`, {
    accountId,
    keyId,
    keyName,
    subject: formatPlace({ volume: volume.name, path: "" }),
    at: new Date(now()),
    details: { files: paths.length, first, last },
  });
}

/** Every process adds to the same entry, so all take them in the same order. */
export async function recordWrites(db: Database, batches: Map<string, WriteBatch>): Promise<void> {
  const values = [...batches]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([batch, entry]) => ({ ...entry, batch, action: ACTION }));
  const details = sql`audit_log.details || jsonb_build_object(
    'files', (audit_log.details->>'files')::bigint + (excluded.details->>'files')::bigint, 'last', excluded.details->'last')`;
  for (const page of inPages(values, PAGE_FILES)) {
    await db
      .insert(auditLog)
      .values(page)
      .onConflictDoUpdate({ target: auditLog.batch, targetWhere: sql`batch is not null`, set: { details } });
  }
}
