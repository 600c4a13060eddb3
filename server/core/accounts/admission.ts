// What is asked of a key on every request, once its holder has proved to have it. None of it costs a statement.

import { WarmstartError } from "../../../protocol/errors.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { noteKeyUse } from "../keys/key-uses.ts";
import { Allowance } from "../memory/allowance.ts";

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

export function checkWorks({ name, keyId, end }: Caller, now: number): void {
  if (!end || now < end.byOwnClock) return;
  throw new WarmstartError(
    "unauthorized",
    `The key "${name}" (${keyId}) ${end.isRevoked ? "was revoked" : "expired"} at ${end.at.toISOString()}.`,
    "Ask for a new one: `warmstart key create`.",
  );
}

export function admit({ memory, configuration: { policy }, now, request }: Context, caller: Caller): Caller {
  if (request) request.caller = caller;
  const { keyId, name, rateLimit = policy.rateLimit } = caller;
  const time = now();
  checkWorks(caller, time);
  if (caller.role !== "operator") noteKeyUse(memory, keyId, time);
  const allowance =
    memory.allowances.get(keyId, time) ?? memory.allowances.set(keyId, new Allowance(), Number.POSITIVE_INFINITY);
  const waitMs = allowance.take(time, rateLimit, policy.rateBurstMs);
  if (waitMs > 0) throw new RateLimited(name, rateLimit, waitMs);
  return caller;
}
