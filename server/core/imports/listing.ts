import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import { type BlobRow, blobs } from "../../../schema/blobs.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { arrayOf, rows, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { keepEmptyBlob, listInUpload } from "../uploads/manifest.ts";
import type { VerifiedBlobs } from "../volumes/evictable.ts";
import { reserveHomes } from "../volumes/room.ts";
import type { HubFile } from "./hub.ts";

/** A blob that is being downloaded is claimed under the Hub's hash, so that a later import resumes it. */
function claimOf(volumeId: string, hash: string): string {
  return `hub:${volumeId}:${hash}`;
}

export function hashClaimedBy({ claimant }: BlobRow): string {
  return claimant.split(":")[2] ?? "";
}

/** Puts a page of the Hub's files in a publish, and has those downloaded that the home lacks. Gives their bytes. */
export async function addHubFiles(
  ctx: Context,
  tx: Transaction,
  publish: UploadRow,
  files: HubFile[],
  verified: VerifiedBlobs,
): Promise<number> {
  const { accountId } = publish;
  const home = await lockVolume(tx, publish.homeId);
  const hashes = arrayOf(
    files.map(({ hash }) => hash),
    "text",
  );
  const begun = sql`select split_part(claimant, ':', 3), id from blobs where account_id = ${accountId} and digest is null
    and claimant = any(${arrayOf(
      files.map(({ hash }) => claimOf(home.id, hash)),
      "text",
    )})`;
  const known = sql`select hash, blob_id from hub_hashes where account_id = ${accountId} and hash = any(${hashes})`;
  await lockBlobs(tx, sql`select blob_id from (${known} union all ${begun}) found`, "change");
  const found = await rows<{ hash: string; blobId: string; isReady: boolean }>(
    tx,
    sql`
      select hash, blob_id as "blobId", digest is not null as "isReady" from (${known} union all ${begun}) found
      join blobs on id = blob_id
      where digest is null or exists (select from copies where blob_id = blobs.id and volume_id = ${home.id} and state = 'ready')
      order by 3`,
  );
  const byHash = new Map(found.map((each) => [each.hash, each]));
  const fresh: (typeof blobs.$inferInsert)[] = [];
  for (const { hash, size } of files) {
    if (size === 0) byHash.set(hash, { hash, blobId: await keepEmptyBlob(tx, accountId), isReady: true });
    if (byHash.has(hash)) continue;
    const blobId = randomUUID();
    byHash.set(hash, { hash, blobId, isReady: false });
    fresh.push({ id: blobId, accountId, size, claimant: claimOf(home.id, hash) });
  }
  if (fresh.length > 0) await tx.insert(blobs).values(fresh);
  await listInUpload(
    tx,
    publish.id,
    files.map(({ path, hash }) => ({ path, blobId: byHash.get(hash)?.blobId ?? "" })),
  );
  await reserveHomes(
    ctx,
    tx,
    home,
    [...byHash.values()].map(({ blobId }) => blobId),
    verified,
  );
  for (const { blobId, isReady } of byHash.values())
    if (!isReady) await nudge(tx, newJob("download", { blobId }, home));
  const sizes = new Map(files.map(({ hash, size }) => [hash, byHash.get(hash)?.isReady ? 0 : size]));
  return sum(sizes.values(), Number);
}
