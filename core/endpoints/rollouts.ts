import { eq } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import type { Rollout } from "../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints, type ReleaseRow, releases } from "../../schema/endpoints.ts";
import type { ModelRow } from "../../schema/models.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { type Contents, contentsOf, sameVersions } from "./contents.ts";
import { currentReleases, endpointsMounting } from "./lookup.ts";
import { addRelease, cancelWarming, switchTo } from "./releases.ts";

/** Starts the job that fills an endpoint's regions, and switches it once they are warm. */
export function keepWarm(db: Database, { id, accountId }: EndpointRow): Promise<void> {
  return nudge(db, newJob("rollout", { endpointId: id }, { accountId }));
}

/** Sets an endpoint on its way to these contents, in place of any rollout in progress. Needs the account's lock. */
export async function rollOut(
  ctx: Context,
  tx: Transaction,
  endpoint: EndpointRow,
  contents: Contents,
): Promise<ReleaseRow> {
  const { live, warming } = await currentReleases(tx, endpoint.id);
  await tx.update(endpoints).set({ isRolledBack: false }).where(eq(endpoints.id, endpoint.id));
  const same = [live, warming].find((release) => release && sameVersions(release.models, contents.models));
  if (same !== warming) await cancelWarming(ctx, tx, endpoint.id);
  if (same) await tx.update(releases).set({ models: contents.models }).where(eq(releases.id, same.id));
  const release = same ?? (await addRelease(tx, endpoint, contents));
  // With nothing to serve meanwhile, or nothing to wait for, the switch is now.
  if (release !== live && (!live || endpoint.lazy)) await switchTo(ctx, tx, release);
  await keepWarm(tx, endpoint);
  return release;
}

/** The rollouts that a tag causes. If it has not moved, they are those that it caused before and that still run. */
export async function rollOutToFollowers(
  ctx: Context,
  tx: Transaction,
  model: ModelRow,
  tag: string,
  hasMoved: boolean,
): Promise<Rollout[]> {
  const followers = await endpointsMounting(tx, model.accountId, { model: model.name, tag });
  const rollouts: Rollout[] = [];
  for (const endpoint of followers) {
    const release = hasMoved
      ? await rollOut(ctx, tx, endpoint, await contentsForFollower(tx, endpoint))
      : (await currentReleases(tx, endpoint.id)).warming;
    if (release) rollouts.push({ endpoint: endpoint.name, release: release.id });
  }
  return rollouts;
}

async function contentsForFollower(tx: Transaction, { name, accountId, mounts }: EndpointRow): Promise<Contents> {
  try {
    return await contentsOf(tx, accountId, mounts);
  } catch (error) {
    if (!(error instanceof WarmstartError)) throw error;
    const message = `The tag was not moved, because the endpoint "${name}" follows it. ${error.message}`;
    throw new WarmstartError(error.code, message, error.hint);
  }
}
