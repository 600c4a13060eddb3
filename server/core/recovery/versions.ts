// Brings back the versions that an account's records hold and the database lacks, with their lists of publishes.

import { and, eq, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { CopyRecord, ModelRecord } from "../../../protocol/records.ts";
import { blobs } from "../../../schema/blobs.ts";
import { models, versionFiles, versionPublishes, versions } from "../../../schema/models.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../accounts/accounts.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import { markForCollection } from "../blobs/blobs.ts";
import { type Transaction, upsert } from "../database.ts";
import { findModel, liveVersions } from "../models/lookup.ts";
import { recoverBlobs, recoverCopies } from "./blobs.ts";
import { BadRecord, type Entry, type OnBadRecord, readManifest } from "./reading.ts";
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
    // A deleted version is wanted only while it can be restored, and not if the database has itself let it go.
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
    const modelId = await recoverModel(tx, history, volume, createdAt);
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
async function recoverModel(tx: Transaction, history: ModelState, home: VolumeRow, createdAt: Date): Promise<string> {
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
    await markForCollection(tx, sql`select ${blob.id}::uuid`);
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
