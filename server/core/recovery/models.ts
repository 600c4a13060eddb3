// Gives an account's models the state that their records hold: first the versions that the database lacks, then tags,
// settings and deletions, which endpoints follow.

import { and, eq, ne, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { shortVersion } from "../../../protocol/names.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { CopyRecord, ModelRecord } from "../../../protocol/records.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type EndpointRow, releases } from "../../../schema/endpoints.ts";
import { type ModelRow, models, tags, versionFiles, versionPublishes, versions } from "../../../schema/models.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../accounts/accounts.ts";
import { currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import { markForCollection } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { type Transaction, upsert } from "../database.ts";
import { contentsOf, mountsAfter, tagMoves } from "../endpoints/contents.ts";
import { repin, rollOut, switchTo } from "../endpoints/releases.ts";
import { findModel, liveVersions } from "../models/lookup.ts";
import { needsOf } from "../models/retention.ts";
import { BadRecord, type Entry, type OnBadRecord, readManifest } from "../records/reading.ts";
import { recoverEndpoints } from "./endpoints.ts";
import { recoverBlobs, recoverCopies } from "./files.ts";
import { type Replay, replayStep } from "./replay.ts";
import type { ModelState } from "./state.ts";
import { growAsRecorded, recoverHomeVolume } from "./volumes.ts";

/** Replays publishes and replaced copies in their order, so that a blob ends with the last copy that it was given. */
export async function recoverVersions(replay: Replay, entries: Entry[], onBad: OnBadRecord): Promise<void> {
  let hasReplayed = false;
  for (const entry of entries) {
    const { name, body, isNew } = entry;
    try {
      if (body.kind === "model") hasReplayed = (await replayPublish(replay, entry, body)) || hasReplayed;
      else if (body.kind === "copy" && (isNew || hasReplayed)) await replayReplacement(replay, body);
    } catch (error) {
      onBad(name, error);
    }
  }
  if (entries.some(({ isNew }) => isNew)) await recoverPublishLists(replay);
}

/** False if the record is not the last publish of a version that is still wanted, or the database has all of it. */
async function replayPublish(replay: Replay, entry: Entry, { model, manifest, home }: ModelRecord): Promise<boolean> {
  const { ctx, accountId, state } = replay;
  const history = state.models.get(model);
  const version = history?.versions.get(manifest?.version ?? "");
  if (!manifest || !history || version?.lastPublish !== entry) return false;
  const { version: hash, labels, deleteAt } = version;
  if (deleteAt) {
    // A deleted version is wanted only while it can be restored, and not if the database has itself collected it.
    const hasLostHome = home.id !== history.last.home.id || state.volumes.get(home.id)?.row.deletedAt;
    if (!version.isNew || Date.parse(deleteAt) <= ctx.now() || hasLostHome) return false;
  }
  const ofModel = sql`model_id = (select id from models where account_id = ${accountId} and name = ${model})`;
  const isKnown = (await ctx.db.$count(versions, and(ofModel, eq(versions.hash, hash)))) > 0;
  if (isKnown && !entry.isNew) return false;

  const files = await readManifest(ctx, hash, manifest.pages);
  const totals = { files: withoutFolders(files).length, bytes: sum(files, ({ size }) => size) };
  const createdAt = new Date(version.createdAt);
  await replayStep(replay, async (tx) => {
    const volume = await lockVolume(tx, (await recoverHomeVolume(replay, tx, home)).id);
    const modelId = await saveModel(tx, history, volume, createdAt);
    const values = { modelId, hash, labels, createdAt, ...totals };
    const { id: versionId } = await upsert(tx, versions, [versions.modelId, versions.hash], { values, set: totals });
    for (const page of inPages(files, PAGE_FILES)) {
      const blobIds = await recoverBlobs({ ...replay, volume }, tx, page);
      const rows = page.map(({ path, kind, digest }) => ({ versionId, path, kind, blobId: blobIds.get(digest) ?? "" }));
      await tx.insert(versionFiles).values(rows).onConflictDoNothing();
    }
    await growAsRecorded(tx, volume, history.last.home);
  });
  if (!isKnown) replay.report.versions++;
  return true;
}

/** Gives its id. A name that was deleted may have been used again, with another home. Two live models cannot be made one. */
async function saveModel(tx: Transaction, history: ModelState, home: VolumeRow, createdAt: Date): Promise<string> {
  const { accountId, id: homeId } = home;
  const name = history.last.model;
  const model = await findModel(tx, accountId, name);
  const elsewhere = model && model.homeId !== homeId ? await liveVersions(tx, model) : [];
  if (elsewhere.some(({ hash }) => !history.versions.get(hash)?.deleteAt))
    throw new BadRecord(`the model "${name}" now has versions on another home than "${home.name}"`);
  const values = { accountId, name, homeId, createdAt };
  return (await upsert(tx, models, [models.accountId, models.name], { values, set: { homeId } })).id;
}

function replayReplacement(replay: Replay, { digest, home, copy }: CopyRecord): Promise<void> {
  const isReplaced = and(eq(blobs.accountId, replay.accountId), eq(blobs.digest, digest), eq(blobs.claimant, ""));
  return replayStep(replay, async (tx) => {
    const volume = await findVolume(tx, replay.accountId, home.name === GLOBAL_VOLUME ? home.name : home.id);
    const [blob] = await tx.select().from(blobs).where(isReplaced);
    if (!volume || !blob) return;
    await lockVolume(tx, volume.id);
    await markForCollection(tx, [blob.id]);
    await recoverCopies({ ...replay, volume }, tx, [{ blobId: blob.id, size: blob.size, copies: [copy] }]);
    await growAsRecorded(tx, volume, home);
  });
}

async function recoverPublishLists({ ctx: { db }, accountId, state }: Replay): Promise<void> {
  const known = await db
    .select({ versionId: versions.id, model: models.name, hash: versions.hash })
    .from(versions)
    .innerJoin(models, and(eq(models.id, versions.modelId), eq(models.accountId, accountId)));
  const rows = known.flatMap(({ versionId, model, hash }) => {
    const publishes = state.models.get(model)?.versions.get(hash)?.publishes.values() ?? [];
    return [...publishes].map((publish) => ({ ...publish, at: new Date(publish.at), versionId }));
  });
  const relabel = {
    target: [versionPublishes.versionId, versionPublishes.id],
    set: { labels: sql`excluded.labels` },
    setWhere: sql`version_publishes.labels <> excluded.labels`,
  };
  for (const page of inPages(rows, PAGE_FILES))
    await db.insert(versionPublishes).values(page).onConflictDoUpdate(relabel);
}

/** An endpoint, and those of its tags that have moved since its last record. */
interface Follower {
  endpoint: EndpointRow;
  moved: { model: string; tag: string }[];
}

/** One transaction, so that an endpoint which mounts several models gets one rollout. */
export function recoverTagsAndEndpoints(replay: Replay): Promise<void> {
  const { accountId, state, report } = replay;
  return replayStep(replay, async (tx) => {
    const known = await tx.select().from(models).where(eq(models.accountId, accountId));
    const recorded = known.flatMap((model) => {
      const history = state.models.get(model.name);
      return history ? [{ model, history }] : [];
    });
    const moves: { model: string; tag: string; record: string }[] = [];
    for (const { model, history } of recorded) {
      const moved = await replayModel(tx, model, history);
      report.tags += moved.length;
      for (const { tag, movedBy } of history.tags.values())
        if (movedBy.isNew || moved.includes(tag)) moves.push({ model: model.name, tag, record: movedBy.name });
    }
    const replayed = await recoverEndpoints(replay, tx);
    report.endpoints += replayed.size;
    const followers = new Map<string, Follower>();
    for (const { record, ...subject } of moves) {
      // A later record of the endpoint has what came of the move, which may be a rollback.
      for (const endpoint of await endpointsMounting(tx, accountId, subject))
        if ((replayed.get(endpoint.id) ?? "") < record)
          followers.set(endpoint.id, { endpoint, moved: [...(followers.get(endpoint.id)?.moved ?? []), subject] });
    }
    for (const follower of followers.values()) await follow(replay, tx, follower);
    for (const { model, history } of recorded) await repeatDeletions(replay, tx, model, history);
  });
}

/** Replays a model's settings, labels and tags, but not its deletions. Gives the tags that it moved. */
async function replayModel(tx: Transaction, { id }: ModelRow, history: ModelState): Promise<string[]> {
  const { retention, isProtected, formerNames } = history.last;
  await tx.update(models).set({ retention, isProtected, formerNames }).where(eq(models.id, id));
  const known = await tx.select().from(versions).where(eq(versions.modelId, id));
  const live = new Map<string | null, string>();
  for (const version of known) {
    const state = history.versions.get(version.hash);
    if (!state || state.deleteAt) continue;
    live.set(version.hash, version.id);
    const restored = { labels: state.labels, deleteAt: null, deletedTags: [] };
    if (state.isNew || version.deleteAt) await tx.update(versions).set(restored).where(eq(versions.id, version.id));
  }
  const moved: string[] = [];
  for (const { tag: name, version, movedAt } of history.tags.values()) {
    const versionId = live.get(version);
    if (!versionId || !movedAt) continue;
    const set = { versionId, movedAt: new Date(movedAt) };
    const changed = await tx
      .insert(tags)
      .values({ modelId: id, name, ...set })
      .onConflictDoUpdate({ target: [tags.modelId, tags.name], set, setWhere: ne(tags.versionId, versionId) })
      .returning();
    if (changed.length > 0) moved.push(name);
  }
  return moved;
}

async function follow({ ctx, report }: Replay, tx: Transaction, { endpoint, moved }: Follower): Promise<void> {
  try {
    const contents = await contentsOf(tx, endpoint.accountId, await mountsAfter(tx, endpoint, tagMoves(moved)));
    report.rollouts.push(await rollOut(ctx, tx, endpoint, contents));
  } catch (error) {
    if (!(error instanceof WarmstartError)) throw error;
    const message = `The endpoint "${endpoint.name}" cannot follow its tags, and must be deployed again. ${error.message}`;
    report.findings.push({ level: "warning", message });
  }
}

async function repeatDeletions(replay: Replay, tx: Transaction, model: ModelRow, history: ModelState): Promise<void> {
  const keep = (ref: string, reason: string): void => {
    const message = `${ref} had been deleted, and is kept because ${reason}. That endpoint may have changed since the backup.`;
    replay.report.findings.push({ level: "warning", message });
  };
  const toDelete = (await liveVersions(tx, model)).filter(({ hash }) => history.versions.get(hash)?.deleteAt);
  for (const { id } of toDelete) await endReleasesOf(replay.ctx, tx, id);
  const needs = await needsOf(tx, model);
  for (const { id, hash } of toDelete) {
    const [state, reason] = [history.versions.get(hash), needs.versions.get(hash)];
    if (reason) keep(`${model.name}@${shortVersion(hash)}`, reason);
    if (reason || !state?.deleteAt) continue;
    await tx.delete(tags).where(eq(tags.versionId, id));
    const deleted = { deleteAt: new Date(state.deleteAt), deletedTags: state.deletedTags };
    await tx.update(versions).set(deleted).where(eq(versions.id, id));
  }
  for (const { name } of await tx.select().from(tags).where(eq(tags.modelId, model.id))) {
    if (history.tags.get(name)?.version !== null) continue;
    const reason = needs.tags.get(name);
    if (reason) keep(`${model.name}:${name}`, reason);
    else await tx.delete(tags).where(and(eq(tags.modelId, model.id), eq(tags.name, name)));
  }
}

/** Ends the releases of a deleted version, whose objects may be gone. It could be deleted only once they had ended. */
async function endReleasesOf(ctx: Context, tx: Transaction, versionId: string): Promise<void> {
  const holdsIt = sql`id in (select release_id from release_versions where version_id = ${versionId})`;
  for (const { endpointId } of await tx.select().from(releases).where(sql`${holdsIt} and state = 'live'`)) {
    const { warming } = await currentReleases(tx, endpointId);
    if (warming) await switchTo(ctx, tx, warming);
  }
  const ended = await tx
    .update(releases)
    .set({ state: sql`case when state = 'previous' then 'retired' else state end`, expiresAt: sql`now()` })
    .where(and(holdsIt, sql`state not in ('live', 'warming')`))
    .returning();
  await repin(tx, ended);
}
