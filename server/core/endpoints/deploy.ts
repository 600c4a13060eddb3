// Creating, changing and deleting an endpoint.

import { eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkName, formatMount, type Mount, parseMount } from "../../../protocol/names.ts";
import { formatSize } from "../../../protocol/quantities.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { Withdrawal } from "../../../protocol/wire/common.ts";
import type { Cause, Deployment, DeployRequest } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints, isCanary } from "../../../schema/endpoints.ts";
import { volumes } from "../../../schema/volumes.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes, currentReleases, findEndpoint, requireEndpoint } from "../accounts/endpoints.ts";
import { requireEndpointInScope, requireNoScope } from "../accounts/scope.ts";
import { freeName, volumesOf } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import { regionOfStore, storeFor } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { jobsForMissingForms } from "../copies/compact-demand.ts";
import { dropCompileCachesOf } from "../copies/references.ts";
import { only, type Transaction, upsert, withRollback } from "../database.ts";
import { nudge } from "../jobs/queue.ts";
import { requireVersion } from "../models/lookup.ts";
import { transactRecorded, transactWithdrawal } from "../records/writing.ts";
import { offerRoom } from "../volumes/compact-eviction.ts";
import { type Contents, contentsOf, mountsAfter, sameVersions } from "./contents.ts";
import { mountsLiveOn, notesOnFrom, withServedTags } from "./deploy-from.ts";
import {
  causeBy,
  dropFormsOf,
  keepWarm,
  pinFiles,
  rollOut,
  setAttachments,
  startCanary,
  switchBy,
} from "./releases.ts";
import { describeEndpoint } from "./status.ts";

/** A new volume has room for the live release, the next one and the rollback target. */
const RELEASES_PER_VOLUME = 3;
const LEAST_DEFAULT_BYTES = 10e9;

/** Creates or updates an endpoint. What the request leaves out is kept, and an unchanged deploy does nothing. */
export function deploy(ctx: Context, caller: Caller, name: string, request: DeployRequest): Promise<Deployment> {
  checkName(name, "endpoint");
  requireEndpointInScope(caller, name);
  const { accountId } = caller;
  const { from, regions, volumeSize, tier, lazy, canary, compact, compileCache, pin, allow, now } = request;
  if (volumeSize !== undefined) requireNoScope(caller, "choose the size of a volume, which other endpoints share");

  const work = async (tx: Transaction): Promise<Deployment> => {
    await lockAccount(tx, accountId);
    const old = await findEndpoint(tx, accountId, name);
    const endpoint = await saveSettings(tx, old ?? { accountId, name }, request);
    const { changed, notes } = await applySettings(
      ctx,
      tx,
      old,
      endpoint,
      request,
      causeBy(ctx, caller, { action: "deploy", from }),
    );
    if (changed) await keepWarm(tx, endpoint);
    // There may be room by now for forms that had none.
    else await nudge(tx, await jobsForMissingForms(tx, endpoint.id));

    const status = await describeEndpoint(ctx, tx, await requireEndpoint(tx, accountId, name));
    const release = (status.next ?? status.live).id;
    const settings = { from, regions, volumeSize, tier, lazy, canary, compact, compileCache, pin, allow };
    const details = { release, models: status.models, ...settings, now };
    if (changed) await logChange(tx, caller, "endpoint.deploy", name, details);
    return { changed, release, notes, endpoint: status };
  };
  return request.dryRun ? withRollback(ctx, work) : transactRecorded(ctx, accountId, work);
}

