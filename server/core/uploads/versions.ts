import { and, eq, sql } from "drizzle-orm";
import { type FileKind, versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MAX_LABELS } from "../../../protocol/limits.ts";
import { TOP_PACK, withoutFilledFolders, withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { RecordedPublish } from "../../../protocol/records.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type ModelRow, models, tags, type VersionRow, versionPublishes, versions } from "../../../schema/models.ts";
import { type UploadRow, uploadFiles, type VersionTarget } from "../../../schema/uploads.ts";
import { foreignTag, outOfScope } from "../accounts/scope.ts";
import { requireVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import { markForCollection } from "../copies/references.ts";
import { arrayOf, only, type Transaction } from "../database.ts";
import { checkNameIsFree, findModel } from "../models/lookup.ts";
import { checkNoCollision } from "./manifest.ts";
import { checkHome } from "./publishes.ts";

export async function modelFor(tx: Transaction, { accountId, homeId }: UploadRow, name: string): Promise<ModelRow> {
  const model = await findModel(tx, accountId, name);
  checkHome(model, await requireVolume(tx, accountId, homeId));
  if (model) return model;
  await checkNameIsFree(tx, accountId, name);
  return only(await tx.insert(models).values({ accountId, name, homeId }).returning());
}

/** The same files make the same version, which then gains the new labels, and is no longer deleted if it was. */
export async function addVersion(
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

/** Takes out the empty folders that the base and the publish fill for each other, and gives what is left. */
export async function dropFilledFolders<Entry extends { path: string; kind: FileKind }>(
  tx: Transaction,
  publishId: string,
  listed: Entry[],
): Promise<Entry[]> {
  const staying = new Set(withoutFilledFolders(listed));
  const filled = listed.filter((entry) => !staying.has(entry)).map(({ path }) => path);
  if (filled.length === 0) return listed;
  const isFilled = sql`upload_id = ${publishId} and path = any(${arrayOf(filled, "text")})`;
  await markForCollection(tx, sql`select distinct blob_id from upload_files where ${isFilled}`);
  await tx.delete(uploadFiles).where(isFilled);
  return [...staying];
}

/** A pack at the top holds every path, so which of two files a worker got would be left to chance. */
export function checkNotBesideTopPack(paths: string[]): void {
  const beside = paths.includes(TOP_PACK) ? paths.find((path) => path !== TOP_PACK) : undefined;
  if (beside === undefined) return;
  throw new WarmstartError(
    "conflict",
    `${JSON.stringify(beside)} cannot go beside a pack of the whole folder, and a pack is only replaced whole.`,
    "Publish the whole folder, without --from.",
  );
}

/** Adds a publish to its version's list, and gives it as a record holds it. */
export async function addPublish(
  tx: Transaction,
  { keyId, name }: Caller,
  versionId: string,
  id: string,
  { tag, labels }: VersionTarget,
): Promise<RecordedPublish> {
  const publish = { id, key: { id: keyId, name }, tag, labels };
  const { at } = only(
    await tx
      .insert(versionPublishes)
      .values({ versionId, ...publish })
      .returning(),
  );
  return { ...publish, at: at.toISOString() };
}
