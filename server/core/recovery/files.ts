// Gives an account's volumes the files that their records hold. The content of a file, in a volume or a version,
// gets its blob again, with the home copies that the stores still hold.

import { eq, sql } from "drizzle-orm";
import { groupBy, inPages } from "../../../protocol/batches.ts";
import { CHUNK_BYTES } from "../../../protocol/checksums.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { FileContent, RecordedCopy, RecordedFile } from "../../../protocol/records.ts";
import { blobs, copies, IS_PLAIN } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { weightIndexes } from "../../../schema/models.ts";
import { strays } from "../../../schema/records.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import { indexChunks, markForCollection } from "../blobs/blobs.ts";
import type { BlobSums } from "../blobs/sums.ts";
import type { Context } from "../context.ts";
import { adoptCopy } from "../copies/checks.ts";
import { activeCopies, findCopies, objectKey } from "../copies/copies.ts";
import { discardCopies, moveCopies, putRecoveredCopies } from "../copies/states.ts";
import { arrayOf, isAnyOf, type Transaction, transact, upsert } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob, nudge } from "../jobs/queue.ts";
import { withoutRecords } from "../records/changes.ts";
import { type Replay, valuesFor } from "./replay.ts";
import type { Recorded } from "./state.ts";

/** A replay, and the volume that it is putting content on. */
type Home = Replay & { volume: VolumeRow };

/** What a record says of a blob that has been summed. */
type Content = Omit<RecordedFile, "path" | "kind">;

export async function recoverFiles(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  for (const [volumeId, entries] of groupBy(state.files.values(), (entry) => entry.volumeId)) {
    const recorded = state.volumes.get(volumeId)?.row;
    if (recorded?.deletedAt) continue;
    if (!(await findVolume(ctx.db, accountId, volumeId))) {
      const count = entries.filter(({ row }) => row).length;
      const message = `The volume "${recorded?.name ?? volumeId}" was not recovered, and nor were its ${counted(count, "file")}.`;
      if (count > 0) report.findings.push({ level: "broken", message });
      continue;
    }
    for (const page of inPages(entries, PAGE_FILES)) {
      report.files += await transact(ctx, async (tx) => {
        const home = { ...replay, volume: await lockVolume(tx, volumeId) };
        return withoutRecords(tx, () => replayPage(home, tx, page));
      });
    }
  }
}

/** Gives the number of files that it wrote or removed. */
async function replayPage(home: Home, tx: Transaction, page: Recorded<"files">[]): Promise<number> {
  const volumeId = home.volume.id;
  const paths = page.map(({ path }) => path);
  const known = await rowsAt(tx, volumeId, paths);
  const due = page.filter(({ path, row, isNew }) => (known.has(path) ? isNew : row !== null));
  if (due.length === 0) return 0;
  const duePaths = due.map(({ path }) => path);
  const isDue = sql`volume_id = ${volumeId} and path = any(${arrayOf(duePaths, "text")})`;
  const replacedBlobs = (await tx.delete(volumeFiles).where(isDue).returning()).map(({ blobId }) => blobId);
  await markForCollection(tx, replacedBlobs);

  const written = due.flatMap(({ path, row }) => (row ? [{ ...row, path }] : []));
  const summed = written.flatMap(({ content }) => (content.digest ? [{ ...content, digest: content.digest }] : []));
  const blobIds = summed.length > 0 ? await recoverBlobs(home, tx, summed) : new Map<string, string>();
  const values: (typeof volumeFiles.$inferInsert)[] = [];
  for (const file of written) {
    const blobId = blobIds.get(file.content.digest ?? "") ?? (await recoverUnsummed(home, tx, file.content));
    values.push(valuesFor(volumeFiles, { ...file, volumeId, blobId }));
  }
  if (values.length > 0) await tx.insert(volumeFiles).values(values);
  return due.length;
}

/** A file that was recorded before its sums were taken. The database may know its copy, by now as a summed blob's. */
async function recoverUnsummed(home: Home, tx: Transaction, content: FileContent): Promise<string> {
  const { size, copies: recorded } = content;
  const [known] = await tx.select().from(copies).where(isAnyOf(copies.id, recorded));
  const arrivalCrc = content.arrivalCrc === null ? null : Buffer.from(content.arrivalCrc, "base64");
  const set = { accountId: home.accountId, size, arrivalCrc, mayBeLoose: true };
  const { id: blobId } = await upsert(tx, blobs, blobs.id, { values: { id: known?.blobId, ...set }, set });
  await recoverCopies(home, tx, [{ blobId, size, copies: recorded }]);
  await enqueue(tx, [newJob("sum", { blobId }, home.volume)]);
  return blobId;
}

