import { eq, sql } from "drizzle-orm";
import { range } from "../../../protocol/batches.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { FileCount } from "../../../protocol/wire/files.ts";
import { auditLog } from "../../../schema/audit.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, asJson, type Database, fromNow, only, rows, transact } from "../database.ts";

export type Action =
  | "account.create"
  | "secret.rotate"
  | "store.forget"
  | `key.${"create" | "expire" | "limit" | "revoke"}`
  | `version.${"publish" | "delete" | "restore"}`
  | `tag.${"move" | "delete"}`
  | `model.${"protect" | "unprotect" | "rename"}`
  | `retention.${"set" | "clear" | "apply"}`
  | `endpoint.${"deploy" | "canary" | "promote" | "switch" | "rollback" | "warm" | "cache" | "delete"}`
  | `volume.${"create" | "change" | "rotate" | "delete"}`
  | `webhook.${"add" | "retry" | "delete"}`
  | `files.${"write" | "rename" | "delete" | "link"}`;

/** Who made a change, and in which account's log it goes. A `Caller` is one. */
export interface Actor {
  accountId: string;
  keyId: string | null;
  name: string | null;
}

export function theService(accountId: string): Actor {
  return { accountId, keyId: null, name: null };
}

/** An entry stays small however much its change touched. */
const MOST_LISTED = 20;
const FORGOTTEN_PER_ROUND = 10_000;

/**
 * Adds an entry to the audit log, and gives its id. Pass the change's own transaction, so that both happen or neither
 * does. Every read key of the account sees `details`, so name each field, and never pass a request or a row whole.
 */
export async function logChange(
  db: Database,
  { accountId, keyId, name: keyName }: Actor,
  action: Action,
  subject: string,
  details: Record<string, unknown> = {},
): Promise<number> {
  const short = Object.fromEntries(Object.entries(details).map(([name, value]) => [name, shortened(value)]));
  const entry = { accountId, keyId, keyName, action, subject, details: short };
  return only(await db.insert(auditLog).values(entry).returning({ id: auditLog.id })).id;
}

function shortened(value: unknown): unknown {
  if (!Array.isArray(value) || value.length <= MOST_LISTED) return value;
  return [...value.slice(0, MOST_LISTED), `and ${value.length - MOST_LISTED} more`];
}

export async function forgetOldChanges({ configuration }: Context, db: Database): Promise<void> {
  await db.execute(sql`
    delete from audit_log where id in (
      select id from audit_log where at < ${fromNow(-configuration.policy.auditRetentionMs)}
      order by at limit ${FORGOTTEN_PER_ROUND} for update skip locked)`);
}

/** Files are written by the thousand, so one entry sums up what a key has written to a volume in a minute. */
const BATCH_MS = 60_000;
/**
 * Writers to a user's bucket share no lock, and must not queue for the entry's row. A writer that finds it locked
 * uses another entry, up to this many a minute. On other volumes writers hold the volume's lock, and make one entry.
 */
const MOST_ENTRIES = 32;

/** Counts one or more files, and gives the entry's id. Pass the transaction that makes them visible, if there is one. */
export async function countWrites(
  ctx: Context,
  db: Database,
  { accountId, keyId, name: keyName }: Caller,
  volume: VolumeRow,
  paths: string[],
): Promise<number> {
  const minute = Math.floor(ctx.now() / BATCH_MS);
  const slots = range(0, MOST_ENTRIES).map((slot) => `${keyId} ${volume.id} ${minute} ${slot}`);
  const subject = formatPlace({ volume: volume.name, path: "" });
  const [files, first, last] = [paths.length, paths[0], paths.at(-1)];
  const summed = sql`audit_log.details || jsonb_build_object(
    'files', (audit_log.details->>'files')::bigint + ${files}::int, 'last', ${last}::text)`;
  const query = sql`
    with slots as (select unnest(${arrayOf(slots, "text")}) as slot),
    added as (
      update audit_log set details = ${summed} where id = (
        select id from audit_log where batch = any(array(select slot from slots))
        limit 1 for no key update skip locked)
      returning id),
    begun as (
      insert into audit_log (account_id, key_id, key_name, action, subject, details, batch)
      select ${accountId}::uuid, ${keyId}::text, ${keyName}::text, 'files.write', ${subject}::text,
        ${asJson({ files, first, last })}, slot
      from slots where not exists (select from added)
      order by (select true from audit_log where batch = slot) nulls first, random() limit 1
      on conflict (batch) where batch is not null do update set details = ${summed}
      returning id)
    select id::float8 from added union all select id::float8 from begun`;
  return only(await rows<{ id: number }>(db, query)).id;
}

/** Takes back the count of one file, which a user's bucket has then refused. */
export async function uncountWrite(ctx: Context, entryId: number): Promise<void> {
  await transact(ctx, async (tx) => {
    await tx.execute(sql`
      update audit_log set details = details || jsonb_build_object('files', (details->>'files')::bigint - 1)
      where id = ${entryId}`);
    await tx.execute(sql`delete from audit_log where id = ${entryId} and details->>'files' = '0'`);
  });
}

/** Gives the entry's id. There is no entry if only folders' markers are deleted. */
export async function logDeletion(
  db: Database,
  caller: Caller,
  { name }: VolumeRow,
  paths: string[],
  count: FileCount,
): Promise<number | undefined> {
  if (count.files === 0) return undefined;
  const [path = "", another] = paths;
  const [subject, details] = another === undefined ? [path, count] : ["", { ...count, paths }];
  return logChange(db, caller, "files.delete", formatPlace({ volume: name, path: subject }), details);
}

/** Takes back the entry of a deletion that a user's bucket has then refused. */
export async function withdrawDeletion(db: Database, entryId: number): Promise<void> {
  await db.delete(auditLog).where(eq(auditLog.id, entryId));
}
