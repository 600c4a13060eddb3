import { eq, sql } from "drizzle-orm";
import { BLOCK_BYTES, CRC_BYTES, versionIdOf } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { shortVersion } from "../../protocol/names.ts";
import { sum } from "../../protocol/quantities.ts";
import type { Commit } from "../../protocol/wire/publishes.ts";
import { blobs, STANDING } from "../../schema/blobs.ts";
import { type ModelRow, models, type VersionRow, versions } from "../../schema/models.ts";
import { type PublishRow, publishes, publishFiles } from "../../schema/publishes.ts";
import { lockAccount } from "../access/accounts.ts";
import type { Caller } from "../access/caller.ts";
import { lockBlobs } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import { type Database, only, rows, type Transaction, transact } from "../database.ts";
import { STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { checkNameIsFree, findModel, taggedVersion } from "../models/lookup.ts";
import { applyRetention } from "../models/retention.ts";
import { setTag } from "../models/tags.ts";
import { volumeById } from "../volumes/lookup.ts";
import { checkNoCollision, isAtHome } from "./manifest.ts";
import { checkHome, touchPublish } from "./open.ts";

/**
 * Makes the version visible and moves its tag, in one transaction, once every blob has a ready home copy
 * (invariant 2). Until then it says what is left.
 */
export async function commitPublish(ctx: Context, caller: Caller, id: string, expected: string): Promise<Commit> {
  // Publishers poll, so the first look takes no lock.
  const early = await pending(ctx.db, await touchPublish(ctx.db, caller, id));
  if (early) return early;

  const outcome = await transact(ctx, async (tx): Promise<Commit | WarmstartError> => {
    await lockAccount(tx, caller.accountId);
    const publish = await touchPublish(tx, caller, id);
    if (publish.result) return publish.result;
    await lockBlobs(tx, sql`select blob_id from publish_files where publish_id = ${id}`, "keep");
    const late = await pending(tx, publish);
    if (late) return late;

    const model = await modelFor(tx, publish);
    const version = await addVersion(tx, publish, model, expected);
    const current = (await taggedVersion(tx, model.id, publish.tag))?.hash ?? null;
    if (current !== null && current !== publish.tagWas && current !== version.hash) {
      await tx.delete(publishes).where(eq(publishes.id, id));
      // Returned and not thrown, so that the version stays.
      return lostRace(publish, current, version);
    }

    const { rollouts } = await setTag(ctx, tx, model, publish.tag, version);
    await applyRetention(ctx, tx, model);
    const { hash, files, bytes } = version;
    const result: Commit = {
      state: "published",
      model: model.name,
      tag: publish.tag,
      version: hash,
      files,
      bytes,
      rollouts,
    };
    await tx.update(publishes).set({ result }).where(eq(publishes.id, id));
    await tx.delete(publishFiles).where(eq(publishFiles.publishId, id));
    return result;
  });
  if (outcome instanceof WarmstartError) throw outcome;
  return outcome;
}

async function pending(db: Database, publish: PublishRow): Promise<Commit | undefined> {
  const left = await rows<{ digest: string; state: string | null; unchecked: number; problem: string | null }>(
    db,
    sql`
      select blobs.digest, c.state, coalesce(j.problem, s.problem) as problem,
        (blobs.size - coalesce(length(c.checked_sums), 0)::bigint * ${BLOCK_BYTES / CRC_BYTES})::float8 as unchecked
      from blobs
      left join copies c on c.blob_id = blobs.id and c.volume_id = ${publish.homeId} and c.state in ${STANDING}
      left join volumes v on v.id = c.volume_id and c.state = 'checking' left join stores s on s.name = v.store
      left join jobs j on j.key = 'verify:' || c.id and j.failures >= ${STUCK_AFTER_FAILURES}
      where blobs.id in (select blob_id from publish_files where publish_id = ${publish.id}) and not ${isAtHome(publish)}`,
  );
  if (left.length === 0) return undefined;
  return {
    state: "pending",
    bytesUnchecked: sum(left, ({ unchecked }) => unchecked),
    missing: left
      .filter(({ state }) => state !== "checking")
      .slice(0, PAGE_FILES)
      .map(({ digest }) => digest),
    problem: left.find(({ problem }) => problem)?.problem ?? undefined,
  };
}

async function modelFor(tx: Transaction, { accountId, model: name, homeId }: PublishRow): Promise<ModelRow> {
  const model = await findModel(tx, accountId, name);
  checkHome(model, await volumeById(tx, homeId));
  if (model) return model;
  await checkNameIsFree(tx, accountId, name);
  return only(await tx.insert(models).values({ accountId, name, homeId }).returning());
}

/** The same files make the same version, which then gains the new labels, and is no longer deleted if it was. */
async function addVersion(
  tx: Transaction,
  publish: PublishRow,
  model: ModelRow,
  expected: string,
): Promise<VersionRow> {
  const files = await tx
    .select({ path: publishFiles.path, kind: publishFiles.kind, digest: blobs.digest, size: blobs.size })
    .from(publishFiles)
    .innerJoin(blobs, eq(blobs.id, publishFiles.blobId))
    .where(eq(publishFiles.publishId, publish.id));
  if (files.length === 0) throw new WarmstartError("invalid", "The manifest has no files.");
  checkNoCollision(files.map(({ path }) => path));
  const hash = versionIdOf(files);
  if (hash !== expected) {
    const message = `The manifest makes the version ${hash}, not the one expected.`;
    throw new WarmstartError("conflict", message, "Send every page of the manifest before the commit.");
  }
  const version = only(
    await tx
      .insert(versions)
      .values({
        modelId: model.id,
        hash,
        labels: publish.labels,
        files: files.length,
        bytes: sum(files, ({ size }) => size),
      })
      .onConflictDoUpdate({
        target: [versions.modelId, versions.hash],
        set: { labels: sql`versions.labels || excluded.labels`, deleteAt: null, deletedTags: [] },
      })
      .returning(),
  );
  await tx.execute(sql`
    insert into version_files (version_id, path, kind, blob_id)
    select ${version.id}::uuid, path, kind, blob_id from publish_files where publish_id = ${publish.id}
    on conflict do nothing`);
  return version;
}

function lostRace({ model, tag }: PublishRow, current: string, version: VersionRow): WarmstartError {
  const ours = `${model}@${shortVersion(version.hash)}`;
  return new WarmstartError(
    "tag_moved",
    `${model}:${tag} moved to ${shortVersion(current)} during this publish, so it was left there. The new version is kept as ${ours}.`,
    `To move the tag anyway: warmstart model tag ${ours} ${tag}`,
  );
}
