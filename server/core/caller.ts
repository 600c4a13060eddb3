import { WarmstartError } from "../../protocol/errors.ts";
import type { Identity } from "../../protocol/wire/accounts.ts";
import type { PrefixGrant } from "../../schema/keys.ts";

/** Who holds the key. Every query on a caller's behalf is limited to `accountId` (invariant 10). */
export interface Caller extends Omit<Identity, "id" | "expiresAt"> {
  accountId: string;
  endpointId?: string;
  /** Its access key id, or `operator`. */
  keyId: string;
  grants: PrefixGrant[];
  rateLimit?: number;
  /** When it expires or was revoked. The database's clock decides, and `byOwnClock` is that moment on this process's. */
  end?: { at: Date; byOwnClock: number; isRevoked: boolean };
}

/** A key as the S3 API knows it. */
export interface AccessKey {
  caller: Caller;
  secret: string;
}

export type Role = Identity["role"];

const RANKS: readonly Role[] = ["worker", "read", "write", "operator"];

/** The answer to a worker key for all that is not its own, whether it exists or not. */
export function hiddenFrom(worker: Caller, what: string): WarmstartError {
  const hint = `This is a worker key. It can only pull what the endpoint "${worker.endpoint}" serves, and use the places that it was granted.`;
  return new WarmstartError("not_found", `There is no ${what} for this key.`, hint);
}

export function requireRole(caller: Caller, least: Role): void {
  if (RANKS.indexOf(caller.role) >= RANKS.indexOf(least)) return;
  if (caller.role === "worker") throw hiddenFrom(caller, "such route");
  const needed = least === "operator" ? "the operator's key" : `a ${least} key`;
  throw new WarmstartError("forbidden", `The key "${caller.name}" is a ${caller.role} key, and this needs ${needed}.`);
}

export function identityOf({ account, name, role, endpoint, scope, end, keyId }: Caller): Identity {
  return { account, name, id: keyId, role, endpoint, scope, expiresAt: end?.at.toISOString() };
}
