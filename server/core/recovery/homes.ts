// Gives recorded blobs their rows again, with the home copies that the stores still hold.

import { eq, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { CHUNK_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { RecordedCopy, RecordedFile, RecordedVolume } from "../../../protocol/records.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import { weightIndexes } from "../../../schema/models.ts";
import { strays } from "../../../schema/records.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { GLOBAL_VOLUME } from "../accounts/accounts.ts";
import { LOST_CREDENTIAL, seal } from "../accounts/sealing.ts";
import { freeName, volumesOf } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { activeCopies, findCopies, indexChunks, objectKey } from "../copies/copies.ts";
import { adoptCopy, type BlobSums } from "../copies/merging.ts";
import { discardCopies, moveCopies, type NewCopy, putRecoveredCopies } from "../copies/states.ts";
import { arrayOf, only, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";

/** The keys of each store's copies. A store that cannot be listed from here has no entry. */
export type Holdings = ReadonlyMap<string, ReadonlySet<string>>;

export interface Home {
  ctx: Context;
  volume: VolumeRow;
  holdings: Holdings;
}

/** The volume that a record means, made again if the database lacks it. Needs the account's lock. */
export async function recoverVolume(
  ctx: Context,
  tx: Transaction,
  accountId: string,
  recorded: RecordedVolume,
): Promise<VolumeRow> {
  const owned = await volumesOf(tx, accountId);
  const known =
    owned.find(({ id }) => id === recorded.id) ??
    owned.find(({ name }) => name === GLOBAL_VOLUME && name === recorded.name);
  if (known) return known;
  if (recorded.store !== null && !ctx.stores.has(recorded.store)) {
    const message = `The volume "${recorded.name}" was on the store "${recorded.store}", which the configuration lacks.`;
    throw new WarmstartError("bad_configuration", message, "Give each store the name that it had, and recover again.");
  }
  const values = {
    ...recorded,
    accountId,
    name: owned.some(({ name }) => name === recorded.name) ? freeName(recorded.name, owned) : recorded.name,
    sealedSecret: recorded.bucket && (await seal(ctx, tx, recorded.id, LOST_CREDENTIAL)),
    deletedAt: null,
  };
  return only(
    await tx.insert(volumes).values(values).onConflictDoUpdate({ target: volumes.id, set: values }).returning(),
  );
}

/** What a record says of a blob that has been summed. */
type Content = Omit<RecordedFile, "path" | "kind">;

function sumsOf({ chunkSums, blockSums }: Content): BlobSums {
  return { chunkSums: Buffer.from(chunkSums, "base64"), blockSums: Buffer.from(blockSums, "base64") };
}

/** A backup may hold a file as it was before it had been summed or checked, with the copy that the version then took. */
async function adoptEarlyCopies({ ctx }: Home, tx: Transaction, files: Content[]): Promise<void> {
  const byCopy = new Map(files.flatMap((file) => file.copies.map(({ id }) => [id, file] as const)));
  const isEarly = sql`${copies.id} = any(${arrayOf(byCopy.keys(), "uuid")}) and (digest is null or claimant <> '')`;
  for (const placed of await findCopies(tx, isEarly)) {
    const file = byCopy.get(placed.copy.id);
    if (!file) continue;
    // A file that comes in parts has no size until it is whole.
    const { size } = file;
    await tx.update(blobs).set({ size }).where(eq(blobs.id, placed.blob.id));
    await moveCopies(tx, "submit", eq(copies.id, placed.copy.id), { size });
    await adoptCopy(ctx, tx, { ...placed, blob: { ...placed.blob, size } }, sumsOf(file));
  }
}

/** Gives each digest's blob, for a page of a manifest. */
export async function recoverBlobs(home: Home, tx: Transaction, page: Content[]): Promise<Map<string, string>> {
  const { accountId } = home.volume;
  const files = [...new Map(page.map((file) => [file.digest, file])).values()];
  await adoptEarlyCopies(home, tx, files);
  const made = await tx
    .insert(blobs)
    .values(
      files.map((file) => ({ accountId, size: file.size, digest: file.digest, sha256: file.sha256, ...sumsOf(file) })),
    )
    .onConflictDoUpdate({
      target: [blobs.accountId, blobs.digest, blobs.claimant],
      set: { blockSums: sql`excluded.block_sums`, mayBeLoose: true },
    })
    .returning({ id: blobs.id, digest: blobs.digest });
  const blobIds = new Map(made.map(({ digest, id }) => [String(digest), id]));
  const placed = files.map((file) => ({ ...file, blobId: blobIds.get(file.digest) ?? "" }));
  for (const { blobId, size, weights } of placed) {
    if (size > CHUNK_BYTES) await indexChunks(tx, blobId);
    if (weights)
      await tx
        .insert(weightIndexes)
        .values({ blobId, ...weights })
        .onConflictDoNothing();
  }
  await recoverCopies(home, tx, placed);
  return blobIds;
}

/**
 * Puts recorded copies in service, in place of any other on the volume. The service checked them before they were
 * recorded (invariant 2), and no object is ever written again (invariant 3). Needs the blobs' locks.
 */
export async function recoverCopies(
  { ctx, volume, holdings }: Home,
  tx: Transaction,
  wanted: { blobId: string; size: number; copies: RecordedCopy[] }[],
): Promise<void> {
  const held = holdings.get(volume.store ?? "");
  const isHeld = ({ id }: RecordedCopy): boolean => held?.has(objectKey(id)) ?? true;
  const rowsOf = (chosen: (all: RecordedCopy[]) => RecordedCopy[]): (NewCopy & { id: string })[] =>
    wanted.flatMap(({ blobId, size, copies: recorded }) =>
      chosen(recorded).map((copy) => ({
        ...copy,
        blobId,
        size,
        volumeId: volume.id,
        role: "home" as const,
        checkedAt: new Date(ctx.now()),
      })),
    );

  const found = rowsOf((all) => all.filter(isHeld).slice(0, volume.bucket ? undefined : 1));
  const ids = arrayOf(
    found.map(({ id }) => id),
    "uuid",
  );
  const isRival = sql`volume_id = ${volume.id} and blob_id = any(${arrayOf(
    found.map(({ blobId }) => blobId),
    "uuid",
  )})
    and id <> all(${ids}) and (object is null or state = 'damaged')`;
  await discardCopies(ctx, tx, isRival);
  for (const some of inPages(found, PAGE_FILES)) await putRecoveredCopies(tx, some);
  await tx.delete(strays).where(
    sql`store = ${volume.store} and key = any(${arrayOf(
      found.map(({ id }) => objectKey(id)),
      "text",
    )})`,
  );

  // A missing one gets a row too, so that it is made again from a replica, or returns to service if it is put back.
  for (const copy of rowsOf((all) => (all.some(isHeld) ? [] : all.slice(0, 1)))) {
    const { blobId, volumeId } = copy;
    if (
      (await activeCopies(tx, volumeId, [blobId])).some(
        (other) => other.copy.state === "ready" && other.copy.role === "home",
      )
    )
      continue;
    await putRecoveredCopies(tx, [copy], "its object is missing");
    await nudge(tx, newJob("restore", { blobId, volumeId }, volume));
  }
}