async function saveSettings(
  tx: Transaction,
  { accountId, name, ...old }: Partial<EndpointRow> & Pick<EndpointRow, "accountId" | "name">,
  request: DeployRequest,
): Promise<EndpointRow> {
  let { mounts } = old;
  if (request.from !== undefined) mounts = await mountsLiveOn(tx, accountId, name, request);
  else if (request.models) mounts = await readMounts(tx, accountId, request.models);
  if (!mounts) {
    const message = `There is no endpoint "${name}" yet, so it needs a model.`;
    throw new WarmstartError("invalid", message, "Add --model NAME.");
  }
  const { tier = old.tier ?? null, lazy = old.lazy ?? false, pin = old.pin ?? [], allow = old.allow ?? [] } = request;
  const { compact = old.compact ?? true, compileCache = old.compileCache ?? false, canary = old.canary ?? 0 } = request;
  const set = { mounts, tier, lazy, canary, pin, allow, compact, compileCache };
  return upsert(tx, endpoints, [endpoints.accountId, endpoints.name], { values: { accountId, name, ...set }, set });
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

type Outcome = Pick<Deployment, "changed" | "notes">;

/** Brings an endpoint's volumes, releases and pins into line with its new settings. */
async function applySettings(
  ctx: Context,
  tx: Transaction,
  old: EndpointRow | undefined,
  endpoint: EndpointRow,
  request: DeployRequest,
  cause: Cause,
): Promise<Outcome> {
  // A pipeline repeats its tags, and that must not undo a rollback. A version that it spells out is meant.
  const isNamed = (mount: Mount): boolean =>
    (request.models ?? request.from) !== undefined &&
    (mount.tag === undefined || !old?.mounts.some(({ model, tag }) => model === mount.model && tag === mount.tag));
  const mountsChanged = !old || !sameItems(old.mounts.map(formatMount), endpoint.mounts.map(formatMount));
  // A repeated --from takes the other's versions and nothing more, whatever a rollback has brought back.
  const replacesList = mountsChanged || request.from !== undefined;
  const mounts = await mountsAfter(tx, endpoint, { isNamed, replacesList });
  const before = await currentReleases(tx, endpoint.id);
  const contents = await contentsOf(
    tx,
    endpoint.accountId,
    request.from === undefined ? mounts : withServedTags(mounts, before),
  );
  const attached = await attachVolumes(ctx, tx, endpoint, request, contents);

  const modelsChanged = mountsChanged || !sameVersions((before.warming ?? before.live)?.models ?? [], contents.models);
  if (modelsChanged) await rollOut(ctx, tx, endpoint, contents, cause);

  const { live, warming } = await currentReleases(tx, endpoint.id);
  const pinsChanged = old !== undefined && (old.lazy !== endpoint.lazy || !sameItems(old.pin, endpoint.pin));
  // An outgoing release keeps its pins. It may be a library that only fitted because it was lazy.
  const wanted = warming ?? live;
  if (wanted && (pinsChanged || attached.changed)) await pinFiles(tx, endpoint, wanted.id);
  // Beside a canary it is not outgoing, and a lazy endpoint's pins apply to both.
  if (live && warming && pinsChanged && endpoint.lazy && endpoint.canary > 0) await pinFiles(tx, endpoint, live.id);

  // Neither `--now` nor `--lazy` waits for warmth, but only `--canary 0` does without a promotion.
  const isReady = warming !== undefined && (request.now === true || endpoint.lazy || isCanary(warming));
  const switchesNow = isReady && endpoint.canary === 0;
  const startsCanary = isReady && endpoint.canary > 0 && !isCanary(warming);
  if (switchesNow) await switchBy(ctx, tx, warming, cause);
  if (startsCanary) await startCanary(ctx, tx, warming, endpoint.canary);
  const canaryNotes =
    switchesNow && isCanary(warming) ? [`With canaries off, the canary ${warming.id} goes live.`] : [];

  const compactChanged = old !== undefined && old.compact !== endpoint.compact;
  if (old && (compactChanged || attached.changed))
    await dropFormsOf(ctx, tx, Object.values(await currentReleases(tx, endpoint.id)));

  const cachingChanged = old !== undefined && old.compileCache !== endpoint.compileCache;
  if (cachingChanged) await dropCompileCachesOf(tx, endpoint.id);

  const allowChanged = !sameItems(old?.allow ?? [], endpoint.allow);
  const shareChanged = old?.canary !== endpoint.canary;
  const settingsChanged = shareChanged || pinsChanged || allowChanged || compactChanged || cachingChanged;
  return {
    changed: modelsChanged || settingsChanged || attached.changed || switchesNow || startsCanary,
    notes: [
      ...attached.notes,
      ...canaryNotes,
      ...(await notesOnFrom(tx, old, endpoint, request)),
      ...pinNotes(request, endpoint, contents),
    ],
  };
}

function sameItems(a: string[], b: string[]): boolean {
  return JSON.stringify(a.toSorted()) === JSON.stringify(b.toSorted());
}

function pinNotes({ pin = [] }: DeployRequest, { lazy }: EndpointRow, { files }: Contents): string[] {
  if (pin.length > 0 && !lazy) return ["--pin matters only with --lazy. Without it, all files are kept warm."];
  const paths = files.map(({ path }) => path);
  return describeUnmatched(pin, paths, "--pin");
}

/** Gives the endpoint one network volume in each region, made or grown as needed. */
async function attachVolumes(
  { configuration }: Context,
  tx: Transaction,
  { id: endpointId, accountId, tier: chosenTier }: EndpointRow,
  { regions, volumeSize }: DeployRequest,
  { bytes, homeIds }: Contents,
): Promise<Outcome> {
  const before = await attachedVolumes(tx, endpointId);
  const owned = await volumesOf(tx, accountId);
  // A model's home is preferred, since the model is warm there with no replica.
  const preferred = [...before, ...owned.filter(({ id }) => homeIds.includes(id)), ...owned];
  const names = regions ?? before.flatMap(({ store }) => regionOfStore(configuration, store) ?? []);
  const stores = new Set(names.map((name) => storeFor(configuration, name, chosenTier)));
  const after: string[] = [];
  const notes: string[] = [];
  let hasGrown = false;
  for (const { name: store, region, tier } of stores) {
    let volume = preferred.find((candidate) => candidate.store === store);
    if (!volume) {
      const name = freeName(`${region?.slice(0, 38)} ${tier}`, owned);
      const size = volumeSize ?? Math.max(LEAST_DEFAULT_BYTES, RELEASES_PER_VOLUME * bytes);
      volume = only(await tx.insert(volumes).values({ accountId, name, kind: "network", store, size }).returning());
      owned.push(volume);
      notes.push(`New network volume "${name}" in ${region}: ${formatSize(size)}.`);
    } else if (volumeSize !== undefined && volumeSize > (volume.size ?? 0)) {
      await tx.update(volumes).set({ size: volumeSize }).where(eq(volumes.id, volume.id));
      await offerRoom(tx, volume);
      hasGrown = true;
      notes.push(`The volume "${volume.name}" grows to ${formatSize(volumeSize)}.`);
    } else if (volumeSize !== undefined && volumeSize !== volume.size) {
      notes.push(`The volume "${volume.name}" stays at ${formatSize(volume.size ?? 0)}: a volume never shrinks.`);
    }
    after.push(volume.id);
  }
  const hasMoved = after.length !== before.length || before.some(({ id }) => !after.includes(id));
  if (hasMoved) await setAttachments(tx, endpointId, after);
  return { changed: hasMoved || hasGrown, notes };
}

/** Runs a caller's change to an existing endpoint under the account's lock, and waits for its record. */
export function changeEndpoint<T extends object>(
  ctx: Context,
  caller: Caller,
  name: string,
  change: (tx: Transaction, endpoint: EndpointRow) => Promise<T>,
  inTransaction: typeof transactWithdrawal<T> = transactRecorded,
): Promise<T> {
  requireEndpointInScope(caller, name);
  return inTransaction(ctx, caller.accountId, async (tx) => {
    await lockAccount(tx, caller.accountId);
    return change(tx, await requireEndpoint(tx, caller.accountId, name));
  });
}

export function deleteEndpoint(ctx: Context, caller: Caller, name: string): Promise<{ name: string } & Withdrawal> {
  const remove = async (tx: Transaction, { id }: EndpointRow): Promise<{ name: string }> => {
    // Its releases list the files, so their forms go first.
    await tx.update(endpoints).set({ compact: false }).where(eq(endpoints.id, id));
    await dropFormsOf(ctx, tx, Object.values(await currentReleases(tx, id)));
    await removeEndpoint(tx, id);
    await logChange(tx, caller, "endpoint.delete", name);
    return { name };
  };
  return changeEndpoint(ctx, caller, name, remove, transactWithdrawal);
}

/** Its worker keys, releases and compile caches go with it. Its volumes stay, and its replicas until they are evicted or collected. */
export async function removeEndpoint(tx: Transaction, id: string): Promise<void> {
  await dropCompileCachesOf(tx, id);
  await setAttachments(tx, id, []);
  await tx.delete(endpoints).where(eq(endpoints.id, id));
}
