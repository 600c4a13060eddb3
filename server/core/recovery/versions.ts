// Brings back the versions that an account's records hold and the database lacks.

import { and, eq, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { CopyRecord, ModelRecord, RecordedVolume } from "../../../protocol/records.ts";
import type { Recovery } from "../../../protocol/wire/upkeep.ts";
import { blobs } from "../../../schema/blobs.ts";
import { type ModelRow, models, versionFiles, versions } from "../../../schema/models.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { markForCollection } from "../copies/references.ts";
import { type Database, only, type Transaction, transact } from "../database.ts";
import { findModel, liveVersions } from "../models/lookup.ts";
import { withoutRecords } from "../records/changes.ts";
import { BadRecord, type Entry, type ModelHistory, readManifest } from "./history.ts";
import { type Holdings, recoverBlobs, recoverCopies, recoverVolume } from "./homes.ts";
import type { AccountState } from "./state.ts";

/** One account's part of a recovery. */
export interface Replay {
  ctx: Context;
  accountId: string;
  histories: Map<string, ModelHistory>;
  state: AccountState;
  /** Another process is using the database, which lacks no record. */
  isBesideService: boolean;
  holdings: Holdings;
  report: Recovery;
  onBad(name: string, error: BadRecord): void;
}

async function hasVersion(db: Database, accountId: string, model: string, hash: string): Promise<boolean> {
  const ofModel = sql`model_id = (select id from models where account_id = ${accountId} and name = ${model})`;
  return (await db.$count(versions, and(ofModel, eq(versions.hash, hash)))) > 0;
}

/** Replays publishes and replaced copies in their order, so that a blob ends with the last copy that it was given. */
export async function recoverVersions(replay: Replay, entries: Entry[]): Promise<void> {
  let hasReplayed = false;
  for (const entry of entries) {
    const { name, body, isNews } = entry;
    try {
      if (body.kind === "model") hasReplayed = (await replayPublish(replay, entry, body)) || hasReplayed;
      else if (body.kind === "copy" && (isNews || hasReplayed)) await replayReplacement(replay, body);
    } catch (error) {
      if (!(error instanceof BadRecord)) throw error;
      replay.onBad(name, error);
    }
  }
}

async function replayPublish(
  replay: Replay,
  entry: Entry,
  { model: name, manifest, home }: ModelRecord,
): Promise<boolean> {
  const { ctx, accountId, histories, holdings, report } = replay;
  const history = histories.get(name);
  const state = manifest && history?.versions.get(manifest.version);
  if (!manifest || !state || history?.publishes.get(state.version) !== entry) return false;
  // A deleted version is wanted only while it can be restored, and not if the database has itself let it go.
  if (state.deleteAt && (!state.isNews || Date.parse(state.deleteAt) <= ctx.now() || home.id !== history.last.home.id))
    return false;
  if (state.deleteAt && replay.state.volumes.get(home.id)?.row.deletedAt) return false;
  const isKnown = await hasVersion(ctx.db, accountId, name, state.version);
  if (isKnown && !entry.isNews) return false;

  const files = await readManifest(ctx, manifest);
  await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const volume = await lockVolume(tx, (await recoverVolume(ctx, tx, accountId, home)).id);
    const model = await recoverModel(tx, history, volume, new Date(state.createdAt));
    const totals = { files: withoutFolders(files).length, bytes: sum(files, ({ size }) => size) };
    const { id: versionId } = only(
      await tx
        .insert(versions)
        .values({
          modelId: model.id,
          hash: state.version,
          labels: state.labels,
          createdAt: new Date(state.createdAt),
          ...totals,
        })
        .onConflictDoUpdate({ target: [versions.modelId, versions.hash], set: totals })
        .returning(),
    );
    for (const page of inPages(files, PAGE_FILES)) {
      const blobIds = await recoverBlobs({ ctx, volume, holdings }, tx, page);
      await tx
        .insert(versionFiles)
        .values(page.map(({ path, kind, digest }) => ({ versionId, path, kind, blobId: blobIds.get(digest) ?? "" })))
        .onConflictDoNothing();
    }
    await growAsRecorded(tx, volume, history.last.home);
  });
  if (!isKnown) report.versions++;
  return true;
}

/** A name that was deleted may have been used again, with another home. Two live models cannot be made one. */
async function recoverModel(
  tx: Transaction,
  history: ModelHistory,
  volume: VolumeRow,
  createdAt: Date,
): Promise<ModelRow> {
  const { accountId, id: homeId } = volume;
  const name = history.last.model;
  const model = await findModel(tx, accountId, name);
  if (
    model &&
    model.homeId !== homeId &&
    (await liveVersions(tx, model)).some(({ hash }) => !history.versions.get(hash)?.deleteAt)
  )
    throw new BadRecord(`the model "${name}" now has versions on another home than "${volume.name}"`);
  return only(
    await tx
      .insert(models)
      .values({ accountId, name, homeId, createdAt })
      .onConflictDoUpdate({ target: [models.accountId, models.name], set: { homeId } })
      .returning(),
  );
}

/** For a volume that only a model's records describe. */
async function growAsRecorded(tx: Transaction, { id, size }: VolumeRow, recorded: RecordedVolume): Promise<void> {
  if (size !== null && recorded.id === id && Number(recorded.size) > size)
    await withoutRecords(tx, () => tx.update(volumes).set({ size: recorded.size }).where(eq(volumes.id, id)));
}

async function replayReplacement(
  { ctx, accountId, holdings }: Replay,
  { digest, home, copy }: CopyRecord,
): Promise<void> {
  await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const volume = await findVolume(tx, accountId, home.name === GLOBAL_VOLUME ? home.name : home.id);
    const [blob] = await tx
      .select()
      .from(blobs)
      .where(and(eq(blobs.accountId, accountId), eq(blobs.digest, digest), eq(blobs.claimant, "")));
    if (!volume || !blob) return;
    await lockVolume(tx, volume.id);
    await markForCollection(tx, sql`select ${blob.id}::uuid`);
    await recoverCopies({ ctx, volume, holdings }, tx, [{ blobId: blob.id, size: blob.size, copies: [copy] }]);
    await growAsRecorded(tx, volume, home);
  });
}
