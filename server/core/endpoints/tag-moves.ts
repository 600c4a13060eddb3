// The two ways to move a tag: by name, and by committing a publish. Either starts a rollout on each endpoint that
// follows the tag, in the same transaction, so that the answer can name the releases to wait for.

import { and, eq, like, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkTag, checkVersion, type ModelRef, shortVersion } from "../../../protocol/names.ts";
import type { Rollout } from "../../../protocol/wire/endpoints.ts";
import type { TagMove, TagRequest } from "../../../protocol/wire/models.ts";
import type { Commit, Pending } from "../../../protocol/wire/publishes.ts";
import type { ReleaseRow } from "../../../schema/endpoints.ts";
import { type ModelRow, tags, type VersionRow } from "../../../schema/models.ts";
import type { UploadRow, VersionTarget } from "../../../schema/uploads.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import { requireMovable } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, type Transaction, transact, upsert } from "../database.ts";
import { emit } from "../events/emit.ts";
import { currentCaller } from "../keys/authentication.ts";
import { changeModel } from "../models/changes.ts";
import { type ModelVersion, requireVersion, taggedVersion } from "../models/lookup.ts";
import { applyRetentionAfter } from "../models/retention.ts";
import { addModelRecord } from "../records/outbox.ts";
import { awaitRecords } from "../records/writing.ts";
import { blobsIn, closeUpload, isPublish, lockUpload, type OpenImport, touchUpload } from "../uploads/lifecycle.ts";
import { pendingIn, poll } from "../uploads/pending.ts";
import { addVersion, logPublish } from "../uploads/publishes.ts";
import { type Contents, contentsOf, mountsAfter, tagMoves } from "./contents.ts";
import { causeBy, rollOut } from "./releases.ts";
import { checkWeightsKept } from "./weights-kept.ts";

export async function moveTag(ctx: Context, caller: Caller, ref: ModelRef, request: TagRequest): Promise<TagMove> {
  const tag = checkTag(request.tag);
  const expected = request.ifVersion === undefined ? undefined : checkVersion(request.ifVersion);
  return changeModel(ctx, caller.accountId, async (tx) => {
    const found = await requireVersion(tx, caller.accountId, ref);
    if (expected !== undefined) await checkTagNames(tx, found, tag, expected);
    if (request.ifAbsent) await checkTagIsNew(tx, found, tag);
    const move = await setTag(ctx, tx, caller, found, { tag, force: request.force });
    if (move.previous !== move.version) await addModelRecord(ctx, tx, found.model, { tags: [tag] });
    await applyRetentionAfter(ctx, tx, caller, found.model);
    return move;
  });
}

/** The comparison of a compare-and-swap. It passes a retry, which finds that its first try was the tag's last move. */
async function checkTagNames(db: Database, { model, version }: ModelVersion, tag: string, hash: string): Promise<void> {
  const current = (await taggedVersion(db, model.id, tag))?.hash;
  const isRetry = and(eq(tags.versionId, version.id), eq(tags.name, tag), like(tags.movedFrom, `${hash}%`));
  if (current?.startsWith(hash) || (await db.$count(tags, isRetry)) > 0) return;
  const now = current ? `names ${shortVersion(current)}` : "does not exist";
  throw new WarmstartError("tag_moved", `${model.name}:${tag} ${now}, not ${shortVersion(hash)}, so it was not moved.`);
}

/** It passes a retry, which finds that the tag names the version already. */
async function checkTagIsNew(db: Database, { model, version }: ModelVersion, tag: string): Promise<void> {
  const current = (await taggedVersion(db, model.id, tag))?.hash;
  if (current === undefined || current === version.hash) return;
  throw new WarmstartError(
    "tag_moved",
    `${model.name}:${tag} names ${shortVersion(current)} already, so it was not moved.`,
  );
}

/** Points a tag at a version, and starts its followers' rollouts. Needs the account's lock. */
async function setTag(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  { model, version }: ModelVersion,
  { tag, force }: { tag: string; force?: boolean },
): Promise<TagMove> {
  await requireMovable(tx, caller, model.name, tag);
  const replaced = await taggedVersion(tx, model.id, tag);
  const previous = replaced?.hash;
  const move = { model: model.name, tag, version: version.hash, previous };
  if (previous === version.hash) return { ...move, rollouts: await followersBehind(tx, model, tag, version.hash) };

  if (replaced && !force) await checkWeightsKept(tx, model, tag, replaced, version);
  const moved = { versionId: version.id, movedAt: sql`now()`, movedFrom: previous };
  await upsert(tx, tags, [tags.modelId, tags.name], { values: { modelId: model.id, name: tag, ...moved }, set: moved });
  await emit(ctx, tx, model.accountId, { type: "tag.moved", data: move });
  const rollouts = await rollOutToFollowers(ctx, tx, caller, model, tag);
  const started = rollouts.map(({ endpoint, release }) => `${endpoint}/${release}`);
  const facts = { version: version.hash, previous, rollouts: started };
  await logChange(tx, caller, "tag.move", `${model.name}:${tag}`, facts);
  return { ...move, rollouts };
}

