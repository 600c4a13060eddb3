import { WarmstartError } from "../../protocol/errors.ts";
import { checkName, formatMount, type Mount, parseMount } from "../../protocol/names.ts";
import type { Deployment, DeployRequest } from "../../protocol/wire/endpoints.ts";
import { endpoints } from "../../schema/endpoints.ts";
import { lockAccount } from "../access/accounts.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import { only, type Transaction, transact } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";
import { attachVolumes } from "./attach.ts";
import { contentsOf } from "./contents.ts";
import { currentReleases, findEndpoint } from "./lookup.ts";
import { pinFiles, switchTo } from "./releases.ts";
import { keepWarm, rollOut } from "./rollouts.ts";
import { describeEndpoint } from "./status.ts";

/** Creates or updates an endpoint. What the request leaves out is kept, and an unchanged deploy does nothing. */
export function deploy(ctx: Context, caller: Caller, name: string, request: DeployRequest): Promise<Deployment> {
  checkName(name, "endpoint");
  return transact(ctx, (tx) => apply(ctx, tx, caller, name, request));
}

async function apply(
  ctx: Context,
  tx: Transaction,
  { accountId }: Caller,
  name: string,
  request: DeployRequest,
): Promise<Deployment> {
  await lockAccount(tx, accountId);
  const old = await findEndpoint(tx, accountId, name);
  const mounts = request.models ? await readMounts(tx, accountId, request.models) : old?.mounts;
  if (!mounts) {
    throw new WarmstartError(
      "invalid",
      `There is no endpoint "${name}" yet, so it needs a model.`,
      "Add --model NAME.",
    );
  }
  const wanted = { mounts, tier: request.tier ?? old?.tier ?? null, lazy: request.lazy ?? old?.lazy ?? false };
  const endpoint = only(
    await tx
      .insert(endpoints)
      .values({ accountId, name, ...wanted })
      .onConflictDoUpdate({ target: [endpoints.accountId, endpoints.name], set: wanted })
      .returning(),
  );
  const contents = await contentsOf(tx, accountId, mounts);
  const volumes = await attachVolumes(ctx, tx, endpoint, { ...request, releaseBytes: contents.bytes });

  const mountsChanged = !old || !sameItems(old.mounts.map(formatMount), mounts.map(formatMount));
  if (mountsChanged) await rollOut(ctx, tx, endpoint, contents);
  const changed = mountsChanged || volumes.changed || old.lazy !== endpoint.lazy;
  if (changed) {
    const { live, warming } = await currentReleases(tx, endpoint.id);
    for (const release of [live, warming]) if (release) await pinFiles(tx, endpoint, release.id);
    if (warming && endpoint.lazy) await switchTo(ctx, tx, warming);
    await keepWarm(tx, endpoint);
  }
  const status = await describeEndpoint(ctx, tx, endpoint);
  return { changed, release: (status.next ?? status.live).id, notes: volumes.notes, endpoint: status };
}

/** Spells out shortened version ids, which a later version could make ambiguous. */
async function readMounts(tx: Transaction, accountId: string, typed: string[]): Promise<Mount[]> {
  const mounts: Mount[] = [];
  for (const mount of typed.map(parseMount)) {
    if (mount.tag !== undefined) mounts.push(mount);
    else mounts.push({ ...mount, version: (await requireVersion(tx, accountId, mount)).version.hash });
  }
  return mounts;
}

function sameItems(a: string[], b: string[]): boolean {
  return JSON.stringify(a.toSorted()) === JSON.stringify(b.toSorted());
}