function sumsOf({ chunkSums, blockSums }: Pick<Content, "chunkSums" | "blockSums">): BlobSums {
  return { chunkSums: Buffer.from(chunkSums, "base64"), blockSums: Buffer.from(blockSums, "base64") };
}

/** A backup may hold a file as it was before it had been summed or checked, with the copy that the version then took. */
async function adoptEarlyCopies(ctx: Context, tx: Transaction, files: Content[]): Promise<void> {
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

/** Gives each digest's blob, for a page of files. */
export async function recoverBlobs(home: Home, tx: Transaction, page: Content[]): Promise<Map<string, string>> {
  const { accountId } = home;
  const files = [...new Map(page.map((file) => [file.digest, file])).values()];
  await adoptEarlyCopies(home.ctx, tx, files);
  const made = await tx
    .insert(blobs)
    .values(files.map(({ size, digest, sha256, ...file }) => ({ accountId, size, digest, sha256, ...sumsOf(file) })))
    .onConflictDoUpdate({
      target: [blobs.accountId, blobs.digest, blobs.claimant],
      set: { blockSums: sql`excluded.block_sums`, mayBeLoose: true },
    })
    .returning({ id: blobs.id, digest: blobs.digest });
  const blobIds = new Map(made.map(({ digest, id }) => [String(digest), id]));
  const placed = files.map((file) => ({ ...file, blobId: blobIds.get(file.digest) ?? "" }));
  for (const { blobId, size, weights } of placed) {
    if (size > CHUNK_BYTES) await indexChunks(tx, blobId);
    const index = weights && { blobId, ...weights };
    if (index) await tx.insert(weightIndexes).values(index).onConflictDoNothing();
  }
  await recoverCopies(home, tx, placed);
  return blobIds;
}

/**
 * Puts recorded copies in service, in place of any other on the volume. The service checked them before they were
 * recorded (invariant 2), and no object is ever written again (invariant 3). Needs the blobs' locks.
 */
export async function recoverCopies(
  { ctx, volume, listings }: Home,
  tx: Transaction,
  wanted: { blobId: string; size: number; copies: RecordedCopy[] }[],
): Promise<void> {
  const exists = ({ id }: RecordedCopy): boolean => listings.get(volume.store ?? "")?.has(objectKey(id)) ?? true;
  const atHome = { volumeId: volume.id, role: "home", checkedAt: new Date(ctx.now()) } as const;
  const byBlob = wanted.map(({ copies: all, blobId, size }) =>
    all.map((copy) => ({ ...copy, ...atHome, blobId, size })),
  );

  // Only a user's bucket can hold one content in several objects.
  const found = byBlob.flatMap((all) => all.filter(exists).slice(0, volume.bucket ? undefined : 1));
  const ids = found.map(({ id }) => id);
  const blobIds = found.map(({ blobId }) => blobId);
  const isReplaced = sql`volume_id = ${volume.id} and blob_id = any(${arrayOf(blobIds, "uuid")})
    and id <> all(${arrayOf(ids, "uuid")}) and ${IS_PLAIN} and (object is null or state = 'damaged')`;
  await discardCopies(ctx, tx, isReplaced);
  for (const some of inPages(found, PAGE_FILES)) await putRecoveredCopies(tx, some);
  await tx.delete(strays).where(sql`store = ${volume.store} and key = any(${arrayOf(ids.map(objectKey), "text")})`);

  // A missing one gets a row too, so that it is made again from a replica, or returns to service if it is put back.
  for (const missing of byBlob.flatMap((all) => (all.some(exists) ? [] : all.slice(0, 1)))) {
    const others = await activeCopies(tx, volume.id, [missing.blobId]);
    if (others.some(({ copy }) => copy.state === "ready" && copy.role === "home")) continue;
    await putRecoveredCopies(tx, [missing], "its object is missing");
    await nudge(tx, newJob("restore", { blobId: missing.blobId, volumeId: volume.id }, volume));
  }
}
