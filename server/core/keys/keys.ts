import { randomBytes } from "node:crypto";
import { and, eq, inArray, or, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { KEY_PREFIX } from "../../../protocol/keys.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { checkName } from "../../../protocol/names.ts";
import { formatPlace, parsePlace } from "../../../protocol/places.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { ChangedKey, Key, KeyQuery, KeyRequest, NewKey, Revocation } from "../../../protocol/wire/accounts.ts";
import type { Page } from "../../../protocol/wire/common.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { keys, keyUses } from "../../../schema/keys.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import { type Access, grantsFor, volumeFor } from "../accounts/grants.ts";
import { outOfScope, requireEndpointInScope, scopeFrom } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { volumesOf } from "../accounts/volumes.ts";
import { type Actor, logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, only, type Transaction, toPage } from "../database.ts";
import { transactRecorded, transactWithdrawal } from "../records/writing.ts";
import { countOf, hasText } from "../search.ts";
import { currentCaller, hashOf, OPERATOR } from "./authentication.ts";

const STATE = sql<Key["state"]>`
  case when ${keys.revokedAt} is not null then 'revoked' when ${keys.expiresAt} <= now() then 'expired' else 'active' end`;

const IS_ACTIVE = sql`${STATE} = 'active'`;

/** By name, and then by id. */
async function describeKeys(
  db: Database,
  accountId: string,
  where: SQL | undefined,
  limit = PAGE_FILES,
): Promise<Key[]> {
  const found = await db
    .select({ key: keys, state: STATE, endpoint: endpoints.name, usedAt: keyUses.usedAt })
    .from(keys)
    .leftJoin(endpoints, eq(endpoints.id, keys.endpointId))
    .leftJoin(keyUses, eq(keyUses.keyId, keys.id))
    .where(and(eq(keys.accountId, accountId), where))
    .orderBy(keys.name, keys.accessKeyId)
    .limit(limit);
  const volumes = new Map((await volumesOf(db, accountId)).map(({ id, name }) => [id, name]));
  return found.map(({ key, state, endpoint, usedAt }) => {
    const places = (wanted: Access): string[] | undefined => {
      const granted = key.grants.flatMap(({ volumeId, path, access }) => {
        const volume = volumes.get(volumeId);
        return volume && access === wanted ? [formatPlace({ volume, path })] : [];
      });
      return granted.length > 0 ? granted : undefined;
    };
    return {
      id: key.accessKeyId,
      name: key.name,
      role: key.role,
      state,
      endpoint: endpoint ?? undefined,
      scope: key.scope ?? undefined,
      read: places("read"),
      write: places("write"),
      rateLimit: key.rateLimit ?? undefined,
      madeBy: key.madeBy,
      createdAt: key.createdAt.toISOString(),
      expiresAt: key.expiresAt?.toISOString(),
      lastUsedAt: usedAt?.toISOString(),
      revokedAt: key.revokedAt?.toISOString(),
    };
  });
}

export async function listKeys({ db }: Context, caller: Caller, query: KeyQuery): Promise<Page<Key>> {
  const [name = "", id = ""] = (query.cursor ?? "").split(" ");
  const accountId = await accountMeant(db, caller, query.account);
  const isListed = and(eq(keys.accountId, accountId), query.all ? undefined : IS_ACTIVE);
  const isFound = hasText(query.search, keys.name, keys.accessKeyId);
  const isWanted = and(isListed, isFound, sql`(${keys.name}, ${keys.accessKeyId}) > (${name}, ${id})`);
  const page = toPage(
    await describeKeys(db, accountId, isWanted, query.limit + 1),
    query,
    (last) => `${last.name} ${last.id}`,
  );
  return { ...page, count: await countOf(db, query, keys, isListed, isFound) };
}

async function describeKey(db: Database, accountId: string, id: string): Promise<Key> {
  return only(await describeKeys(db, accountId, eq(keys.accessKeyId, id)));
}

function checkFitsRole({ role, endpoint, scope, read = [], write = [] }: KeyRequest): void {
  if ((role === "worker") !== (endpoint !== undefined)) {
    const message = role === "worker" ? "A worker key needs an endpoint." : "Only a worker key has an endpoint.";
    const hint = "Use --role worker together with --endpoint NAME. A write key is scoped with --endpoints.";
    throw new WarmstartError("invalid", message, hint);
  }
  if (scope && role !== "write") throw new WarmstartError("invalid", "Only a write key has a scope.");
  if (role !== "worker" && read.length > 0) {
    const message = "Only a worker key is granted places to read. Others read all of their account.";
    throw new WarmstartError("invalid", message);
  }
  if (role === "read" && write.length > 0) throw new WarmstartError("invalid", "A read key cannot be granted writes.");
}

/** A key passes on only what it has. */
async function checkIsNarrower(tx: Transaction, maker: Caller, request: KeyRequest): Promise<void> {
  if (request.endpoint !== undefined) requireEndpointInScope(maker, request.endpoint);
  for (const { volume, path } of maker.scope ? (request.write ?? []).map(parsePlace) : [])
    await volumeFor(tx, maker, volume, "write", [path]);
}

function outlives({ name }: Caller, end: Date): WarmstartError {
  const message = `The key "${name}" expires at ${end.toISOString()}, and cannot make one that lasts longer.`;
  return new WarmstartError("forbidden", message, "Leave out --expires, and the new key ends with it.");
}

/** A write key may make read and worker keys in its own account, which expire no later than it does. All else is for the operator. */
export async function createKey(ctx: Context, caller: Caller, request: KeyRequest): Promise<NewKey> {
  const { name, role, endpoint, expiresInMs, account = caller.account } = request;
  checkName(name, "key");
  if (role === "write" || request.rateLimit !== undefined) requireRole(caller, "operator");
  checkFitsRole(request);
  const accountId = await accountMeant(ctx.db, caller, account);
  const isScoped = role === "write" && (request.scope !== undefined || Boolean(request.write?.length));
  const key = KEY_PREFIX + randomBytes(24).toString("hex");
  const accessKeyId = `WS${randomBytes(9).toString("hex").toUpperCase()}`;
  const secretAccessKey = randomBytes(20).toString("hex");
  return transactRecorded(ctx, accountId, async (tx) => {
    // A revocation takes this lock too, so a revoked key cannot make another in the seconds for which it is still cached.
    await lockAccount(tx, accountId);
    const maker = await currentCaller(ctx, tx, caller.keyId);
    await checkIsNarrower(tx, maker, request);
    const values = {
      accountId,
      name,
      role,
      endpointId: endpoint === undefined ? null : (await requireEndpoint(tx, accountId, endpoint)).id,
      grants: await grantsFor(tx, accountId, request),
      scope: isScoped ? scopeFrom(request.scope ?? {}) : null,
      rateLimit: request.rateLimit ?? maker.rateLimit,
      expiresAt: expiresInMs === undefined ? maker.end?.at : fromNow(expiresInMs),
      madeBy: maker.keyId,
      hash: hashOf(key),
      accessKeyId,
      sealedSecret: await seal(ctx, tx, accessKeyId, secretAccessKey),
    };
    const { expiresAt } = only(await tx.insert(keys).values(values).returning());
    if (maker.end && expiresAt && expiresAt > maker.end.at) throw outlives(maker, maker.end.at);
    const made = await describeKey(tx, accountId, accessKeyId);
    const { id, scope, read, write, rateLimit } = made;
    const details = { id, role, endpoint, scope, read, write, rateLimit, expiresAt: made.expiresAt };
    await logChange(tx, { ...caller, accountId }, "key.create", name, details);
    return { ...made, account, key, accessKeyId, secretAccessKey };
  });
}

/** A key's id, or a name that only one working key has. */
interface KeyAddress {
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

/** A write key may expire or revoke itself, and the account's read and worker keys. With a scope, only those that it made. */
function checkManages(caller: Caller, { id, name, role, madeBy }: Key): void {
  if (id === caller.keyId) return;
  if (role === "write") requireRole(caller, "operator");
  if (caller.scope && madeBy !== caller.keyId) throw outOfScope(caller, `end the key "${name}", which another made`);
}

async function changeKey<T extends object>(
  ctx: Context,
  caller: Caller,
  address: KeyAddress,
  change: (tx: Transaction, key: Key, actor: Actor) => Promise<T>,
): Promise<T> {
  const accountId = await accountMeant(ctx.db, caller, address.account);
  return transactWithdrawal(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const key = await requireKey(tx, accountId, address.key);
    checkManages(await currentCaller(ctx, tx, caller.keyId), key);
    return change(tx, key, { ...caller, accountId });
  });
}

/** Only ever brings a key's expiry nearer, so that no key can prolong itself or revive another. */
export function expireKey(ctx: Context, caller: Caller, address: KeyAddress, inMs: number): Promise<ChangedKey> {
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
export function limitKey(
  ctx: Context,
  caller: Caller,
  address: KeyAddress,
  rateLimit: number | null,
): Promise<ChangedKey> {
  return changeKey(ctx, caller, address, async (tx, { id, name, rateLimit: before = null }, actor) => {
    await tx.update(keys).set({ rateLimit }).where(eq(keys.accessKeyId, id));
    if (rateLimit !== before) await logChange(tx, actor, "key.limit", name, { id, rateLimit });
    return describeKey(tx, actor.accountId, id);
  });
}

/** Revokes the keys that this key made only with `cascade`, since a fleet may be running on them. */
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
