// The start of a rollout, on one endpoint or on all that follow a tag. `rollout-steps.ts` takes it from there.

import { eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { shortVersion } from "../../../protocol/names.ts";
import type { Rollout } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints, type ReleaseRow, releases } from "../../../schema/endpoints.ts";
import type { ModelRow } from "../../../schema/models.ts";
import { currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { type Contents, contentsOf, isAsMounted, mountsAfter, sameVersions, tagMoves } from "./contents.ts";
import { addRelease, cancelWarming, switchTo } from "./releases.ts";

/** Starts the job that fills an endpoint's regions, and switches it once they are warm. */
export function keepWarm(db: Database, { id, accountId }: EndpointRow): Promise<void> {
  return nudge(db, newJob("rollout", { endpointId: id }, { accountId }));
}

/** Sets an endpoint on its way to these contents, in place of any rollout in progress. Needs the account's lock. */
export async function rollOut(ctx: Context, tx: Transaction, endpoint: EndpointRow, to: Contents): Promise<Rollout> {
  const { live, warming } = await currentReleases(tx, endpoint.id);
  if (endpoint.isRolledBack && (await isAsMounted(tx, endpoint, to.models)))
    await tx.update(endpoints).set({ isRolledBack: false }).where(eq(endpoints.id, endpoint.id));
  const same = [live, warming].find((release) => release && sameVersions(release.models, to.models));
  if (same !== warming) await cancelWarming(ctx, tx, endpoint.id);
  if (same) await tx.update(releases).set({ models: to.models }).where(eq(releases.id, same.id));
  const release = same ?? (await addRelease(tx, endpoint, to));
  // With nothing to serve meanwhile, or nothing to wait for, the switch is now.
  if (release !== live && (!live || endpoint.lazy)) await switchTo(ctx, tx, release);
  await keepWarm(tx, endpoint);
  return { endpoint: endpoint.name, release: release.id };
}

/** Starts a rollout on each endpoint that follows a tag which has just moved. */
export async function rollOutToFollowers(
  ctx: Context,
  tx: Transaction,
  { accountId, name: model }: ModelRow,
  tag: string,
): Promise<Rollout[]> {
  const rollouts: Rollout[] = [];
  // Followers often have the same mounts. Only the last contents are kept, since they may be large.
  let last: { key: string; contents: Contents } | undefined;
  for (const endpoint of await endpointsMounting(tx, accountId, { model, tag })) {
    const mounts = await mountsAfter(tx, endpoint, tagMoves([{ model, tag }]));
    const key = JSON.stringify(mounts);
    try {
      if (last?.key !== key) last = { key, contents: await contentsOf(tx, accountId, mounts) };
    } catch (error) {
      if (!(error instanceof WarmstartError)) throw error;
      const message = `The tag was not moved, because the endpoint "${endpoint.name}" follows it. ${error.message}`;
      throw new WarmstartError(error.code, message, error.hint);
    }
    rollouts.push(await rollOut(ctx, tx, endpoint, last.contents));
  }
  return rollouts;
}

/** The followers of a tag that do not serve its version: those still warming it, and those rolled back from it. */
export async function followersBehind(db: Database, row: ModelRow, tag: string, version: string): Promise<Rollout[]> {
  const { accountId, name: model } = row;
  const behind: Rollout[] = [];
  for (const { id, name: endpoint, mounts } of await endpointsMounting(db, accountId, { model, tag })) {
    const following = mounts.filter((mount) => mount.model === model && mount.tag === tag);
    const hasIt = ({ models }: ReleaseRow): boolean =>
      following.every(({ subdir }) =>
        models.some((each) => each.subdir === subdir && each.model === model && each.version === version),
      );
    const { live, warming } = await currentReleases(db, id);
    if (warming && hasIt(warming)) behind.push({ endpoint, release: warming.id });
    else if (live && !hasIt(live))
      behind.push({ endpoint, release: live.id, rolledBackFrom: `${model}@${shortVersion(version)}` });
  }
  return behind;
}
