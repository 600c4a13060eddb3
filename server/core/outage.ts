// What a request does while the database is away.

import { codeOf, messageOf } from "../../protocol/errors.ts";
import type { Context } from "./context.ts";

/** Postgres's classes for a lost connection, lack of resources and shutdown, the system's codes, and the driver's. */
const DATABASE_IS_AWAY = /^(08|53|57P|E(CONN|TIMEDOUT|PIPE|HOSTUNREACH|NOTFOUND)|CONNECT(ION)?_)/;
/** The errors of the edge runtime's sockets have no codes. */
const CONNECTION_IS_LOST = /^Network connection lost|cannot connect to the specified address/;

export function isDatabaseAway(error: unknown): boolean {
  return DATABASE_IS_AWAY.test(codeOf(error) ?? "") || CONNECTION_IS_LOST.test(messageOf(error));
}

/**
 * Gives what `fromDatabase` gives or, if the database is away, what `fromStandby` gives, and then marks the request as
 * degraded. It needs no clock: in an outage `ctx.db` fails at once, and ends the statements that were waiting.
 * `fromStandby` gets the error, to throw it for what the standby cannot answer.
 */
export async function orStandby<T>(
  ctx: Context,
  fromDatabase: () => Promise<T>,
  fromStandby: (away: unknown) => Promise<T>,
): Promise<T> {
  try {
    return await fromDatabase();
  } catch (error) {
    if (!isDatabaseAway(error)) throw error;
    if (ctx.request) ctx.request.isDegraded = true;
    return fromStandby(error);
  }
}
