// Gives an account's volumes the state that their records hold.

import { and, eq, isNotNull, isNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { RecordedVolume } from "../../../protocol/records.ts";
import { copies, IS_UNPINNED } from "../../../schema/blobs.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../accounts/accounts.ts";
import { LOST_CREDENTIAL, seal } from "../accounts/sealing.ts";
import { freeName, lockVolume, requireVolume, volumesOf } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { discardCopies } from "../copies/states.ts";
import { isAnyOf, rows, type Transaction, transact, upsert } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import type { Entry } from "../records/reading.ts";
import { totalsOf } from "../volumes/capacity.ts";
import { evictCompactCopies } from "../volumes/compact-eviction.ts";
import { removeVolume } from "../volumes/lifecycle.ts";
import { describeVolume } from "../volumes/listing.ts";
import { type Replay, replaySealed, replayStep, reseal, valuesFor } from "./replay.ts";

/** Gives the id of the account's default home. A new database has made its own, which takes the recorded id if it can. */
export function recoverDefaultHome(ctx: Context, accountId: string, entries: Entry[]): Promise<string> {
  const recorded = entries.findLast(({ body }) => body.home.name === GLOBAL_VOLUME)?.body.home.id;
  return transact(ctx, async (tx) => {
    const { id } = await requireVolume(tx, accountId, GLOBAL_VOLUME);
    if (!recorded || recorded === id) return id;
    const isUntouched = sql`id = ${id} and not exists (select from records where account_id = ${accountId})
      and not exists (select from usage where volume_id = ${id}) and not exists (select from uploads where account_id = ${accountId})
      and not exists (select from blobs where account_id = ${accountId})`;
    const changed = await withoutRecords(tx, () =>
      tx.update(volumes).set({ id: recorded }).where(isUntouched).returning(),
    );
    return changed.length > 0 ? recorded : id;
  });
}

/** Replays all but deletions, which wait until no endpoint or model uses the volume. */
export async function recoverVolumes(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  const all = await ctx.db.select().from(volumes).where(eq(volumes.accountId, accountId));
  const known = new Map(all.map((volume) => [volume.id, volume]));
  const due = [...state.volumes.values()]
    .filter(({ row, isNew }) => (known.has(row.id) ? isNew && !known.get(row.id)?.deletedAt : !row.deletedAt))
    .map(({ row }) => row);
  const placed = due.filter(({ id, store }) => known.has(id) || store === null || ctx.stores.has(store));
  for (const row of due.filter((each) => !placed.includes(each))) {
    const message = `${lostStore(row)} If that store still exists, give it the name that it had, and recover again.`;
    report.findings.push({ level: "warning", message });
  }
  await replaySealed(replay, async (tx) => {
    // Names may have changed hands, so each is given up before any is taken.
    await tx.update(volumes).set({ name: sql`id::text` }).where(isAnyOf(volumes.id, placed));
    const owned = await volumesOf(tx, accountId);
    for (const row of placed.filter(({ deletedAt }) => !deletedAt)) {
      const was = known.get(row.id);
      const kept = was?.bucket?.accessKeyId === row.bucket?.accessKeyId ? was?.sealedSecret : undefined;
      const sealedSecret =
        row.sealedSecret &&
        ((await reseal(ctx, tx, row.id, row.sealedSecret)) ?? kept ?? (await seal(ctx, tx, row.id, LOST_CREDENTIAL)));
      owned.push(await saveVolume(tx, owned, valuesFor(volumes, { ...row, accountId, sealedSecret })));
    }
  });
  report.volumes += placed.length;
}

function lostStore({ name, store }: RecordedVolume): string {
  return `The volume "${name}" was on the store "${store}", which the configuration lacks.`;
}

/** Saves a volume, under another name if one of `owned` has taken the recorded one. */
function saveVolume(tx: Transaction, owned: VolumeRow[], row: typeof volumes.$inferInsert): Promise<VolumeRow> {
  const set = { ...row, name: owned.some(({ name }) => name === row.name) ? freeName(row.name, owned) : row.name };
  return upsert(tx, volumes, volumes.id, { values: set, set });
}

/** The home that a model's record names, made again if the database lacks it. */
export async function recoverHomeVolume(replay: Replay, tx: Transaction, home: RecordedVolume): Promise<VolumeRow> {
  const { ctx, accountId } = replay;
  const owned = await volumesOf(tx, accountId);
  const known =
    owned.find(({ id }) => id === home.id) ?? owned.find(({ name }) => name === GLOBAL_VOLUME && name === home.name);
  if (known) return known;
  if (home.store !== null && !ctx.stores.has(home.store)) {
    const hint = "Give each store the name that it had, and recover again.";
    throw new WarmstartError("bad_configuration", lostStore(home), hint);
  }
  const sealedSecret = home.bucket && (await seal(ctx, tx, home.id, LOST_CREDENTIAL));
  return saveVolume(tx, owned, { ...home, accountId, sealedSecret, deletedAt: null });
}

/** Grows a volume to the size in a model's record, which may be the only kind of record that describes it. */
export async function growAsRecorded(tx: Transaction, { id, size }: VolumeRow, home: RecordedVolume): Promise<void> {
  if (size !== null && home.id === id && Number(home.size) > size)
    await withoutRecords(tx, () => tx.update(volumes).set({ size: home.size }).where(eq(volumes.id, id)));
}

export async function repeatVolumeDeletions(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  for (const { id } of await volumesOf(ctx.db, accountId)) {
    const recorded = state.volumes.get(id)?.row;
    if (!recorded?.deletedAt) continue;
    await replayStep(replay, async (tx) => {
      const volume = await lockVolume(tx, id);
      const { endpoints, models } = await describeVolume(ctx, tx, volume);
      const isUsed = endpoints.length + models.length > 0;
      const others = (await volumesOf(tx, accountId)).filter((other) => other.id !== id);
      const name = isUsed ? freeName(recorded.name, others) : recorded.name;
      await withoutRecords(tx, async () => {
        if (!isUsed) await removeVolume(ctx, tx, volume);
        await tx.update(volumes).set({ name }).where(eq(volumes.id, id));
      });
      const message = `The volume "${name}" had been deleted, and is kept because an endpoint or a model still uses it.`;
      if (isUsed) report.findings.push({ level: "warning", message });
    });
  }
}

/**
 * Evictions have no records, so a backup's replicas may fill the room that later files took. Compact copies go, and
 * then those whose content is safe at its home, and are filled again if they are wanted. If that is not enough, the volume grows.
 */
export async function fitVolumes(ctx: Context): Promise<void> {
  const isSized = and(isNotNull(volumes.size), isNull(volumes.deletedAt));
  for (const volume of await ctx.db.select().from(volumes).where(isSized)) {
    const { id, size } = volume;
    await transact(ctx, async (tx) => {
      await evictCompactCopies(ctx, tx, volume, (await totalsOf(tx, id)).used - Number(size));
      const excess = (await totalsOf(tx, id)).used - Number(size);
      if (excess <= 0) return;
      const coldest = sql`
        select id from (
          select id, sum(size) over (order by pinned_by is not null, known_heat, id) - size as before from copies c
          where volume_id = ${id} and ${IS_UNPINNED} and exists (
            select from copies where blob_id = c.blob_id and role = 'home' and state = 'ready' and object is null)
        ) running where before < ${excess}::bigint`;
      await discardCopies(ctx, tx, isAnyOf(copies.id, await rows<{ id: string }>(tx, coldest)));
      const { used } = await totalsOf(tx, id);
      if (used > Number(size)) await tx.update(volumes).set({ size: used }).where(eq(volumes.id, id));
    });
  }
}
