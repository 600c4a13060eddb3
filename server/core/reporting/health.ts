import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only } from "../database.ts";
import { authenticate, hashOf, OPERATOR } from "../keys/authentication.ts";
import { isDatabaseAway, orStandby } from "../outage.ts";
import { PROBE_EVERY_MS, storeNamed } from "../stores.ts";

/** More than load balancers ask for. Anyone may ask, so the rest get the latest verdict, at no cost to the database. */
const CHECKS = { perSecond: 10, burstMs: 1000 };

/** Whether this process can start workers: from the database, or else from the standby. Throws if it cannot. */
export async function checkHealth(ctx: Context): Promise<"ok" | "degraded"> {
  const { health } = ctx.memory;
  const isTooOften = health.allowance.take(ctx.now(), CHECKS.perSecond, CHECKS.burstMs) > 0;
  const verdict = (isTooOften && health.latest) || only(await Promise.allSettled([findHealth(ctx)]));
  health.latest = verdict;
  if (verdict.status === "rejected") throw verdict.reason;
  if (verdict.value === "degraded" && ctx.request) ctx.request.isDegraded = true;
  return verdict.value;
}

function findHealth(ctx: Context): Promise<"ok" | "degraded"> {
  const fromDatabase = async (): Promise<"ok"> => {
    await ctx.db.execute(sql`select 1`).catch((error: unknown) => {
      throw isDatabaseAway(error) ? error : new WarmstartError("unavailable", "The service cannot use its database.");
    });
    return "ok";
  };
  return orStandby<"ok" | "degraded">(ctx, fromDatabase, async () => {
    await ctx.flushes.run("health", () => probeGlobalStore(ctx));
    if (ctx.memory.outage.globalStore?.isUp) return "degraded";
    throw new WarmstartError("unavailable", "The service can reach neither its database nor the global store.");
  });
}

/** A health check needs no key, so the store is not asked for each. */
async function probeGlobalStore(ctx: Context): Promise<void> {
  const { outage } = ctx.memory;
  if (ctx.now() < (outage.globalStore?.until ?? 0)) return;
  const isUp = await storeNamed(ctx, ctx.configuration.globalStore)
    .probe()
    .then(
      () => true,
      () => false,
    );
  outage.globalStore = { isUp, until: ctx.now() + PROBE_EVERY_MS };
}

/** For what tells the operator of an outage. Only the database knows the operator's account, so in one it has none. */
export function authenticateForDiagnosis(ctx: Context, key: string | undefined): Promise<Caller> {
  const known = (): Promise<Caller> => authenticate({ ...ctx, patientDb: undefined }, key);
  if (key === undefined || hashOf(key) !== hashOf(ctx.operatorKey)) return known();
  const operator: Caller = {
    accountId: "",
    account: "",
    name: OPERATOR,
    role: "operator",
    keyId: OPERATOR,
    grants: [],
  };
  return orStandby(ctx, known, async () => operator);
}
