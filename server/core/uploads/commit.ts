import { and, eq, sql } from "drizzle-orm";
import { versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MAX_LABELS } from "../../../protocol/limits.ts";
import { shortVersion } from "../../../protocol/names.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Commit, Pending } from "../../../protocol/wire/publishes.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
import type { VersionTarget } from "../../../schema/uploads.ts";
import { type UploadRow, uploadFiles, uploads } from "../../../schema/uploads.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { foreignTag, outOfScope } from "../accounts/scope.ts";
import { requireVolume } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { only, type Transaction, transact } from "../database.ts";
import { checkNameIsFree, findModel, taggedVersion } from "../models/lookup.ts";
import { addPublish } from "../models/publish-history.ts";
import { applyRetentionAfter } from "../models/retention.ts";
import { setTag } from "../models/tags.ts";
import { addModelRecord } from "../records/outbox.ts";
import { awaitRecords } from "../records/writing.ts";
import { checkNotBesideTopPack, dropFilledFolders } from "./inheritance.ts";
import { checkNoCollision } from "./manifest.ts";
import { checkHome, closeUpload, touchUpload } from "./open.ts";
import { pendingIn, poll } from "./pending.ts";

/**
 * Makes the version visible and moves its tag, in one transaction, once every blob has a ready home copy
 * (invariant 2). Until then it says what is left.
 */
export async function commitPublish(ctx: Context, caller: Caller, id: string, expected?: string): Promise<Commit> {
  const early = await poll(ctx, caller, id);
  if (early) return early;

  const publish = await touchUpload(ctx.db, caller, id);
  const outcome = await transact(ctx, (tx) => makeVersion(ctx, tx, caller, publish, expected));
  if (publish.target) await awaitRecords(ctx, publish.accountId, publish.target.model);
  if (outcome?.state === "failed") throw new WarmstartError(outcome.code, outcome.detail, outcome.hint);
  if (!outcome || outcome.state === "written") throw new WarmstartError("not_found", `There is no publish ${id}.`);
  return outcome;
}

/** Gives the publish's result, or what it still waits for. */
export async function makeVersion(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  { id, accountId }: UploadRow,
  expected?: string,
): Promise<UploadRow["result"] | Pending> {
  await lockAccount(tx, accountId);
  const [publish] = await tx.select().from(uploads).where(eq(uploads.id, id)).for("no key update");
  if (!publish?.target || publish.result) return publish?.result ?? null;
  const { target } = publish;
  await lockBlobs(tx, sql`select blob_id from upload_files where upload_id = ${id}`, "keep");
  const late = await pendingIn(tx, publish);
  if (late) return late;

  const model = await modelFor(tx, publish, target.model);
  const version = await addVersion(tx, caller, id, model, target, expected);
  const touched = { published: version, publish: await addPublish(tx, caller, version.id, id, target) };
  const facts = {
    version: version.hash,
    files: version.files,
    bytes: version.bytes,
    base: target.base,
    from: publish.hub ? `hf://${publish.hub.repo}` : undefined,
  };
  await logChange(tx, caller, "version.publish", model.name, facts);
  const current = (await taggedVersion(tx, model.id, target.tag))?.hash ?? null;
  if (current !== null && current !== target.tagWas && current !== version.hash) {
    await addModelRecord(ctx, tx, model, touched);
    // Not thrown, so that the version stays.
    return closeUpload(tx, publish, { state: "failed", ...lostRace(target, current, version).toProblem() });
  }
  const { rollouts } = await setTag(ctx, tx, caller, model, target.tag, version, target);
  await addModelRecord(ctx, tx, model, { ...touched, tags: [target.tag] });
  await applyRetentionAfter(ctx, tx, caller, model);
  const { hash, files, bytes } = version;
  const published = {
    model: model.name,
    tag: target.tag,
    version: hash,
    files,
    bytes,
    rollouts,
    bytesImported: publish.hub?.bytes,
    credentials: publish.hub?.credentials,
    warnings: publish.hub?.warnings,
  };
  return closeUpload(tx, publish, { state: "published", ...published });
}