/** Starts a rollout on each endpoint that follows a tag which has just moved. */
async function rollOutToFollowers(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  { accountId, name: model }: ModelRow,
  tag: string,
): Promise<Rollout[]> {
  const rollouts: Rollout[] = [];
  const cause = causeBy(ctx, caller, { action: "tag", tag: `${model}:${tag}` });
  // Followers often have the same mounts. Only the last contents are kept, since they may be large.
  let last: { key: string; contents: Contents } | undefined;
  for (const endpoint of await endpointsMounting(tx, accountId, { model, tag })) {
    const mounts = await mountsAfter(tx, endpoint, tagMoves([{ model, tag }]));
    const key = JSON.stringify(mounts);
    try {
      if (last?.key !== key) last = { key, contents: await contentsOf(tx, accountId, mounts) };
    } catch (error) {
      if (!(error instanceof WarmstartError)) throw error;
      const message = `The tag was not moved, because the endpoint "${endpoint.name}" follows it. ${error.message}`;
      throw new WarmstartError(error.code, message, error.hint);
    }
    rollouts.push(await rollOut(ctx, tx, endpoint, last.contents, cause));
  }
  return rollouts;
}

/** The followers of a tag that do not serve its version: those still warming it, and those rolled back from it. */
async function followersBehind(db: Database, row: ModelRow, tag: string, version: string): Promise<Rollout[]> {
  const { accountId, name: model } = row;
  const behind: Rollout[] = [];
  for (const { id, name: endpoint, mounts } of await endpointsMounting(db, accountId, { model, tag })) {
    const following = mounts.filter((mount) => mount.model === model && mount.tag === tag);
    const hasIt = ({ models }: ReleaseRow): boolean =>
      following.every(({ subdir }) =>
        models.some((each) => each.subdir === subdir && each.model === model && each.version === version),
      );
    const { live, warming } = await currentReleases(db, id);
    if (warming && hasIt(warming)) behind.push({ endpoint, release: warming.id });
    else if (live && !hasIt(live))
      behind.push({ endpoint, release: live.id, rolledBackFrom: `${model}@${shortVersion(version)}` });
  }
  return behind;
}

/**
 * Makes the version visible and moves its tag, in one transaction, once every blob has a ready home copy
 * (invariant 2). Until then it says what is left.
 */
export async function commitPublish(ctx: Context, caller: Caller, id: string, expected?: string): Promise<Commit> {
  const upload = await touchUpload(ctx.db, caller, id);
  const pending = await poll(ctx, caller, upload);
  if (pending) return pending;
  const outcome = await transact(ctx, (tx) => finishPublish(ctx, tx, caller, upload, expected));
  if (isPublish(upload)) await awaitRecords(ctx, upload.accountId, upload.target.model);
  if (outcome?.state === "failed")
    throw new WarmstartError(outcome.code, outcome.detail, outcome.hint).after(outcome.done);
  if (!outcome || outcome.state === "written") throw new WarmstartError("not_found", `There is no publish ${id}.`);
  return outcome;
}

/** An import acts for the key that began it, and fails if that has ended since. */
export async function commitImport(ctx: Context, tx: Transaction, upload: OpenImport): Promise<void> {
  await lockAccount(tx, upload.accountId);
  await finishPublish(ctx, tx, await currentCaller(ctx, tx, upload.keyId ?? ""), upload);
}

/** Gives the publish's result, or what it still waits for. */
async function finishPublish(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  { id, accountId }: UploadRow,
  expected?: string,
): Promise<UploadRow["result"] | Pending> {
  await lockAccount(tx, accountId);
  const publish = await lockUpload(tx, id);
  if (!publish || publish.result || !isPublish(publish)) return publish?.result ?? null;
  await lockBlobs(tx, blobsIn(id), "keep");
  const pending = await pendingIn(tx, publish);
  if (pending) return pending;

  const { target, hub } = publish;
  const { model, version } = await addVersion(ctx, tx, caller, publish, expected);
  const touched = { published: version, publish: await logPublish(tx, caller, publish, version) };
  const current = (await taggedVersion(tx, model.id, target.tag))?.hash;
  if (current && current !== target.tagWas && current !== version.hash) {
    await addModelRecord(ctx, tx, model, touched);
    // Not thrown, so that the version stays.
    return closeUpload(tx, publish, { state: "failed", ...lostRace(target, current, version).toProblem() });
  }
  const { rollouts } = await setTag(ctx, tx, caller, { model, version }, target);
  await addModelRecord(ctx, tx, model, { ...touched, tags: [target.tag] });
  await applyRetentionAfter(ctx, tx, caller, model);
  const { hash, files, bytes } = version;
  const made = { model: model.name, tag: target.tag, version: hash, files, bytes };
  const imported = { bytesImported: hub?.bytes, credentials: hub?.credentials, warnings: hub?.warnings };
  return closeUpload(tx, publish, { state: "published", ...made, rollouts, ...imported });
}

function lostRace({ model, tag, base }: VersionTarget, current: string, version: VersionRow): WarmstartError {
  const ours = `${model}@${shortVersion(version.hash)}`;
  const message = `${model}:${tag} moved to ${shortVersion(current)} during this publish, so it was left there. The new version is kept as ${ours}.`;
  const hint = base
    ? `It lacks that change. To keep both, publish again with --from ${model}:${tag}.`
    : `To move the tag anyway: warmstart model tag ${ours} ${tag}`;
  return new WarmstartError("tag_moved", message, hint).after({ model, version: version.hash });
}
