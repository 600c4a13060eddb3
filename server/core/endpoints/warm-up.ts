import { eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { describeSelection, type Selection, selector } from "../../../protocol/globs.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { Rollout, WarmRequest } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints, releaseFiles } from "../../../schema/endpoints.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes, currentReleases, findEndpoint, requireEndpoint } from "../accounts/endpoints.ts";
import { requireEndpointInScope } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only, type Transaction } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { shortfall } from "../volumes/capacity.ts";
import { neededBytes } from "../volumes/demand.ts";
import { heatOf } from "../volumes/heat.ts";
import { recordReads } from "../volumes/reads.ts";
import { pinFiles } from "./releases.ts";
import { keepWarm } from "./rollouts.ts";

async function setWarmUp(
  tx: Transaction,
  endpointId: string,
  warmUp: Selection[] | null,
  releaseId: string,
): Promise<void> {
  const endpoint = only(await tx.update(endpoints).set({ warmUp }).where(eq(endpoints.id, endpointId)).returning());
  await pinFiles(tx, endpoint, releaseId);
}

/** Fills an endpoint's regions now. A lazy one's files are pinned until all are there, so that none evicts another. */
export function warmUp(ctx: Context, caller: Caller, name: string, selection: WarmRequest): Promise<Rollout> {
  const { accountId } = caller;
  requireEndpointInScope(caller, name);
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const endpoint = await requireEndpoint(tx, accountId, name);
    const { live } = await currentReleases(tx, endpoint.id);
    const volumes = await attachedVolumes(tx, endpoint.id);
    if (!live || volumes.length === 0) {
      throw new WarmstartError(
        "conflict",
        `The endpoint "${name}" has no regions to warm.`,
        "Deploy it with --regions.",
      );
    }
    const files = await tx
      .select({ path: releaseFiles.path })
      .from(releaseFiles)
      .where(eq(releaseFiles.releaseId, live.id));
    const paths = files.map(({ path }) => path);
    const warnings = describeUnmatched(selection.include, paths);
    if (!paths.some(selector(selection))) {
      throw new WarmstartError(
        "not_found",
        `The release ${live.id} has no file that matches ${describeSelection(selection)}.`,
        warnings.join(" ") || undefined,
      );
    }
    if (endpoint.lazy) await setWarmUp(tx, endpoint.id, [...(endpoint.warmUp ?? []), selection], live.id);
    for (const volume of volumes) {
      const tooSmall = shortfall(volume, await neededBytes(tx, volume, live.id));
      if (tooSmall)
        throw new WarmstartError(
          "conflict",
          tooSmall,
          endpoint.lazy ? "Or warm a part of it, with --include." : undefined,
        );
    }
    await keepWarm(tx, endpoint);
    await logChange(tx, caller, "endpoint.warm", name, { release: live.id, ...selection });
    return { endpoint: name, release: live.id, warnings: warnings.length > 0 ? warnings : undefined };
  });
}

/** Lets go of the files that were warmed. Each counts as just read, so it is not the first to be evicted. */
export async function endWarmUp(
  ctx: Context,
  tx: Transaction,
  { accountId, name, warmUp }: EndpointRow,
): Promise<void> {
  await lockAccount(tx, accountId);
  const endpoint = await findEndpoint(tx, accountId, name);
  const live = endpoint && (await currentReleases(tx, endpoint.id)).live;
  // Another `warm` has come meanwhile, and the job will run again for it.
  if (!live || JSON.stringify(endpoint.warmUp) !== JSON.stringify(warmUp)) return;
  await recordReads(
    tx,
    sql`
      select distinct volume_id, blob_id, ${heatOf(1, ctx.now())}::float8 as heat from attachments, release_files
      where endpoint_id = ${endpoint.id} and release_id = ${live.id} and pinned`,
  );
  await setWarmUp(tx, endpoint.id, null, live.id);
}
