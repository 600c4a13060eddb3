import { randomBytes } from "node:crypto";
import { WarmstartError } from "../../../protocol/errors.ts";
import { KEY_PREFIX } from "../../../protocol/keys.ts";
import { checkName } from "../../../protocol/names.ts";
import { parsePlace } from "../../../protocol/places.ts";
import type { KeyRequest, NewKey } from "../../../protocol/wire/accounts.ts";
import { keys } from "../../../schema/keys.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import { grantsFor, volumeFor } from "../accounts/grants.ts";
import { requireEndpointInScope, scopeFrom } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { fromNow, only, type Transaction } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { currentCaller, hashOf } from "./authentication.ts";
import { describeKey } from "./key-listing.ts";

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

/** A write key may make read and worker keys in its own account, which end when it would. All else is for the operator. */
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
