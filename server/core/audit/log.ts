import { sql } from "drizzle-orm";
import { auditLog } from "../../../schema/audit.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow } from "../database.ts";

export type Action =
  | "account.create"
  | "secret.rotate"
  | "store.forget"
  | `key.${"create" | "expire" | "limit" | "revoke"}`
  | `version.${"publish" | "delete" | "restore"}`
  | `tag.${"move" | "delete"}`
  | `model.${"protect" | "unprotect"}`
  | `retention.${"set" | "clear" | "apply"}`
  | `endpoint.${"deploy" | "switch" | "rollback" | "warm" | "delete"}`
  | `volume.${"create" | "change" | "rotate" | "delete"}`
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
 * Adds an entry to the audit log. Pass the change's own transaction, so that both happen or neither does. Every read
 * key of the account sees `details`, so name each field, and never pass a request or a row whole.
 */
export async function logChange(
  db: Database,
  actor: Actor,
  action: Action,
  subject: string,
  details: Record<string, unknown> = {},
): Promise<void> {
  await db.insert(auditLog).values(entryFor(actor, action, subject, details));
}

export function entryFor(
  { accountId, keyId, name: keyName }: Actor,
  action: Action,
  subject: string,
  details: Record<string, unknown>,
): typeof auditLog.$inferInsert {
  const shortened = Object.entries(details).map(([name, value]) =>
    Array.isArray(value) && value.length > MOST_LISTED
      ? [name, [...value.slice(0, MOST_LISTED), `and ${value.length - MOST_LISTED} more`]]
      : [name, value],
  );
  return { accountId, keyId, keyName, action, subject, details: Object.fromEntries(shortened) };
}

export async function forgetOldChanges({ configuration }: Context, db: Database): Promise<void> {
  await db.execute(sql`
    delete from audit_log where id in (
      select id from audit_log where at < ${fromNow(-configuration.policy.auditRetentionMs)}
      order by at limit ${FORGOTTEN_PER_ROUND} for update skip locked)`);
}
