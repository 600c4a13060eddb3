import { randomBytes } from "node:crypto";
import type { SQL } from "drizzle-orm";
import { eq } from "drizzle-orm";
import { sha256Hex } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { checkName } from "../../protocol/names.ts";
import type { KeyRequest, NewKey } from "../../protocol/wire/accounts.ts";
import { accounts } from "../../schema/accounts.ts";
import { endpoints } from "../../schema/endpoints.ts";
import { keys } from "../../schema/keys.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { transact } from "../database.ts";
import { requireEndpoint } from "../endpoints/lookup.ts";
import { DEFAULT_ACCOUNT, requireAccountId } from "./accounts.ts";
import type { AccessKey } from "./caller.ts";
import { type Caller, requireRole } from "./caller.ts";
import { grantsFor } from "./grants.ts";
import { seal, unseal } from "./sealing.ts";

/** How long a process trusts a look-up, and so how long a deleted key may go on working. */
const CALLER_CACHE_MS = 3000;

/** Some Hub clients insist on tokens that start with `hf_`, so a key counts with or without it. */
function hashOf(key: string): string {
  return sha256Hex(key.trim().replace(/^hf_/, ""));
}

export async function authenticate(ctx: Context, key: string | undefined): Promise<Caller> {
  const hint = "Run `warmstart login`, or set WARMSTART_KEY.";
  if (!key) throw new WarmstartError("unauthorized", "The request has no key.", hint);
  const hash = hashOf(key);
  const remembered = ctx.memory.callers.get(hash, ctx.now());
  if (remembered) return remembered;
  const caller = await lookUp(ctx, hash);
  if (!caller) throw new WarmstartError("unauthorized", "The service does not know this key.", hint);
  return ctx.memory.callers.set(hash, caller, ctx.now() + CALLER_CACHE_MS);
}

async function lookUp({ db, operatorKey }: Context, hash: string): Promise<Caller | undefined> {
  if (hash === hashOf(operatorKey)) {
    const accountId = await requireAccountId(db, DEFAULT_ACCOUNT);
    return { accountId, account: DEFAULT_ACCOUNT, name: "operator", role: "operator", keyId: "operator", grants: [] };
  }
  return (await findKey(db, eq(keys.hash, hash)))?.caller;
}

export async function authenticateAccessKey(ctx: Context, accessKeyId: string): Promise<AccessKey> {
  const remembered = ctx.memory.accessKeys.get(accessKeyId, ctx.now());
  if (remembered) return remembered;
  const found = await findKey(ctx.db, eq(keys.accessKeyId, accessKeyId));
  if (!found)
    throw new WarmstartError(
      "unauthorized",
      "The service does not know this access key.",
      "`warmstart key create --json` makes a pair.",
    );
  const accessKey = { caller: found.caller, secret: unseal(ctx, accessKeyId, found.sealedSecret) };
  return ctx.memory.accessKeys.set(accessKeyId, accessKey, ctx.now() + CALLER_CACHE_MS);
}

async function findKey(db: Database, where: SQL): Promise<{ caller: Caller; sealedSecret: string } | undefined> {
  const [found] = await db
    .select({ key: keys, account: accounts.name, endpoint: endpoints.name })
    .from(keys)
    .innerJoin(accounts, eq(accounts.id, keys.accountId))
    .leftJoin(endpoints, eq(endpoints.id, keys.endpointId))
    .where(where);
  if (!found) return undefined;
  const { id: keyId, accountId, name, role, endpointId, grants } = found.key;
  const caller = {
    accountId,
    keyId,
    grants,
    account: found.account,
    name,
    role,
    endpointId: endpointId ?? undefined,
    endpoint: found.endpoint ?? undefined,
  };
  return { caller, sealedSecret: found.key.sealedSecret };
}

/** A write key may make read and worker keys in its own account. All else is for the operator. */
export async function createKey(ctx: Context, caller: Caller, request: KeyRequest): Promise<NewKey> {
  const { name, role, endpoint, account = caller.account } = request;
  checkName(name, "key");
  if (role === "write" || account !== caller.account) requireRole(caller, "operator");
  if ((role === "worker") !== (endpoint !== undefined)) {
    const message = role === "worker" ? "A worker key needs an endpoint." : "Only a worker key has an endpoint.";
    throw new WarmstartError("invalid", message, "Use --role worker together with --endpoint NAME.");
  }
  if (role !== "worker" && (request.read?.length || request.write?.length)) {
    throw new WarmstartError("invalid", "Only a worker key is granted places. Other keys have all of their account.");
  }
  const accountId = await requireAccountId(ctx.db, account);
  const endpointId = endpoint === undefined ? null : (await requireEndpoint(ctx.db, accountId, endpoint)).id;

  const grants = await grantsFor(ctx.db, accountId, request);
  const key = `ws_${randomBytes(24).toString("hex")}`;
  const accessKeyId = `WS${randomBytes(9).toString("hex").toUpperCase()}`;
  const secretAccessKey = randomBytes(20).toString("hex");
  await transact(ctx, async (tx) => {
    const sealedSecret = await seal(ctx, tx, accessKeyId, secretAccessKey);
    await tx
      .insert(keys)
      .values({ accountId, name, role, endpointId, grants, hash: hashOf(key), accessKeyId, sealedSecret });
  });
  return { account, name, role, endpoint, key, accessKeyId, secretAccessKey };
}