async function modelFor(tx: Transaction, { accountId, homeId }: UploadRow, name: string): Promise<ModelRow> {
  const model = await findModel(tx, accountId, name);
  checkHome(model, await requireVolume(tx, accountId, homeId));
  if (model) return model;
  await checkNameIsFree(tx, accountId, name);
  return only(await tx.insert(models).values({ accountId, name, homeId }).returning());
}

/** The same files make the same version, which then gains the new labels, and is no longer deleted if it was. */
async function addVersion(
  tx: Transaction,
  caller: Caller,
  publishId: string,
  model: ModelRow,
  { labels, base }: VersionTarget,
  expected: string | undefined,
): Promise<VersionRow> {
  const listed = await tx
    .select({ path: uploadFiles.path, kind: uploadFiles.kind, digest: sql<string>`digest`, size: blobs.size })
    .from(uploadFiles)
    .innerJoin(blobs, eq(blobs.id, uploadFiles.blobId))
    .where(eq(uploadFiles.uploadId, publishId));
  const files = base ? await dropFilledFolders(tx, publishId, listed) : listed;
  const fileCount = withoutFolders(files).length;
  if (fileCount === 0) throw new WarmstartError("invalid", "The manifest has no files.");
  checkNoCollision(files.map(({ path }) => path));
  if (base) checkNotBesideTopPack(files.map(({ path }) => path));
  const hash = versionIdOf(files);
  if (expected !== undefined && hash !== expected) {
    const message = `The manifest makes the version ${hash}, not the one expected.`;
    throw new WarmstartError("conflict", message, "Send every page of the manifest before the commit.");
  }
  const isAnothers = await hasForeignTag(tx, caller, model, hash);
  const version = only(
    await tx
      .insert(versions)
      .values({
        modelId: model.id,
        hash,
        labels,
        files: fileCount,
        bytes: sum(files, ({ size }) => size),
      })
      .onConflictDoUpdate({
        target: [versions.modelId, versions.hash],
        set: {
          labels: isAnothers ? undefined : sql`versions.labels || excluded.labels`,
          deleteAt: null,
          deletedTags: [],
        },
      })
      .returning(),
  );
  if (Object.keys(version.labels).length > MAX_LABELS)
    throw new WarmstartError("invalid", `With these, the version would have more than ${MAX_LABELS} labels.`);
  await tx.execute(sql`
    insert into version_files (version_id, path, kind, blob_id)
    select ${version.id}::uuid, path, kind, blob_id from upload_files where upload_id = ${publishId}
    on conflict do nothing`);
  return version;
}

/** A scoped key may publish the files that `prod` has, but that must neither relabel nor restore its version. */
async function hasForeignTag(tx: Transaction, caller: Caller, model: ModelRow, hash: string): Promise<boolean> {
  if (!caller.scope) return false;
  const [known] = await tx
    .select()
    .from(versions)
    .where(and(eq(versions.modelId, model.id), eq(versions.hash, hash)));
  if (!known) return false;
  const lost = foreignTag(caller, known.deletedTags);
  if (lost)
    throw outOfScope(caller, `publish these files, which would restore the deleted version of ${model.name}:${lost}`);
  const held = await tx.select({ name: tags.name }).from(tags).where(eq(tags.versionId, known.id));
  return (
    foreignTag(
      caller,
      held.map(({ name }) => name),
    ) !== undefined
  );
}

function lostRace({ model, tag, base }: VersionTarget, current: string, version: VersionRow): WarmstartError {
  const ours = `${model}@${shortVersion(version.hash)}`;
  return new WarmstartError(
    "tag_moved",
    `${model}:${tag} moved to ${shortVersion(current)} during this publish, so it was left there. The new version is kept as ${ours}.`,
    base
      ? `It lacks that change. To keep both, publish again with --from ${model}:${tag}.`
      : `To move the tag anyway: warmstart model tag ${ours} ${tag}`,
  );
}
