// Gives an account's volumes the files that their records hold.

import { inArray, sql } from "drizzle-orm";
import { groupBy, inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { FileContent, FileEntry } from "../../../protocol/records.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import { markForCollection } from "../blobs/blobs.ts";
import { arrayOf, type Transaction, transact, upsert } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { withoutRecords } from "../records/changes.ts";
import { type Home, recoverBlobs, recoverCopies } from "./blobs.ts";
import { type Replay, valuesFor } from "./replay.ts";
import type { Recorded } from "./state.ts";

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
async function replayPage(home: Home, tx: Transaction, page: Recorded<FileEntry>[]): Promise<number> {
  const volumeId = home.volume.id;
  const paths = page.map(({ path }) => path);
  const known = await rowsAt(tx, volumeId, paths);
  const due = page.filter(({ path, row, isNew }) => (known.has(path) ? isNew : row !== null));
  if (due.length === 0) return 0;
  const duePaths = due.map(({ path }) => path);
  const isDue = sql`volume_id = ${volumeId} and path = any(${arrayOf(duePaths, "text")})`;
  const replacedBlobs = (await tx.delete(volumeFiles).where(isDue).returning()).map(({ blobId }) => blobId);
  await markForCollection(tx, sql`select unnest(${arrayOf(replacedBlobs, "uuid")})`);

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
  const copyIds = recorded.map(({ id }) => id);
  const [known] = await tx.select().from(copies).where(inArray(copies.id, copyIds));
  const arrivalCrc = content.arrivalCrc === null ? null : Buffer.from(content.arrivalCrc, "base64");
  const set = { accountId: home.accountId, size, arrivalCrc, mayBeLoose: true };
  const { id: blobId } = await upsert(tx, blobs, blobs.id, { values: { id: known?.blobId, ...set }, set });
  await recoverCopies(home, tx, [{ blobId, size, copies: recorded }]);
  await enqueue(tx, [newJob("sum", { blobId }, home.volume)]);
  return blobId;
}
