import { randomUUID } from "node:crypto";
import { eq, or, sql } from "drizzle-orm";
import { inField, WarmstartError } from "../../../protocol/errors.ts";
import { checkVolumeName, formatPlace } from "../../../protocol/places.ts";
import { formatSize } from "../../../protocol/quantities.ts";
import type { BucketKey, Volume, VolumeChange, VolumeRequest } from "../../../protocol/wire/volumes.ts";
import { copies } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { models, versions } from "../../../schema/models.ts";
import { uploads } from "../../../schema/uploads.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { requireNoScope } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { findVolume, freeName, lockVolume, requireVolume, volumesOf } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import { markForCollection } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import { storeFor } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { dropReleases } from "../copies/references.ts";
import { discardCopies } from "../copies/states.ts";
import type { Transaction } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { readAddress, tryBucket } from "./buckets.ts";
import { offerRoom } from "./compact-eviction.ts";
import { describeVolume, showVolume } from "./listing.ts";

/** How the audit log names a volume. */
export function rootOf(volume: string): string {
  return formatPlace({ volume, path: "" });
}

/** `label` is for a caller whose names are free text. The volume's own name is then made from it. */
export async function createVolume(
  ctx: Context,
  caller: Caller,
  request: VolumeRequest,
  label?: string,
): Promise<Volume> {
  const { accountId } = caller;
  requireNoScope(caller, "make volumes");
  if (label === undefined) inField("name", () => checkVolumeName(request.name));
  const storage = await storageFor(ctx, request);
  const id = randomUUID();
  await transactRecorded(ctx, accountId, async (tx) => {
    const sealedSecret = request.kind === "external" ? await seal(ctx, tx, id, request.secretAccessKey) : null;
    await lockAccount(tx, accountId);
    const name = label === undefined ? request.name : freeName(label, await volumesOf(tx, accountId));
    await checkIsFree(tx, accountId, name);
    const details = { kind: request.kind, store: storage.store, size: storage.size, bucket: storage.bucket?.bucket };
    await logChange(tx, caller, "volume.create", rootOf(name), details);
    await tx.insert(volumes).values({ id, accountId, name, label, kind: request.kind, sealedSecret, ...storage });
  });
  return showVolume(ctx, caller, id);
}

async function storageFor(ctx: Context, request: VolumeRequest): Promise<Partial<VolumeRow>> {
  switch (request.kind) {
    case "global":
      return { store: ctx.configuration.globalStore };
    case "network":
      return {
        store: inField("region", () => storeFor(ctx.configuration, request.region, request.tier ?? null)).name,
        size: request.size,
      };
    case "external":
      return { bucket: await tryBucket(ctx, readAddress(request), request.secretAccessKey) };
  }
}

async function checkIsFree(tx: Transaction, accountId: string, name: string): Promise<void> {
  if (await findVolume(tx, accountId, name))
    throw new WarmstartError("conflict", `The volume "${name}" exists already.`).about("name");
}

function checkIsNotDefault({ name }: VolumeRow, done: string): void {
  if (name !== GLOBAL_VOLUME) return;
  throw new WarmstartError("in_use", `The volume "${name}" cannot be ${done}: it is the account's default home.`);
}

export async function changeVolume(
  ctx: Context,
  caller: Caller,
  name: string,
  change: VolumeChange & { label?: string },
): Promise<Volume> {
  requireNoScope(caller, "change volumes");
  const id = await transactRecorded(ctx, caller.accountId, async (tx) => {
    await lockAccount(tx, caller.accountId);
    const volume = await requireVolume(tx, caller.accountId, name);
    const isRenamed = change.name !== undefined && change.name !== volume.name;
    if (isRenamed) {
      checkIsNotDefault(volume, "renamed");
      await checkIsFree(
        tx,
        caller.accountId,
        inField("name", () => checkVolumeName(change.name ?? "")),
      );
    }
    if (change.size !== undefined) inField("size", () => checkGrows(volume, Number(change.size)));
    const label = change.label ?? (isRenamed ? null : volume.label);
    await tx.update(volumes).set({ name: change.name, size: change.size, label }).where(eq(volumes.id, volume.id));
    if (change.size !== undefined) await offerRoom(tx, volume);
    const changed = { name: change.name, size: change.size, label: change.label };
    await logChange(tx, caller, "volume.change", rootOf(volume.name), changed);
    return volume.id;
  });
  return showVolume(ctx, caller, id);
}

