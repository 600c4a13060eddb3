import { sha256Hex } from "../../../protocol/checksums.ts";
import { Refusal, WarmstartError } from "../../../protocol/errors.ts";
import { KEY_CACHE_MS } from "../../../protocol/keys.ts";
import { counted } from "../../../protocol/quantities.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "../accounts/accounts.ts";
import { unseal } from "../accounts/sealing.ts";
import type { AccessKey, Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { patiently } from "../outage.ts";
import { ACCESS_KEY_ID, lookUpKey, selectKeys } from "./look-ups.ts";

/** The name and the id of the operator's key, which has no row. */
export const OPERATOR = "operator";
/** A key's last use is kept to the minute. It tells a key that a fleet runs on from one that nobody holds. */
const NOTE_USE_EVERY_MS = 60_000;

/** Some Hub clients insist on tokens that start with `hf_`, and people add it to a key that has it. So it is no part of the key. */
export function hashOf(key: string): string {
  return sha256Hex(key.trim().replace(/^(hf_)+/, ""));
}

const LOG_IN = "Run `warmstart login`, or set WARMSTART_KEY.";

export function unknownKey(): Refusal {
  return new Refusal("unauthorized", "The service does not know this key.", LOG_IN);
}

export function unknownAccessKey(): Refusal {
  const hint = "`warmstart key create --json` makes a pair.";
  return new Refusal("unauthorized", "The service does not know this access key.", hint);
}

export async function authenticate(ctx: Context, key: string | undefined): Promise<Caller> {
  if (!key) throw new Refusal("unauthorized", "The request has no key.", LOG_IN);
  const hash = hashOf(key);
  if (hash === hashOf(ctx.operatorKey)) return admit(ctx, await rememberedOperator(patiently(ctx)));
  const found = await lookUpKey(ctx, hash);
  if (!found) throw unknownKey();
  return admit(ctx, found.caller, hash);
}

async function rememberedOperator({ db, memory, now }: Context): Promise<Caller> {
  const time = now();
  return (
    memory.operator.get(OPERATOR, time) ?? memory.operator.set(OPERATOR, await theOperator(db), time + KEY_CACHE_MS)
  );
}

async function theOperator(db: Database): Promise<Caller> {
  const accountId = await requireAccountId(db, DEFAULT_ACCOUNT);
  return { accountId, account: DEFAULT_ACCOUNT, name: OPERATOR, role: "operator", keyId: OPERATOR, grants: [] };
}

/** A key as it is at this moment, for a change that would outlast it. Throws if it no longer works. */
export async function currentCaller(ctx: Context, db: Database, keyId: string): Promise<Caller> {
  if (keyId === OPERATOR) return theOperator(db);
  const caller = (await selectKeys(db, [keyId], ctx.now())).get(keyId)?.caller;
  if (!caller) throw new WarmstartError("unauthorized", `The service no longer knows the key ${keyId}.`);
  checkIsActive(caller, ctx.now());
  return caller;
}

/** Anyone may know an id, so the caller is to be admitted only once the request's signature has been checked. */
export async function authenticateAccessKey(ctx: Context, accessKeyId: string): Promise<AccessKey> {
  const found = ACCESS_KEY_ID.test(accessKeyId) ? await lookUpKey(ctx, accessKeyId) : undefined;
  if (!found) throw unknownAccessKey();
  found.secret ??= unseal(ctx, accessKeyId, found.sealedSecret);
  return { caller: found.caller, secret: found.secret };
}

export class RateLimited extends Refusal {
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
  throw new Refusal(
    "unauthorized",
    `The key "${name}" (${keyId}) ${end.isRevoked ? "was revoked" : "expired"} at ${end.at.toISOString()}.`,
    "Ask for a new one: `warmstart key create`.",
  );
}

/**
 * What every request goes through once it has shown that it holds its key: expiry, and the rate limit. It costs no
 * statement. `foundBy` is the name under which the key was looked up.
 */
export function admit(ctx: Context, caller: Caller, foundBy = caller.keyId): Caller {
  const {
    memory,
    configuration: { policy },
    now,
    request,
  } = ctx;
  if (request) request.caller = caller;
  const { keyId, name, rateLimit = policy.rateLimit } = caller;
  const time = now();
  checkIsActive(caller, time);
  memory.keys.prove(foundBy);
  trustRequest(ctx);
  if (caller.role !== "operator" && !memory.notedKeys.get(keyId, time)) {
    memory.notedKeys.set(keyId, true, time + NOTE_USE_EVERY_MS);
    memory.tally.keys.add(keyId);
  }
  const waitMs = memory.allowances.memo(keyId).take(time, rateLimit, policy.rateBurstMs);
  if (waitMs > 0) throw new RateLimited(name, rateLimit, waitMs);
  return caller;
}

/** Notes that the request has a working key or a signed URL, so the limits on strangers' connections and log lines end. */
export function trustRequest({ request }: Context): void {
  if (!request) return;
  request.isTrusted = true;
  request.onTrusted?.();
}
