import { eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkName, formatMount, type Mount, parseMount } from "../../../protocol/names.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { Deployment, DeployRequest } from "../../../protocol/wire/endpoints.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { currentReleases, findEndpoint, requireEndpoint } from "../accounts/endpoints.ts";
import { requireEndpointInScope, requireNoScope } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only, type Transaction, withRollback } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";
import { transactRecorded } from "../records/writing.ts";
import { attachVolumes, setAttachments } from "./attach.ts";
import { type Contents, contentsOf, sameVersions } from "./contents.ts";
import { pinFiles, switchTo } from "./releases.ts";
import { keepWarm, mountsAfter, rollOut } from "./rollouts.ts";
import { describeEndpoint } from "./status.ts";

/** Creates or updates an endpoint. What the request leaves out is kept, and an unchanged deploy does nothing. */
export function deploy(ctx: Context, caller: Caller, name: string, request: DeployRequest): Promise<Deployment> {
  checkName(name, "endpoint");
  requireEndpointInScope(caller, name);
  if (request.volumeSize !== undefined)
    requireNoScope(caller, "choose the size of a volume, which other endpoints share");
  const work = (tx: Transaction): Promise<Deployment> => apply(ctx, tx, caller, name, request);
  return request.dryRun ? withRollback(ctx, work) : transactRecorded(ctx, caller.accountId, work);
}

async function apply(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  name: string,
  request: DeployRequest,
): Promise<Deployment> {
  const { accountId } = caller;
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
  const wanted = {
    mounts,
    tier: request.tier ?? old?.tier ?? null,
    lazy: request.lazy ?? old?.lazy ?? false,
    pin: request.pin ?? old?.pin ?? [],
    allow: request.allow ?? old?.allow ?? [],
  };
  const endpoint = only(
    await tx
      .insert(endpoints)
      .values({ accountId, name, ...wanted })
      .onConflictDoUpdate({ target: [endpoints.accountId, endpoints.name], set: wanted })
      .returning(),
  );
  // A pipeline repeats its tags, and that must not undo a rollback. A version that it spells out is meant.
  const isNamed = (mount: Mount): boolean =>
    request.models !== undefined &&
    (mount.tag === undefined || !old?.mounts.some(({ model, tag }) => model === mount.model && tag === mount.tag));
  const mountsChanged = !old || !sameItems(old.mounts.map(formatMount), mounts.map(formatMount));
  const served = await mountsAfter(tx, endpoint, { isNamed, replacesList: mountsChanged });
  const contents = await contentsOf(tx, accountId, served);
  const volumes = await attachVolumes(ctx, tx, endpoint, {
    ...request,
    releaseBytes: contents.bytes,
    homeIds: contents.homeIds,
  });

  const before = await currentReleases(tx, endpoint.id);
  const modelsChanged = mountsChanged || !sameVersions((before.warming ?? before.live)?.models ?? [], contents.models);
  if (modelsChanged) await rollOut(ctx, tx, endpoint, contents);
  const pinsChanged = old !== undefined && (old.lazy !== wanted.lazy || !sameItems(old.pin, wanted.pin));
  const { live, warming } = await currentReleases(tx, endpoint.id);
  // An outgoing release keeps its pins. It may be a library that only fitted because it was lazy.
  const wantedRelease = warming ?? live;
  if (wantedRelease && (pinsChanged || volumes.changed)) await pinFiles(tx, endpoint, wantedRelease.id);
  const switchesNow = warming !== undefined && (request.now === true || wanted.lazy);
  if (switchesNow) await switchTo(ctx, tx, warming);
  const changed =
    !old || modelsChanged || pinsChanged || volumes.changed || switchesNow || !sameItems(old.allow, wanted.allow);
  if (changed) await keepWarm(tx, endpoint);

  const status = await describeEndpoint(ctx, tx, await requireEndpoint(tx, accountId, name));
  const notes = [...volumes.notes, ...pinNotes(request, wanted.lazy, contents)];
  const release = (status.next ?? status.live).id;
  if (changed) {
    const { regions, volumeSize, tier, lazy, pin, allow, now } = request;
    const details = { release, models: mounts.map(formatMount), regions, volumeSize, tier, lazy, pin, allow, now };
    await logChange(tx, caller, "endpoint.deploy", name, details);
  }
  return { changed, release, notes, endpoint: status };
}

function pinNotes({ pin = [] }: DeployRequest, isLazy: boolean, { files }: Contents): string[] {
  if (pin.length > 0 && !isLazy) return ["--pin matters only with --lazy. Without it, all files are kept warm."];
  return describeUnmatched(
    pin,
    files.map(({ path }) => path),
    "--pin",
  );
}

/** Its worker keys and releases go with it. Its volumes stay, and its replicas until they are evicted or collected. */
export function deleteEndpoint(ctx: Context, caller: Caller, name: string): Promise<{ name: string }> {
  const { accountId } = caller;
  requireEndpointInScope(caller, name);
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const { id } = await requireEndpoint(tx, accountId, name);
    await setAttachments(tx, id, []);
    await tx.delete(endpoints).where(eq(endpoints.id, id));
    await logChange(tx, caller, "endpoint.delete", name);
    return { name };
  });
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
