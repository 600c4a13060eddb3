import { eq } from "drizzle-orm";
import { formatSize } from "../../../protocol/quantities.ts";
import { attachments, type EndpointRow } from "../../../schema/endpoints.ts";
import { volumes } from "../../../schema/volumes.ts";
import { attachedVolumes, currentReleases } from "../accounts/endpoints.ts";
import { regionOfStore, storeFor } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { only, type Transaction } from "../database.ts";
import { freeName, volumesOf } from "../volumes/lookup.ts";
import { notePins, pinnedIn } from "../volumes/pins.ts";

/** A new volume has room for the live release, the next one and the rollback target. */
const RELEASES_PER_VOLUME = 3;
const LEAST_DEFAULT_BYTES = 10e9;

export interface Wanted {
  /** Left out to keep the endpoint's regions. */
  regions?: string[];
  volumeSize?: number;
  releaseBytes: number;
  /** The homes of the release's models. One in a region is warm there with no replica. */
  homeIds: string[];
}

/** Gives the endpoint one network volume in each region, made or grown as needed. Needs the account's lock. */
export async function attachVolumes(
  { configuration }: Context,
  tx: Transaction,
  { id: endpointId, accountId, tier }: EndpointRow,
  { regions, volumeSize, releaseBytes, homeIds }: Wanted,
): Promise<{ changed: boolean; notes: string[] }> {
  const before = await attachedVolumes(tx, endpointId);
  const owned = await volumesOf(tx, accountId);
  const names = regions ?? before.flatMap(({ store }) => regionOfStore(configuration, store) ?? []);
  const after: string[] = [];
  const notes: string[] = [];
  let hasGrown = false;
  for (const store of new Set(names.map((name) => storeFor(configuration, name, tier)))) {
    let volume = [...before, ...owned.filter(({ id }) => homeIds.includes(id)), ...owned].find(
      (candidate) => candidate.store === store.name,
    );
    if (!volume) {
      const size = volumeSize ?? Math.max(LEAST_DEFAULT_BYTES, RELEASES_PER_VOLUME * releaseBytes);
      const values = {
        accountId,
        name: freeName(`${store.region?.slice(0, 38)} ${store.tier}`, owned),
        kind: "network" as const,
        store: store.name,
        size,
      };
      volume = only(await tx.insert(volumes).values(values).returning());
      owned.push(volume);
      notes.push(`New network volume "${volume.name}" in ${store.region}: ${formatSize(size)}.`);
    } else if (volumeSize !== undefined && volumeSize > (volume.size ?? 0)) {
      await tx.update(volumes).set({ size: volumeSize }).where(eq(volumes.id, volume.id));
      hasGrown = true;
      notes.push(`The volume "${volume.name}" grows to ${formatSize(volumeSize)}.`);
    } else if (volumeSize !== undefined && volumeSize !== volume.size) {
      notes.push(`The volume "${volume.name}" stays at ${formatSize(volume.size ?? 0)}: a volume never shrinks.`);
    }
    after.push(volume.id);
  }
  const hasMoved = after.length !== before.length || before.some(({ id }) => !after.includes(id));
  if (hasMoved) await setAttachments(tx, endpointId, after);
  return { changed: hasMoved || hasGrown, notes };
}

/** Moves an endpoint, and its pins, to these volumes. Needs the account's lock. */
export async function setAttachments(tx: Transaction, endpointId: string, volumeIds: string[]): Promise<void> {
  const left = await tx
    .delete(attachments)
    .where(eq(attachments.endpointId, endpointId))
    .returning({ id: attachments.volumeId });
  if (volumeIds.length > 0)
    await tx.insert(attachments).values(volumeIds.map((volumeId) => ({ endpointId, volumeId })));
  const releaseIds = Object.values(await currentReleases(tx, endpointId)).map(({ id }) => id);
  await notePins(tx, endpointId, [...left, ...volumeIds.map((id) => ({ id }))], pinnedIn(releaseIds));
}
