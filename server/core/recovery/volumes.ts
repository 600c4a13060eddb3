// Gives an account's volumes the state that their records hold.

import { and, eq, isNotNull, isNull, sql } from "drizzle-orm";
import { IS_UNPINNED } from "../../../schema/blobs.ts";
import { volumes } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { LOST_CREDENTIAL, seal } from "../accounts/sealing.ts";
import { freeName, lockVolume, requireVolume, volumesOf } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { discardCopies } from "../copies/states.ts";
import { arrayOf, only, rows, transact } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import { totalsOf } from "../volumes/capacity.ts";
import { removeVolume } from "../volumes/lifecycle.ts";
import { describeVolume } from "../volumes/listing.ts";
import type { Entry } from "./history.ts";
import { replaySealed, reseal } from "./keys.ts";
import { replacing, valuesFor } from "./state.ts";
import type { Replay } from "./versions.ts";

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

/** All but deletions, which wait until endpoints and models have let go. */
export async function recoverVolumes(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  if (replay.isBesideService) return;
  const isPlaced = (store: string | null): boolean => store === null || ctx.stores.has(store);
  const all = await ctx.db.select().from(volumes).where(eq(volumes.accountId, accountId));
  const known = new Map(all.map((volume) => [volume.id, volume]));
  const due = [...state.volumes.values()]
    .filter(({ row, isNews }) => (known.has(row.id) ? isNews && !known.get(row.id)?.deletedAt : !row.deletedAt))
    .map(({ row }) => row);
  const placed = due.filter(({ id, store }) => known.has(id) || isPlaced(store));
  for (const { name, store } of due.filter((row) => !placed.includes(row))) {
    const message = `The volume "${name}" was on the store "${store}", which the configuration lacks. If that store still exists, give it the name that it had, and recover again.`;
    report.findings.push({ level: "warning", message });
  }
  await replaySealed(replay, async (tx) => {
    // Names may have changed hands, so each is given up before any is taken.
    await tx
      .update(volumes)
      .set({ name: sql`id::text` })
      .where(
        sql`id = any(${arrayOf(
          placed.map(({ id }) => id),
          "uuid",
        )})`,
      );
    const owned = await volumesOf(tx, accountId);
    for (const row of placed.filter(({ deletedAt }) => !deletedAt)) {
      const was = known.get(row.id);
      const kept = was?.bucket?.accessKeyId === row.bucket?.accessKeyId ? was?.sealedSecret : undefined;
      const sealedSecret =
        row.sealedSecret &&
        ((await reseal(ctx, tx, row.id, row.sealedSecret)) ?? kept ?? (await seal(ctx, tx, row.id, LOST_CREDENTIAL)));
      const name = owned.some((other) => other.name === row.name) ? freeName(row.name, owned) : row.name;
      const made = await tx
        .insert(volumes)
        .values(valuesFor(volumes, { ...row, accountId, name, sealedSecret }))
        .onConflictDoUpdate({ target: volumes.id, set: replacing(volumes) })
        .returning();
      owned.push(only(made));
    }
  });
  report.volumes += placed.length;
}

export async function repeatVolumeDeletions({ ctx, accountId, state, report }: Replay): Promise<void> {
  for (const { id } of await volumesOf(ctx.db, accountId)) {
    const recorded = state.volumes.get(id)?.row;
    if (!recorded?.deletedAt) continue;
    const keptAs = await transact(ctx, async (tx) => {
      await lockAccount(tx, accountId);
      const volume = await lockVolume(tx, id);
      const { endpoints, models } = await describeVolume(ctx, tx, volume);
      const isUsed = endpoints.length + models.length > 0;
      const others = (await volumesOf(tx, accountId)).filter((other) => other.id !== id);
      const name = isUsed ? freeName(recorded.name, others) : recorded.name;
      return withoutRecords(tx, async () => {
        if (!isUsed) await removeVolume(ctx, tx, volume);
        await tx.update(volumes).set({ name }).where(eq(volumes.id, id));
        return isUsed ? name : undefined;
      });
    });
    if (keptAs)
      report.findings.push({
        level: "warning",
        message: `The volume "${keptAs}" had been deleted, and is kept because an endpoint or a model still uses it.`,
      });
  }
}

/**
 * Evictions have no records, so a backup's replicas may fill the room that later files took. Those whose content is
 * safe at its home go, and are filled again if they are wanted. If that is not enough, the volume grows.
 */
export async function fitVolumes(ctx: Context): Promise<void> {
  const sized = await ctx.db
    .select()
    .from(volumes)
    .where(and(isNotNull(volumes.size), isNull(volumes.deletedAt)));
  for (const { id, size } of sized) {
    await transact(ctx, async (tx) => {
      const excess = (await totalsOf(tx, id)).used - Number(size);
      if (excess <= 0) return;
      const victims = await rows<{ id: string }>(
        tx,
        sql`
          select id from (
            select id, sum(size) over (order by pinned_by is not null, known_heat, id) - size as before from copies c
            where volume_id = ${id} and ${IS_UNPINNED} and exists (
              select from copies where blob_id = c.blob_id and role = 'home' and state = 'ready' and object is null)
          ) running where before < ${excess}::bigint`,
      );
      await discardCopies(
        ctx,
        tx,
        sql`id = any(${arrayOf(
          victims.map((victim) => victim.id),
          "uuid",
        )})`,
      );
      const { used } = await totalsOf(tx, id);
      if (used > Number(size)) await tx.update(volumes).set({ size: used }).where(eq(volumes.id, id));
    });
  }
}