function checkGrows({ name, kind, size }: VolumeRow, wanted: number): void {
  if (size === null)
    throw new WarmstartError("invalid", `The ${kind} volume "${name}" has no size. Only a network volume has.`);
  if (wanted >= size) return;
  const message = `The volume "${name}" holds ${formatSize(size)}, and a volume only grows: it cannot shrink.`;
  throw new WarmstartError("invalid", message);
}

/** The old key stays unless the new one works. */
export async function rotateKey(ctx: Context, caller: Caller, name: string, key: BucketKey): Promise<Volume> {
  requireNoScope(caller, "change volumes");
  const { id, name: ownName, kind, bucket } = await requireVolume(ctx.db, caller.accountId, name);
  if (!bucket)
    throw new WarmstartError("invalid", `The ${kind} volume "${name}" has no key. Only an external volume has.`);
  const address = await tryBucket(ctx, { ...bucket, accessKeyId: key.accessKeyId }, key.secretAccessKey).catch(
    (error: unknown) => {
      if (!(error instanceof WarmstartError)) throw error;
      throw new WarmstartError(error.code, error.message, `The volume keeps its old key, ${bucket.accessKeyId}.`).about(
        error.field,
      );
    },
  );
  await transactRecorded(ctx, caller.accountId, async (tx) => {
    const sealedSecret = await seal(ctx, tx, id, key.secretAccessKey);
    await lockVolume(tx, id);
    await tx.update(volumes).set({ bucket: address, sealedSecret }).where(eq(volumes.id, id));
    await logChange(tx, caller, "volume.rotate", rootOf(ownName));
  });
  return showVolume(ctx, caller, id);
}

/** Its files go with it, and so do deleted versions that it was the home of. An external one is only unregistered. */
export function deleteVolume(ctx: Context, caller: Caller, name: string): Promise<Volume> {
  const { accountId } = caller;
  requireNoScope(caller, "delete volumes");
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    const volume = await lockVolume(tx, (await requireVolume(tx, accountId, name)).id);
    checkIsNotDefault(volume, "deleted");
    const described = await describeVolume(ctx, tx, volume);
    checkIsUnused(described);
    await removeVolume(ctx, tx, volume);
    await logChange(tx, caller, "volume.delete", rootOf(volume.name), { kind: volume.kind });
    return described;
  });
}

/** For a volume that no endpoint or live version uses. Needs the account's lock, and the volume's. */
export async function removeVolume(ctx: Context, tx: Transaction, volume: VolumeRow): Promise<void> {
  await purgeModelsOn(tx, volume.id);
  const usesIt = or(eq(uploads.homeId, volume.id), eq(uploads.sourceId, volume.id));
  await markForCollection(
    tx,
    sql`
      select blob_id from copies where volume_id = ${volume.id}
      union select blob_id from volume_files where volume_id = ${volume.id}
      union select blob_id from upload_files join uploads on id = upload_id where ${usesIt}`,
  );
  await tx.delete(uploads).where(usesIt);
  await tx.delete(volumeFiles).where(eq(volumeFiles.volumeId, volume.id));
  await discardCopies(ctx, tx, eq(copies.volumeId, volume.id));
  // The row stays, for the copies that await deletion and for past usage.
  await tx.update(volumes).set({ deletedAt: sql`now()`, sealedSecret: null }).where(eq(volumes.id, volume.id));
}

/** All their versions are deleted, and can no longer be restored. */
async function purgeModelsOn(tx: Transaction, volumeId: string): Promise<void> {
  const doomed = sql`select v.id from versions v join models m on m.id = v.model_id where m.home_id = ${volumeId}`;
  await dropReleases(tx, sql`select release_id as id from release_versions where version_id in (${doomed})`);
  await markForCollection(tx, sql`select blob_id from version_files where version_id in (${doomed})`);
  await tx.delete(versions).where(sql`id in (${doomed})`);
  await tx.delete(models).where(eq(models.homeId, volumeId));
}

function checkIsUnused({ name, endpoints, models }: Volume): void {
  const refuse = (reason: string, hint: string): WarmstartError =>
    new WarmstartError("in_use", `The volume "${name}" cannot be deleted: ${reason}.`, hint);
  if (endpoints[0])
    throw refuse(`the endpoint "${endpoints[0]}" uses it`, "Deploy that to other regions, or delete it.");
  const [model] = models;
  if (model)
    throw refuse(`it is the home of the model "${model}"`, `Delete that first: warmstart model delete ${model}`);
}
