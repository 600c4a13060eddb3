import { and, desc, eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import type { Rollback } from "../../../protocol/wire/endpoints.ts";
import {
  type EndpointRow,
  endpoints,
  IS_ROLLBACK_TARGET,
  type ReleaseRow,
  releases,
} from "../../../schema/endpoints.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { currentReleases, requireEndpoint } from "../accounts/endpoints.ts";
import { requireEndpointInScope } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only, type Transaction } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { contentsOf, isAsMounted } from "./contents.ts";
import { cancelWarming, holdContents, pinFiles, switchTo } from "./releases.ts";
import { keepWarm } from "./rollouts.ts";
import { describeEndpoint } from "./status.ts";

/**
 * Cancels any rollout, and switches at once to the previous release or the one named. The mounts stay as they are, and
 * `held-back.ts` keeps the versions that were rolled back from out of later releases.
 */
export function rollBack(ctx: Context, caller: Caller, name: string, to: string | undefined): Promise<Rollback> {
  const { accountId } = caller;
  requireEndpointInScope(caller, name);
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const endpoint = await requireEndpoint(tx, accountId, name);
    const { live, warming, previous } = await currentReleases(tx, endpoint.id);
    const [earlier] = await tx
      .select()
      .from(releases)
      .where(and(eq(releases.endpointId, endpoint.id), IS_ROLLBACK_TARGET));
    const target = to === undefined ? (earlier ?? (warming && live)) : await revive(tx, endpoint, to);
    if (!target || !live) throw nothingToRollBack(name, live, previous);

    await cancelWarming(ctx, tx, endpoint.id);
    if (target.id !== live.id) await switchTo(ctx, tx, target);
    await pinFiles(tx, endpoint, target.id);
    await keepWarm(tx, endpoint);
    const isRolledBack = !(await isAsMounted(tx, endpoint, target.models));
    const updated = only(
      await tx.update(endpoints).set({ isRolledBack }).where(eq(endpoints.id, endpoint.id)).returning(),
    );
    const cancelled = warming?.id === target.id ? undefined : warming?.id;
    await logChange(tx, caller, "endpoint.rollback", name, { release: target.id, from: live.id, cancelled });
    return { release: target.id, from: live.id, cancelled, endpoint: await describeEndpoint(ctx, tx, updated) };
  });
}

function nothingToRollBack(name: string, live?: ReleaseRow, left?: ReleaseRow): WarmstartError {
  return new WarmstartError(
    "conflict",
    left
      ? `The endpoint "${name}" has already been rolled back from ${left.id}. Nothing was changed: ${live?.id} stays live.`
      : `The endpoint "${name}" has no earlier release, and no rollout to cancel.`,
    `To switch to another release, name it with --to. They are listed by: warmstart endpoint show ${name}`,
  );
}

/** Any past release can serve again, as long as its versions exist. */
async function revive(tx: Transaction, { id, accountId, name }: EndpointRow, releaseId: string): Promise<ReleaseRow> {
  const ofEndpoint = eq(releases.endpointId, id);
  // Locked, so that collection cannot drop it meanwhile.
  const [release] = await tx
    .select()
    .from(releases)
    .where(and(ofEndpoint, eq(releases.id, releaseId)))
    .for("no key update");
  if (!release) {
    const known = await tx
      .select({ id: releases.id })
      .from(releases)
      .where(ofEndpoint)
      .orderBy(desc(releases.createdAt))
      .limit(MOST_CANDIDATES);
    const hint = suggest(
      releaseId,
      known.map((other) => other.id),
      "releases",
    );
    throw new WarmstartError("not_found", `The endpoint "${name}" has no release "${releaseId}".`, hint);
  }
  const contents = await contentsOf(tx, accountId, release.models);
  if (release.isDropped) await holdContents(tx, release.id, contents);
  return release;
}
