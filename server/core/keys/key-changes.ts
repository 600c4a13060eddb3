import { and, eq, inArray, or, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { Key, Revocation } from "../../../protocol/wire/accounts.ts";
import { keys } from "../../../schema/keys.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { outOfScope } from "../accounts/scope.ts";
import { type Actor, logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, type Transaction } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { currentCaller, OPERATOR } from "./authentication.ts";
import { describeKey, describeKeys, IS_ACTIVE } from "./key-listing.ts";

/** A key's id, or a name that only one working key has. */
export interface KeyAddress {
  key: string;
  account?: string;
}

async function requireKey(db: Database, accountId: string, typed: string): Promise<Key> {
  const isNamed = or(eq(keys.accessKeyId, typed), eq(keys.name, typed));
  const [byId] = await describeKeys(db, accountId, eq(keys.accessKeyId, typed));
  const active = byId ? [byId] : await describeKeys(db, accountId, and(isNamed, IS_ACTIVE));
  if (active.length > 1) {
    const choices = active.slice(0, 5).map(({ id, createdAt }) => `${id} (made ${createdAt})`);
    throw new WarmstartError("conflict", `Several keys are named "${typed}".`, `Give an id: ${choices.join(", ")}.`);
  }
  const [key] = active.length > 0 ? active : await describeKeys(db, accountId, isNamed, 1);
  if (key) return key;
  if (typed === OPERATOR) {
    const hint = "To replace it, restart every process with another WARMSTART_ADMIN_KEY.";
    throw new WarmstartError("invalid", "The operator's key is a setting of the service.", hint);
  }
  // What was typed may be the key itself, so it is not repeated.
  const names = new Set((await describeKeys(db, accountId, IS_ACTIVE)).map(({ name }) => name));
  throw new WarmstartError("not_found", "There is no key with that name or id.", suggest(typed, [...names], "keys"));
}

/** A write key may end itself, and the account's read and worker keys. With a scope, only those that it made. */
function checkManages(caller: Caller, { id, name, role, madeBy }: Key): void {
  if (id === caller.keyId) return;
  if (role === "write") requireRole(caller, "operator");
  if (caller.scope && madeBy !== caller.keyId) throw outOfScope(caller, `end the key "${name}", which another made`);
}

async function changeKey<T>(
  ctx: Context,
  caller: Caller,
  address: KeyAddress,
  change: (tx: Transaction, key: Key, actor: Actor) => Promise<T>,
): Promise<T> {
  const accountId = await accountMeant(ctx.db, caller, address.account);
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const key = await requireKey(tx, accountId, address.key);
    checkManages(await currentCaller(ctx, tx, caller.keyId), key);
    return change(tx, key, { ...caller, accountId });
  });
}

/** Only ever brings a key's expiry nearer, so that no key can prolong itself or revive another. */
export function expireKey(ctx: Context, caller: Caller, address: KeyAddress, inMs: number): Promise<Key> {
  return changeKey(ctx, caller, address, async (tx, { id, name, expiresAt: before }, actor) => {
    await tx
      .update(keys)
      .set({ expiresAt: sql`least(expires_at, ${fromNow(inMs)})` })
      .where(and(eq(keys.accessKeyId, id), IS_ACTIVE));
    const key = await describeKey(tx, actor.accountId, id);
    if (key.expiresAt !== before) await logChange(tx, actor, "key.expire", name, { id, expiresAt: key.expiresAt });
    return key;
  });
}

/** `null` gives it the policy's limit again. */
export function limitKey(ctx: Context, caller: Caller, address: KeyAddress, rateLimit: number | null): Promise<Key> {
  return changeKey(ctx, caller, address, async (tx, { id, name, rateLimit: before = null }, actor) => {
    await tx.update(keys).set({ rateLimit }).where(eq(keys.accessKeyId, id));
    if (rateLimit !== before) await logChange(tx, actor, "key.limit", name, { id, rateLimit });
    return describeKey(tx, actor.accountId, id);
  });
}

/** The keys that it made go with it only if `cascade` says so, since a fleet may be running on them. */
export function revokeKey(ctx: Context, caller: Caller, address: KeyAddress, cascade: boolean): Promise<Revocation> {
  return changeKey(ctx, caller, address, async (tx, { id }, actor) => {
    const isMadeByIt = and(eq(keys.accountId, actor.accountId), eq(keys.madeBy, id), IS_ACTIVE);
    const revoked = await tx
      .update(keys)
      .set({ revokedAt: sql`now()` })
      .where(or(and(eq(keys.accessKeyId, id), sql`revoked_at is null`), cascade ? isMadeByIt : undefined))
      .returning({ id: keys.accessKeyId, name: keys.name });
    for (const key of revoked) await logChange(tx, actor, "key.revoke", key.name, { id: key.id });
    const ids = revoked.slice(0, PAGE_FILES + 1).flatMap((key) => (key.id === id ? [] : [key.id]));
    const made = await describeKeys(tx, actor.accountId, cascade ? inArray(keys.accessKeyId, ids) : isMadeByIt);
    return { ...(await describeKey(tx, actor.accountId, id)), made };
  });
}
