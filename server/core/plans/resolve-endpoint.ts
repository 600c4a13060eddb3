import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { OWN_ENDPOINT } from "../../../protocol/names.ts";
import type { Plan, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import type { Context } from "../context.ts";
import { homesOf } from "../copies/routing.ts";
import { preparedRows } from "../database.ts";
import { DOWN_STORES } from "../stores.ts";
import { readCursor } from "./cursor.ts";
import { makePlan } from "./plan.ts";
import { CACHES, countResolve, type Target } from "./route-files.ts";

/** Lets a worker that was not told its endpoint resolve in one request. */
export function endpointMeant(caller: Caller, name: string, fallback: string | undefined): string {
  const meant = name === OWN_ENDPOINT ? (caller.endpoint ?? fallback) : name;
  if (meant) return meant;
  const hint = "Name one (to a pull, with --endpoint), set WARMSTART_ENDPOINT, or use a worker key.";
  throw new WarmstartError("invalid", "No endpoint was named.", hint);
}

/** The plan for one of an endpoint's workers. Workers start in bursts, so equal requests share the work. */
export async function resolveEndpoint(
  ctx: Context,
  caller: Caller,
  name: string,
  request: ResolveRequest,
  origin: string,
): Promise<Plan> {
  if (caller.role === "worker" && caller.endpoint !== name) throw hiddenFrom(caller, `endpoint "${name}"`);
  const key = JSON.stringify([caller.accountId, caller.endpointId, name, origin, request]);
  const resolved = await ctx.resolves.run(key, async () => {
    return makePlan(ctx, await findTarget(ctx, caller, name, readCursor(request).release), request, origin);
  });
  const isPull = (request.purpose ?? "read") === "read" && request.cursor === undefined;
  countResolve(ctx, resolved, isPull ? resolved.plan.release : undefined);
  return resolved.plan;
}

async function findTarget({ db }: Context, caller: Caller, name: string, wanted: string | undefined): Promise<Target> {
  const { accountId, endpointId } = caller;
  const [found] = await preparedRows<Omit<Target, "files" | "accountId">>(
    db,
    sql`
      select r.id as release, r.models, ${DOWN_STORES} as down, ${CACHES} as caches, r.state in ('live', 'warming') as "isFilled",
        ${homesOf(sql`select version_id from release_versions where release_id = r.id`)} as homes
      from endpoints e join releases r on r.endpoint_id = e.id
      where e.account_id = ${accountId} and e.name = ${name} ${endpointId ? sql`and e.id = ${endpointId}` : sql``}
        and ${wanted === undefined ? sql`r.state = 'live'` : sql`r.id = ${wanted} and ${IS_READABLE}`}`,
  );
  if (found) {
    const files = sql`select path, kind, blob_id from release_files where release_id = ${found.release}`;
    return { ...found, accountId, files };
  }
  if (wanted === undefined && endpointId) throw hiddenFrom(caller, `endpoint "${name}"`);
  if (!endpointId) await requireEndpoint(db, accountId, name);
  const message = `The endpoint "${name}" has no release "${wanted}", or no longer has.`;
  throw new WarmstartError("gone", message, "Pull again, with no --release, for the live one.");
}
