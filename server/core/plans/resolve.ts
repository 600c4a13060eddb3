// A resolve of an endpoint or a model: finds the release or version that the caller means, and may read.

import { sql } from "drizzle-orm";
import { isInCanary, releaseFor } from "../../../protocol/canaries.ts";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { checkVersion, formatRef, type ModelRef, OWN_ENDPOINT } from "../../../protocol/names.ts";
import type { MountedVersion, Plan, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { IS_CANARY, IS_READABLE } from "../../../schema/endpoints.ts";
import { hasMount, requireEndpoint } from "../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import type { Context } from "../context.ts";
import { homesOf } from "../copies/routing.ts";
import { type Database, only, rows } from "../database.ts";
import type { OtherShare } from "../memory/remembered-plans.ts";
import type { Resolved } from "../memory/tally.ts";
import { anyVersion, findModel, requireAnyModel, requireVersion } from "../models/lookup.ts";
import { mountMeant, renamedTo } from "../models/visibility.ts";
import { orStandby } from "../outage.ts";
import { noteWorker } from "../reporting/workers.ts";
import { lastShare, noteDeleted, noteLive, standbyEndpoint } from "../standby/reading.ts";
import { DOWN_STORES } from "../stores.ts";
import { CACHES, stateOfEndpoint, targetIn } from "./endpoint-states.ts";
import { readCursor } from "./files.ts";
import { makePlan } from "./plan.ts";
import { type Cache, countResolve, type Target } from "./route-files.ts";
import { releaseIn, standbyModel, standbyRelease } from "./standby-targets.ts";

/** Lets a worker that was not told its endpoint resolve in one request. */
export function endpointMeant(caller: Caller, name: string, fallback: string | undefined): string {
  const meant = name === OWN_ENDPOINT ? (caller.endpoint ?? fallback) : name;
  if (meant) return meant;
  const hint = "Name one (to a pull, with --endpoint), set WARMSTART_ENDPOINT, or use a worker key.";
  throw new WarmstartError("invalid", "No endpoint was named.", hint);
}

/**
 * The plan for one of an endpoint's workers. Workers start in bursts, so those with equal requests, and on the same side
 * of a canary, share the work. The side is chosen by the share that was last seen, and again if that has changed.
 */
export async function resolveEndpoint(
  ctx: Context,
  caller: Caller,
  name: string,
  { worker, ...request }: ResolveRequest,
  origin: string,
): Promise<Plan> {
  if (caller.role === "worker" && caller.endpoint !== name) throw hiddenFrom(caller, `endpoint "${name}"`);
  const asked = JSON.stringify([caller.accountId, caller.endpointId, name, origin, request]);
  const { release: named } = readCursor(request);
  const fromDatabase = (percent: number): Promise<Resolved | OtherShare> => {
    const isCanary = isInCanary(worker, percent);
    const key = `${isCanary} ${asked}`;
    return ctx.resolves.run(`${percent} ${key}`, () =>
      currentPlan(ctx, caller, name, { key, request, origin, percent, isCanary }),
    );
  };
  const fromStandby = async (): Promise<Resolved | OtherShare> => {
    const endpoint = await standbyEndpoint(ctx, caller, name);
    const release = releaseIn(endpoint, worker, named);
    return ctx.resolves.run(`standby ${release.id} ${asked}`, async () =>
      makePlan(ctx, await standbyRelease(ctx, endpoint, release), request, origin),
    );
  };
  let answer: Resolved | OtherShare = { percent: named === undefined ? lastShare(ctx, caller.accountId, name) : 0 };
  while ("percent" in answer) {
    const { percent }: OtherShare = answer;
    answer = await orStandby(ctx, () => fromDatabase(percent), fromStandby);
  }
  const isPull = (request.purpose ?? "read") === "read" && request.cursor === undefined;
  countResolve(ctx, answer, isPull ? answer.plan.release : undefined, name);
  const { plan, endpointId } = answer;
  // A worker whose folder is current, as one that pods share often is, sends no report.
  if (plan.unchanged && endpointId)
    noteWorker(ctx, endpointId, { worker, region: request.region, release: plan.release, at: ctx.now() });
  return plan;
}

/** One side's request. `percent` is the share by which its workers were put on that side. */
interface Asked {
  key: string;
  request: ResolveRequest;
  origin: string;
  percent: number;
  isCanary: boolean;
}

/**
 * The last plan for this request if the database says that it still holds, and otherwise a new one. A plan's stamp is
 * from the statement that listed its copies, so a change that comes while it is being made shows in the next check.
 */
async function currentPlan(
  ctx: Context,
  caller: Caller,
  name: string,
  { key, request, origin, percent, isCanary }: Asked,
): Promise<Resolved | OtherShare> {
  const { accountId, endpointId } = caller;
  const { release } = readCursor(request);
  const last = ctx.memory.plans.get(key);
  const state = await stateOfEndpoint(ctx, { accountId, name, endpointId, release, isCanary, ...last?.copies });
  if (release === undefined && state) noteLive(ctx, accountId, name, state.sides, state);
  else if (release === undefined && !endpointId) noteDeleted(ctx, accountId, name);
  if (release === undefined && state && state.sides.percent !== percent) return { percent: state.sides.percent };
  if (last && last.target === state?.target && last.stamp === state.stamp && ctx.now() < last.until)
    return last.resolved;

  ctx.memory.plans.delete(key);
  if (!state) throw await noRelease(ctx, caller, name, release);
  const target = { ...targetIn(state, accountId), follower: { endpointId } };
  const { reusable, ...made } = await makePlan(ctx, target, request, origin);
  const resolved = { ...made, endpointId: state.id };
  if (reusable) ctx.memory.plans.set(key, { ...reusable, target: state.target, resolved });
  return resolved;
}

async function noRelease({ db }: Context, caller: Caller, name: string, wanted?: string): Promise<WarmstartError> {
  if (wanted === undefined && caller.endpointId) return hiddenFrom(caller, `endpoint "${name}"`);
  if (!caller.endpointId) await requireEndpoint(db, caller.accountId, name);
  const message = `The endpoint "${name}" has no release "${wanted}", or no longer has.`;
  return new WarmstartError("gone", message, "Pull again, with no --release, for the live one.");
}

/** The plan for one version of a model. Its `release` is the version's id. */
export async function resolveModel(
  ctx: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
  origin: string,
): Promise<Plan> {
  const resolved = await orStandby(
    ctx,
    async () => {
      const { target } = await targetOfModel(ctx, caller, asked, request);
      return makePlan(ctx, { ...target, follower: { endpointId: caller.endpointId } }, request, origin);
    },
    async (away) => {
      const served = await standbyModel(ctx, caller, boundRef(asked, request), asked.tag, request.worker);
      if (!served) throw away;
      return makePlan(ctx, served.target, request, origin);
    },
  );
  countResolve(ctx, resolved, undefined, caller.endpoint);
  return resolved.plan;
}

/** A later page, or a renewal, stays with the version that the first page had. */
function boundRef(asked: ModelRef, request: ResolveRequest): ModelRef {
  const { release } = readCursor(request);
  return release === undefined ? asked : { model: asked.model, version: checkVersion(release) };
}

/** The version that a reference means to this caller, if it may read that. The name may be a former one. */
export async function targetOfModel(
  ctx: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
): Promise<{ target: Target; createdAt: Date }> {
  try {
    return await targetByName(ctx, caller, asked, request);
  } catch (error) {
    if (codeOf(error) !== "not_found") throw error;
    const bound = boundRef(asked, request);
    const model = await renamedTo(ctx.db, caller, asked.model, bound.version);
    const found =
      model &&
      (await targetByName(ctx, caller, { ...asked, model }, request, asked.model).catch(ignoring("not_found")));
    if (found) return found;
    // The hint for a name that no model has gives its new name, or others like it, which may be hidden from a worker key.
    if (caller.role === "worker" && !(await findModel(ctx.db, caller.accountId, asked.model)))
      throw hiddenFrom(caller, `model ${formatRef(bound)}`);
    throw error;
  }
}

async function targetByName(
  { db }: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
  knownAs = asked.model,
): Promise<{ target: Target; createdAt: Date }> {
  const bound = boundRef(asked, request);
  const served = caller.role === "worker" ? await asServed(db, caller, bound, request) : bound;
  const ref = served ?? bound;
  const endpoints = await endpointsCaching(db, caller, ref.model);
  if (!served && !endpoints.some(({ isAllowed }) => isAllowed)) throw hiddenFrom(caller, `model ${formatRef(bound)}`);

  // A pull in progress survives a deletion, so a renewal also finds a version that has been deleted.
  const version =
    request.purpose === "renew" && ref.version !== undefined
      ? await anyVersion(db, await requireAnyModel(db, caller.accountId, ref.model), ref.version)
      : (await requireVersion(db, caller.accountId, ref)).version;
  const whereToRead = sql`select ${DOWN_STORES} as down, ${homesOf(sql`${version.id}`)} as homes`;
  const target: Target = {
    accountId: caller.accountId,
    release: version.hash,
    models: [{ model: ref.model, version: version.hash, tag: asked.tag, subdir: "", knownAs }],
    files: sql`select path, kind, blob_id from version_files where version_id = ${version.id}`,
    caches: endpoints.flatMap(({ caches }) => caches),
    fillsMisses: true,
    earlier: caller.role === "worker" ? undefined : "any",
    ...only(await rows<Pick<Target, "down" | "homes">>(db, whereToRead)),
  };
  return { target, createdAt: version.createdAt };
}

/** The endpoints that mount or allow a model, and so cache it. For a worker key, its own at most. */
async function endpointsCaching(
  db: Database,
  { accountId, endpointId }: Caller,
  model: string,
): Promise<{ isAllowed: boolean; caches: Cache[] }[]> {
  const mayCache = endpointId ? sql`id = ${endpointId}` : sql`(allow <> '[]' or ${hasMount({ model })})`;
  const query = sql`
    select allow, ${hasMount({ model })} as "isMounted", ${CACHES} as caches from endpoints e
    where account_id = ${accountId} and ${mayCache} order by name`;
  return (await rows<{ allow: string[]; isMounted: boolean; caches: Cache[] }>(db, query))
    .map(({ allow, ...rest }) => ({ ...rest, isAllowed: nameMatcher(allow)(model) }))
    .filter(({ isAllowed, isMounted }) => isAllowed || isMounted);
}

/** What a reference means among an endpoint's releases. A tag that it follows is the version in the worker's own. */
async function asServed(
  db: Database,
  { endpointId }: Caller,
  ref: ModelRef,
  { worker }: ResolveRequest,
): Promise<ModelRef | undefined> {
  const isSearched = ref.tag === undefined ? IS_READABLE : sql`(state = 'live' or ${IS_CANARY})`;
  const query = sql`
    select r.models, r.state = 'live' as "isLive", e.canary as percent from releases r join endpoints e on e.id = endpoint_id
    where e.id = ${endpointId} and ${isSearched}`;
  const all = await rows<{ models: MountedVersion[]; isLive: boolean; percent: number }>(db, query);
  const [live, canary] = [all.find(({ isLive }) => isLive), all.find(({ isLive }) => !isLive)];
  const searched = ref.tag !== undefined && live ? [releaseFor(worker, { live, canary, percent: live.percent })] : all;
  const found = mountMeant(searched, ref);
  return found && { model: found.model, version: found.version };
}
