import { eq, type SQL, sql } from "drizzle-orm";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { KEY_CACHE_MS } from "../../../protocol/keys.ts";
import { counted } from "../../../protocol/quantities.ts";
import { accounts } from "../../../schema/accounts.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { keys } from "../../../schema/keys.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "../accounts/accounts.ts";
import { unseal } from "../accounts/sealing.ts";
import type { AccessKey, Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";

/** The name and the id of the operator's key, which has no row. */
export const OPERATOR = "operator";
/** A key's last use is kept to the hour. It tells a key that a fleet runs on from one that nobody holds. */
const NOTE_USE_EVERY_MS = 3600_000;

/** Some Hub clients insist on tokens that start with `hf_`, and people add it to a key that has it. So it is no part of the key. */
export function hashOf(key: string): string {
  return sha256Hex(key.trim().replace(/^(hf_)+/, ""));
}

export async function authenticate(ctx: Context, key: string | undefined): Promise<Caller> {
  const hint = "Run `warmstart login`, or set WARMSTART_KEY.";
  if (!key) throw new WarmstartError("unauthorized", "The request has no key.", hint);
  const hash = hashOf(key);
  // Counted from before the look-up, so that a slow one cannot prolong a revoked key.
  const now = ctx.now();
  const remembered = ctx.memory.callers.get(hash, now);
  if (remembered) return admit(ctx, remembered);
  const caller =
    hash === hashOf(ctx.operatorKey)
      ? await theOperator(ctx.db)
      : (await findKey(ctx.db, eq(keys.hash, hash), now))?.caller;
  if (!caller) throw new WarmstartError("unauthorized", "The service does not know this key.", hint);
  return admit(ctx, ctx.memory.callers.set(hash, caller, now + KEY_CACHE_MS));
}

async function theOperator(db: Database): Promise<Caller> {
  const accountId = await requireAccountId(db, DEFAULT_ACCOUNT);
  return { accountId, account: DEFAULT_ACCOUNT, name: OPERATOR, role: "operator", keyId: OPERATOR, grants: [] };
}

/** A key as it is at this moment, for a change that would outlast it. Throws if it no longer works. */
export async function currentCaller(ctx: Context, db: Database, keyId: string): Promise<Caller> {
  if (keyId === OPERATOR) return theOperator(db);
  const caller = (await findKey(db, eq(keys.accessKeyId, keyId), ctx.now()))?.caller;
  if (!caller) throw new WarmstartError("unauthorized", `The service no longer knows the key ${keyId}.`);
  checkIsActive(caller, ctx.now());
  return caller;
}

/** Anyone may know an id, so the caller is to be admitted only once the request's signature has been checked. */
export async function authenticateAccessKey(ctx: Context, accessKeyId: string): Promise<AccessKey> {
  const now = ctx.now();
  const remembered = ctx.memory.accessKeys.get(accessKeyId, now);
  if (remembered) return remembered;
  const found = await findKey(ctx.db, eq(keys.accessKeyId, accessKeyId), now);
  const hint = "`warmstart key create --json` makes a pair.";
  if (!found) throw new WarmstartError("unauthorized", "The service does not know this access key.", hint);
  const accessKey = { caller: found.caller, secret: unseal(ctx, accessKeyId, found.sealedSecret) };
  return ctx.memory.accessKeys.set(accessKeyId, accessKey, now + KEY_CACHE_MS);
}

const LEFT_MS = sql<number>`(extract(epoch from ${keys.expiresAt} - clock_timestamp()) * 1000)::float8`;

type FoundKey = { caller: Caller; sealedSecret: string };

async function findKey(db: Database, where: SQL, now: number): Promise<FoundKey | undefined> {
  const [found] = await db
    .select({ key: keys, account: accounts.name, endpoint: endpoints.name, leftMs: LEFT_MS })
    .from(keys)
    .innerJoin(accounts, eq(accounts.id, keys.accountId))
    .leftJoin(endpoints, eq(endpoints.id, keys.endpointId))
    .where(where);
  if (!found) return undefined;
  const { key, account, endpoint, leftMs } = found;
  const expiry = key.expiresAt ? { at: key.expiresAt, byOwnClock: now + leftMs, isRevoked: false } : undefined;
  const caller: Caller = {
    accountId: key.accountId,
    account,
    keyId: key.accessKeyId,
    name: key.name,
    role: key.role,
    grants: key.grants,
    endpointId: key.endpointId ?? undefined,
    endpoint: endpoint ?? undefined,
    scope: key.scope ?? undefined,
    rateLimit: key.rateLimit ?? undefined,
    end: key.revokedAt ? { at: key.revokedAt, byOwnClock: 0, isRevoked: true } : expiry,
  };
  return { caller, sealedSecret: key.sealedSecret };
}

export class RateLimited extends WarmstartError {
  /** For the header of that name. */
  readonly retryAfter: string;

  constructor(name: string, perSecond: number, waitMs: number) {
    const seconds = String(Math.ceil(waitMs / 1000));
    super(
      "rate_limited",
      `The key "${name}" is over its limit of ${counted(perSecond, "request")} a second.`,
      `Try again in ${seconds} s. The operator can raise the limit with \`warmstart key limit\`.`,
    );
    this.retryAfter = seconds;
  }
}

function checkIsActive({ name, keyId, end }: Caller, now: number): void {
  if (!end || now < end.byOwnClock) return;
  throw new WarmstartError(
    "unauthorized",
    `The key "${name}" (${keyId}) ${end.isRevoked ? "was revoked" : "expired"} at ${end.at.toISOString()}.`,
    "Ask for a new one: `warmstart key create`.",
  );
}

/** What every request goes through once its key is proven: expiry, and the rate limit. It costs no statement. */
export function admit({ memory, configuration: { policy }, now, request }: Context, caller: Caller): Caller {
  if (request) request.caller = caller;
  const { keyId, name, rateLimit = policy.rateLimit } = caller;
  const time = now();
  checkIsActive(caller, time);
  if (caller.role !== "operator" && !memory.notedKeys.get(keyId, time)) {
    memory.notedKeys.set(keyId, true, time + NOTE_USE_EVERY_MS);
    memory.tally.keys.add(keyId);
  }
  const waitMs = memory.allowances.memo(keyId).take(time, rateLimit, policy.rateBurstMs);
  if (waitMs > 0) throw new RateLimited(name, rateLimit, waitMs);
  return caller;
}
