// The two ends of a publish: opening it, and making a version of its manifest. `endpoints/tag-moves.ts` commits it.
// With `from`, a publish begins with the files of another version, its base. Its own files add to those, or replace them.

import { randomUUID } from "node:crypto";
import { and, eq, isNull, sql } from "drizzle-orm";
import { versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MAX_LABELS } from "../../../protocol/limits.ts";
import { checkModelName, checkTag, DEFAULT_TAG, parseRef } from "../../../protocol/names.ts";
import { pathsOf, TOP_PACK, withoutFilledFolders, withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { RecordedPublish } from "../../../protocol/records.ts";
import type { OpenPublish, PublishRequest } from "../../../protocol/wire/publishes.ts";
import { type ModelRow, models, type VersionRow, versionPublishes, versions } from "../../../schema/models.ts";
import type { HubImport } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { foreignTag, outOfScope, requireMovable } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { requireVolume } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import { lockBlobs, markForCollection } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only, type Transaction, transact, upsert } from "../database.ts";
import { emit } from "../events/emit.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import {
  checkNameIsFree,
  findModel,
  type ModelVersion,
  requireVersion,
  TAGS_OF_VERSION,
  taggedVersion,
} from "../models/lookup.ts";
import { lastVersion } from "./bases.ts";
import { addUpload, type ManifestEntry, manifestOf, type Publish, removeFromManifest } from "./lifecycle.ts";
import { checkNoCollision } from "./manifest.ts";

type HubRequest = NonNullable<PublishRequest["hub"]>;

export async function openPublish(ctx: Context, caller: Caller, request: PublishRequest): Promise<OpenPublish> {
  const { accountId, keyId } = caller;
  if (request.hub && request.source) throw new WarmstartError("invalid", "A publish has one source.");
  if (request.hub) checkAddress(ctx.configuration.policy, new URL(ctx.configuration.policy.hubUrl));
  const name = checkModelName(request.model);
  const tag = checkTag(request.tag ?? DEFAULT_TAG);
  // The commit checks these again. Failing now saves the upload.
  await requireMovable(ctx.db, caller, name, tag);
  const model = await findModel(ctx.db, accountId, name);
  if (!model) await checkNameIsFree(ctx.db, accountId, name);
  const source = request.source === undefined ? undefined : await requireVolume(ctx.db, accountId, request.source);
  const home = await requireVolume(ctx.db, accountId, request.volume ?? model?.homeId ?? source?.id ?? GLOBAL_VOLUME);
  checkHome(model, home);
  if (home.kind === "external" && home.id !== source?.id) {
    const hint = `Put the files there with \`warmstart cp -r\`, and publish vol://${home.name}/FOLDER.`;
    throw writesToBucket(`The model's home "${home.name}" is an external volume`, hint);
  }
  const id = randomUUID();
  const kind = request.hub ? "import" : source ? "snapshot" : "publish";
  return transact(ctx, async (tx) => {
    const base = request.from === undefined ? undefined : await lockBase(tx, home, request.from);
    const known = model ?? (base?.model.name === name ? base.model : undefined);
    const previous = (known && (await lastVersion(tx, known.id))) ?? base?.version;
    const target = {
      previousId: previous?.id,
      model: name,
      tag,
      tagWas: known && (await taggedVersion(tx, known.id, tag))?.hash,
      labels: request.labels ?? {},
      force: request.force || request.hub?.force,
      base: base && `${base.model.name}@${base.version.hash}`,
    };
    const hub = request.hub && (await sealImport(ctx, tx, id, request.hub));
    const upload = { id, accountId, keyId, homeId: home.id, sourceId: source?.id, target, hub };
    await addUpload(tx, { ...upload, kind, files: base?.version.files });
    if (base) await inheritFiles(tx, id, base.version);
    if (kind === "import") await enqueue(tx, [newJob("import", { publishId: id }, { accountId })]);
    return { id, from: target.base, hasBases: previous && true };
  });
}

function checkHome(model: ModelRow | undefined, home: VolumeRow): void {
  if (!model || model.homeId === home.id) return;
  const message = `The model "${model.name}" has had another home than "${home.name}" since its first publish.`;
  throw new WarmstartError("conflict", message, "Leave out --volume, or publish under another name.");
}

function writesToBucket(reason: string, hint: string): WarmstartError {
  return new WarmstartError("invalid", `${reason}, and a publish writes nothing to a user's bucket.`, hint);
}

/**
 * Finds the base under the account's lock, so that it is not deleted before its files are inherited. The tag is read
 * under the same lock, or a publish that came between the two reads would be undone unnoticed.
 */
async function lockBase(tx: Transaction, home: VolumeRow, from: string): Promise<ModelVersion> {
  const ref = parseRef(from);
  await lockAccount(tx, home.accountId);
  const base = await requireVersion(tx, home.accountId, ref);
  if (home.kind !== "external" || base.model.homeId === home.id) return base;
  const hint = "Publish under a new name, with --volume naming another home.";
  throw writesToBucket(`The files of ${from} are not on the external volume "${home.name}"`, hint);
}

async function inheritFiles(tx: Transaction, uploadId: string, base: VersionRow): Promise<void> {
  await lockBlobs(tx, sql`select blob_id from version_files where version_id = ${base.id}`, "keep");
  await tx.execute(sql`
    insert into upload_files (upload_id, path, kind, blob_id, is_inherited)
    select ${uploadId}::uuid, path, kind, blob_id, true from version_files where version_id = ${base.id}`);
}

