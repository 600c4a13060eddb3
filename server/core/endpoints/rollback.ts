import { and, desc, eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import type { Rollback, RollbackRequest } from "../../../protocol/wire/endpoints.ts";
import {
  type EndpointRow,
  endpoints,
  IS_ROLLBACK_TARGET,
  type ReleaseRow,
  releases,
} from "../../../schema/endpoints.ts";
import { type CurrentReleases, currentReleases } from "../accounts/endpoints.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Transaction } from "../database.ts";
import { transactWithdrawal } from "../records/writing.ts";
import { contentsOf, isAsMounted } from "./contents.ts";
import { changeEndpoint } from "./deploy.ts";
import { announce } from "./release-events.ts";
import { cancelWarming, causeBy, keepWarm, pinFiles, saveContents, switchBy } from "./releases.ts";
import { describeEndpoint } from "./status.ts";

/**
 * Cancels any rollout, and switches at once to the previous release or the one named. With canaries on, the next release
 * is the one on trial, so a rollback only ends that. The mounts stay as they are, and
 * `mountsAfter` keeps the versions that were rolled back from out of later releases.
 */
export function rollBack(ctx: Context, caller: Caller, name: string, request: RollbackRequest): Promise<Rollback> {
  const { to } = request;
  const change = async (tx: Transaction, endpoint: EndpointRow): Promise<Rollback> => {
    const current = await currentReleases(tx, endpoint.id);
    checkReleases(name, current, request);
    const { live, warming, previous } = current;
    const hasEarlier = (await tx.$count(releases, and(eq(releases.endpointId, endpoint.id), IS_ROLLBACK_TARGET))) > 0;
    const isOnTrial = warming !== undefined && endpoint.canary > 0;
    const usual = hasEarlier && !isOnTrial ? previous : warming && live;
    const target = to === undefined ? usual : await revive(tx, endpoint, to);
    if (!target || !live) throw nothingToRollBack(name, live, previous);

    if (target.id !== warming?.id) await cancelWarming(ctx, tx, endpoint.id);
    if (target.id !== live.id) await switchBy(ctx, tx, target, causeBy(ctx, caller, { action: "rollback" }));
    else if (isOnTrial) await tx.update(releases).set({ endedCanary: warming.id }).where(eq(releases.id, live.id));
    await pinFiles(tx, endpoint, target.id);
    await keepWarm(tx, endpoint);
    const isRolledBack = !(await isAsMounted(tx, endpoint, target.models));
    await tx.update(endpoints).set({ isRolledBack }).where(eq(endpoints.id, endpoint.id));

    const done = { release: target.id, from: live.id, cancelled: warming?.id === target.id ? undefined : warming?.id };
    const { from, cancelled } = done;
    // A rollback that names its release may be repeated, as it is when a reply is lost.
    if (target.id !== from || cancelled)
      await announce(ctx, tx, [target], (about) => ({
        type: "release.rolled_back",
        data: { ...about, from, cancelled },
      }));
    await logChange(tx, caller, "endpoint.rollback", name, done);
    return { ...done, endpoint: await describeEndpoint(ctx, tx, { ...endpoint, isRolledBack }) };
  };
  return changeEndpoint(ctx, caller, name, change, transactWithdrawal);
}

/** The comparison of a compare-and-swap. It passes a retry, which finds nothing left to change. */
function checkReleases(name: string, { live, warming }: CurrentReleases, { to, ifReleases }: RollbackRequest): void {
  if (!ifReleases || (to === live?.id && !warming)) return;
  if (ifReleases[0] === live?.id && ifReleases[1] === warming?.id) return;
  const now = `${live?.id} live and ${warming ? `${warming.id} next` : "no rollout"}`;
  const message = `The endpoint "${name}" has ${now}, not ${ifReleases.join(" and ")}. Nothing was changed.`;
  throw new WarmstartError("conflict", message);
}

function nothingToRollBack(name: string, live?: ReleaseRow, previous?: ReleaseRow): WarmstartError {
  const left = live?.endedCanary ?? previous?.id;
  const why = left
    ? `has already been rolled back from ${left}. Nothing was changed: ${live?.id} stays live`
    : "has no earlier release, and no rollout to cancel";
  const hint = `To switch to another release, name it with --to. They are listed by: warmstart endpoint show ${name}`;
  return new WarmstartError("conflict", `The endpoint "${name}" ${why}.`, hint);
}

/** Makes a past release ready to serve again, which it can as long as its versions exist. */
async function revive(tx: Transaction, { id, accountId, name }: EndpointRow, releaseId: string): Promise<ReleaseRow> {
  const ofEndpoint = eq(releases.endpointId, id);
  const isNamed = and(ofEndpoint, eq(releases.id, releaseId));
  // Locked, so that collection cannot drop it meanwhile.
  const [release] = await tx.select().from(releases).where(isNamed).for("no key update");
  if (!release) {
    const newestFirst = tx.select().from(releases).where(ofEndpoint).orderBy(desc(releases.createdAt));
    const known = (await newestFirst.limit(MOST_CANDIDATES)).map((other) => other.id);
    const hint = suggest(releaseId, known, "releases");
    throw new WarmstartError("not_found", `The endpoint "${name}" has no release "${releaseId}".`, hint);
  }
  const contents = await contentsOf(tx, accountId, release.models);
  if (release.isDropped) await saveContents(tx, release.id, contents);
  return release;
}
