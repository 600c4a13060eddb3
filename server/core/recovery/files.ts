// Gives an account's volumes the files that their records hold.

import { and, eq, sql } from "drizzle-orm";
import { groupBy, inPages } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { FileContent, FileEntry } from "../../../protocol/records.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { findVolume, lockVolume } from "../accounts/volumes.ts";
import { markForCollection } from "../copies/references.ts";
import { arrayOf, only, type Transaction, transact } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { withoutRecords } from "../records/changes.ts";
import { type Home, recoverBlobs, recoverCopies } from "./homes.ts";
import { type Recorded, valuesFor } from "./state.ts";
import type { Replay } from "./versions.ts";

export async function recoverFiles({
  ctx,
  accountId,
  state,
  isBesideService,
  holdings,
  report,
}: Replay): Promise<void> {
  if (isBesideService) return;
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
        const home = { ctx, volume: await lockVolume(tx, volumeId), holdings };
        return withoutRecords(tx, () => replayPage(home, tx, page));
      });
    }
  }
}

/** Gives the number of files that it wrote or removed. */
async function replayPage(home: Home, tx: Transaction, page: Recorded<FileEntry>[]): Promise<number> {
  const volumeId = home.volume.id;
  const known = await rowsAt(
    tx,
    volumeId,
    page.map(({ path }) => path),
  );
  const due = page.filter(({ path, row, isNews }) => (known.has(path) ? isNews : row !== null));
  if (due.length === 0) return 0;
  const replaced = await tx
    .delete(volumeFiles)
    .where(
      and(
        eq(volumeFiles.volumeId, volumeId),
        sql`path = any(${arrayOf(
          due.map(({ path }) => path),
          "text",
        )})`,
      ),
    )
    .returning();
  await markForCollection(
    tx,
    sql`select unnest(${arrayOf(
      replaced.map(({ blobId }) => blobId),
      "uuid",
    )})`,
  );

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
  const [known] = await tx
    .select()
    .from(copies)
    .where(
      sql`id = any(${arrayOf(
        recorded.map(({ id }) => id),
        "uuid",
      )})`,
    );
  const values = {
    accountId: home.volume.accountId,
    size,
    arrivalCrc: content.arrivalCrc === null ? null : Buffer.from(content.arrivalCrc, "base64"),
    mayBeLoose: true,
  };
  const { id: blobId } = only(
    await tx
      .insert(blobs)
      .values({ id: known?.blobId, ...values })
      .onConflictDoUpdate({ target: blobs.id, set: values })
      .returning({ id: blobs.id }),
  );
  await recoverCopies(home, tx, [{ blobId, size, copies: recorded }]);
  await enqueue(tx, [newJob("sum", { blobId }, home.volume)]);
  return blobId;
}