async function sealImport(ctx: Context, tx: Transaction, uploadId: string, request: HubRequest): Promise<HubImport> {
  const { token, force: _, ...from } = request;
  return { ...from, isInspected: false, sealedToken: token && (await seal(ctx, tx, uploadId, token)) };
}

/**
 * Makes the version of a publish whose blobs are all ready, and its model if that is new. The same files make the same
 * version, which then gains the new labels, and is no longer deleted if it was. Needs the account's lock.
 */
export async function addVersion(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  publish: Publish,
  expectedHash: string | undefined,
): Promise<ModelVersion> {
  const model = await findOrAddModel(tx, publish);
  const files = await finalManifest(tx, publish);
  const hash = versionIdOf(files);
  if (expectedHash !== undefined && hash !== expectedHash) {
    const message = `The manifest makes the version ${hash}, not the one expected.`;
    throw new WarmstartError("conflict", message, "Send every page of the manifest before the commit.");
  }
  const totals = { files: withoutFolders(files).length, bytes: sum(files, ({ size }) => size) };
  const labels = (await hasForeignTag(tx, caller, model, hash)) ? undefined : sql`versions.labels || excluded.labels`;
  const ifKnown = { labels, deleteAt: null, deletedTags: [] };
  const values = { modelId: model.id, hash, labels: publish.target.labels, ...totals };
  const isListed = and(eq(versions.modelId, model.id), eq(versions.hash, hash), isNull(versions.deleteAt));
  const isNew = (await tx.$count(versions, isListed)) === 0;
  const version = await upsert(tx, versions, [versions.modelId, versions.hash], { values, set: ifKnown });
  if (Object.keys(version.labels).length > MAX_LABELS)
    throw new WarmstartError("invalid", `With these, the version would have more than ${MAX_LABELS} labels.`);
  await tx.execute(sql`
    insert into version_files (version_id, path, kind, blob_id)
    select ${version.id}::uuid, path, kind, blob_id from upload_files where upload_id = ${publish.id}
    on conflict do nothing`);
  const data = { model: model.name, version: hash, ...totals, labels: version.labels };
  if (isNew) await emit(ctx, tx, model.accountId, { type: "version.published", data });
  return { model, version };
}

async function findOrAddModel(tx: Transaction, { accountId, homeId, target }: Publish): Promise<ModelRow> {
  const model = await findModel(tx, accountId, target.model);
  checkHome(model, await requireVolume(tx, accountId, homeId));
  if (model) return model;
  await checkNameIsFree(tx, accountId, target.model);
  return only(await tx.insert(models).values({ accountId, name: target.model, homeId }).returning());
}

/** Checks the manifest as a whole, which no single page of it allows. */
async function finalManifest(tx: Transaction, { id, target: { base } }: Publish): Promise<ManifestEntry[]> {
  const listed = await manifestOf(tx, id);
  // An empty folder of the base may have files of the publish in it now, or the other way round.
  const files = base ? withoutFilledFolders(listed) : listed;
  const staying = new Set(files);
  const filled = pathsOf(listed.filter((entry) => !staying.has(entry)));
  if (filled.length > 0) await markForCollection(tx, await removeFromManifest(tx, id, filled));

  if (withoutFolders(files).length === 0) throw new WarmstartError("invalid", "The manifest has no files.");
  const paths = pathsOf(files);
  checkNoCollision(paths);
  // A pack at the top holds every path, so which of two files a worker got would be left to chance.
  const beside = base && paths.includes(TOP_PACK) ? paths.find((path) => path !== TOP_PACK) : undefined;
  if (beside === undefined) return files;
  const message = `${JSON.stringify(beside)} cannot go beside a pack of the whole folder, and a pack is only replaced whole.`;
  throw new WarmstartError("conflict", message, "Publish the whole folder, without --from.");
}

/** A scoped key may publish the files that `prod` has, but that must neither relabel nor restore its version. */
async function hasForeignTag(tx: Transaction, caller: Caller, model: ModelRow, hash: string): Promise<boolean> {
  if (!caller.scope) return false;
  const isSame = and(eq(versions.modelId, model.id), eq(versions.hash, hash));
  const columns = { tags: TAGS_OF_VERSION, deletedTags: versions.deletedTags };
  const [known] = await tx.select(columns).from(versions).where(isSame);
  if (!known) return false;
  const lost = foreignTag(caller, known.deletedTags);
  if (lost)
    throw outOfScope(caller, `publish these files, which would restore the deleted version of ${model.name}:${lost}`);
  return foreignTag(caller, known.tags) !== undefined;
}

/** Notes who published a version, in its own history and in the audit log. Gives the entry as a record holds it. */
export async function logPublish(
  tx: Transaction,
  caller: Caller,
  { id, target, hub }: Publish,
  { id: versionId, hash, files, bytes }: VersionRow,
): Promise<RecordedPublish> {
  const entry = { id, key: { id: caller.keyId, name: caller.name }, tag: target.tag, labels: target.labels };
  const row = { versionId, ...entry };
  const { at } = only(await tx.insert(versionPublishes).values(row).returning());
  const facts = { version: hash, files, bytes, base: target.base, from: hub ? `hf://${hub.repo}` : undefined };
  await logChange(tx, caller, "version.publish", target.model, facts);
  return { ...entry, at: at.toISOString() };
}
