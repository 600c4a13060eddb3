// What a request does while the database is away.

import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";
import type { Context } from "./context.ts";

/** Postgres's classes for a lost connection, lack of resources and shutdown, Hyperdrive's code, the system's, and the driver's. */
const DATABASE_IS_AWAY =
  /^(08|53|57P|58000|E(CONN|TIMEDOUT|PIPE|(HOST|NET)(UNREACH|DOWN)|NOTFOUND|AI_AGAIN)|CONNECT(ION)?_)/;
/** The errors of the edge runtime's sockets have no codes. */
const CONNECTION_IS_LOST = /^Network connection lost|cannot connect to the specified address/;

/** How `ctx.db` fails in an outage. A statement or a commit that was on its way may still have taken effect. */
export class DatabaseAway extends Error {
  readonly code = "CONNECTION_TO_DATABASE";

  constructor(
    problem: string,
    /** Postgres is there, and turns this process down: for its password, say. */
    readonly isRefusal = false,
  ) {
    super(problem);
  }
}

export function isRefusedByDatabase(error: unknown): boolean {
  return error instanceof DatabaseAway ? error.isRefusal : error instanceof Error && isRefusedByDatabase(error.cause);
}

export function isDatabaseAway(error: unknown): boolean {
  // A store's failure may quote the same words.
  if (error instanceof WarmstartError) return false;
  return DATABASE_IS_AWAY.test(codeOf(error) ?? "") || CONNECTION_IS_LOST.test(messageOf(error));
}

/** For work that no cold start waits for. The standby cannot do it, so it had better wait for a slow database than fail. */
export function patiently(ctx: Context): Context {
  return { ...ctx, db: ctx.patientDb ?? ctx.db };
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
