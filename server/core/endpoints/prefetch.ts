// `warmstart warm`: filling an endpoint's regions ahead of a burst. The column `warm_up` lists what has been asked for.

import { eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { describeSelection, selector } from "../../../protocol/globs.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { Rollout, WarmRequest } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints } from "../../../schema/endpoints.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes, currentReleases, findEndpoint } from "../accounts/endpoints.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Transaction } from "../database.ts";
import { shortfall } from "../volumes/capacity.ts";
import { neededBytes } from "../volumes/demand.ts";
import { heatOf, saveReads } from "../volumes/heat.ts";
import { changeEndpoint } from "./deploy.ts";
import { keepWarm, pathsOfRelease, pinFiles } from "./releases.ts";

/** Fills an endpoint's regions now. A lazy one's files are pinned until all are there, so that none evicts another. */
export function prefetch(ctx: Context, caller: Caller, name: string, selection: WarmRequest): Promise<Rollout> {
  return changeEndpoint(ctx, caller, name, async (tx, endpoint) => {
    const { live } = await currentReleases(tx, endpoint.id);
    const volumes = await attachedVolumes(tx, endpoint.id);
    if (!live || volumes.length === 0) {
      const message = `The endpoint "${name}" has no regions to warm.`;
      throw new WarmstartError("conflict", message, "Deploy it with --regions.");
    }
    const paths = await pathsOfRelease(tx, live.id);
    const warnings = describeUnmatched(selection.include, paths);
    if (!paths.some(selector(selection))) {
      const message = `The release ${live.id} has no file that matches ${describeSelection(selection)}.`;
      throw new WarmstartError("not_found", message, warnings.join(" ") || undefined);
    }
    if (endpoint.lazy) await saveWarmUp(tx, { ...endpoint, warmUp: [...(endpoint.warmUp ?? []), selection] });
    const hint = endpoint.lazy ? "Or warm a part of it, with --include." : undefined;
    for (const volume of volumes) {
      const tooSmall = shortfall(volume, await neededBytes(tx, volume, live.id));
      if (tooSmall) throw new WarmstartError("conflict", tooSmall, hint);
    }
    await keepWarm(tx, endpoint);
    await logChange(tx, caller, "endpoint.warm", name, { release: live.id, ...selection });
    return { endpoint: name, release: live.id, warnings: warnings.length > 0 ? warnings : undefined };
  });
}

/** Unpins the files that have been prefetched. Each counts as just read, so it is not the first to be evicted. */
export async function endPrefetch(ctx: Context, tx: Transaction, seen: EndpointRow): Promise<void> {
  await lockAccount(tx, seen.accountId);
  const endpoint = await findEndpoint(tx, seen.accountId, seen.name);
  const live = endpoint && (await currentReleases(tx, endpoint.id)).live;
  // Another `warm` has come meanwhile, and the job will run again for it.
  if (!live || JSON.stringify(endpoint.warmUp) !== JSON.stringify(seen.warmUp)) return;
  const prefetched = sql`
    select distinct volume_id, blob_id, ${heatOf(1, ctx.now())}::float8 as heat from attachments, release_files
    where endpoint_id = ${endpoint.id} and pinned
      and release_id in (select id from releases where endpoint_id = ${endpoint.id} and state in ('live', 'warming'))`;
  await saveReads(tx, prefetched);
  await saveWarmUp(tx, { ...endpoint, warmUp: null });
}

/** Saves an endpoint's new `warmUp`, and pins the files of its live release, and of any canary, to match. */
async function saveWarmUp(tx: Transaction, endpoint: EndpointRow): Promise<void> {
  await tx.update(endpoints).set({ warmUp: endpoint.warmUp }).where(eq(endpoints.id, endpoint.id));
  const { live, warming } = await currentReleases(tx, endpoint.id);
  for (const release of [live, warming]) if (release) await pinFiles(tx, endpoint, release.id);
}
