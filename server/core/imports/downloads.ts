// The blobs of an import. Until one has been downloaded it has no digest, and is known by the Hub's hash of it.

import { createHash, type Hash, randomUUID } from "node:crypto";
import { and, desc, eq, sql } from "drizzle-orm";
import { SHA256_BYTES } from "../../../protocol/checksums.ts";
import { badSource } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import { type BlobRow, blobs, copies, hubHashes, IS_PLAIN } from "../../../schema/blobs.ts";
import { uploadFiles, uploads } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { BlobSums } from "../blobs/sums.ts";
import type { Context } from "../context.ts";
import { adoptCopy } from "../copies/checks.ts";
import type { Placed } from "../copies/copies.ts";
import { arrayOf, type Database, fromNow, rows, type Transaction } from "../database.ts";
import { jobKey, newJob, nudge } from "../jobs/queue.ts";
import { currentCaller } from "../keys/authentication.ts";
import { isOpenImport, type OpenImport } from "../uploads/lifecycle.ts";
import { addToManifest, keepEmptyBlob } from "../uploads/manifest.ts";
import { isAtHome, startTransfers } from "../uploads/pending.ts";
import type { VerifiedBlobs } from "../volumes/eviction.ts";
import { reserveHomes } from "../volumes/room.ts";
import type { HubFile } from "./hub.ts";

const MOST_BAD_DOWNLOADS = 2;

/** A blob that is being downloaded is claimed under the Hub's hash, so that a later import resumes it. */
function claimOf(volumeId: string, hash: string): string {
  return `hub:${volumeId}:${hash}`;
}

/** The hash that a downloaded blob must have, and the means to take it: SHA-256 for a file in LFS, else git's SHA-1. */
export function hubHashOf({ claimant, size }: BlobRow): { expected: string; name: "SHA-256" | "SHA-1"; hasher: Hash } {
  const expected = claimant.split(":")[2] ?? "";
  return expected.length === 2 * SHA256_BYTES
    ? { expected, name: "SHA-256", hasher: createHash("sha256") }
    : { expected, name: "SHA-1", hasher: createHash("sha1").update(`blob ${size}\0`) };
}

/** Adds a page of the Hub's files to a manifest, and queues downloads of those that the home lacks. Gives their bytes. */
export async function addHubFiles(
  ctx: Context,
  tx: Transaction,
  { id, accountId, homeId }: OpenImport,
  files: HubFile[],
  verified: VerifiedBlobs,
): Promise<number> {
  const home = await lockVolume(tx, homeId);
  const sizes = new Map(files.map(({ hash, size }) => [hash, size]));
  const byHash = await knownBlobs(tx, home, [...sizes.keys()]);
  const fresh: (typeof blobs.$inferInsert)[] = [];
  for (const [hash, size] of sizes) {
    if (size === 0) byHash.set(hash, { blobId: await keepEmptyBlob(tx, accountId), isReady: true });
    if (byHash.has(hash)) continue;
    const blobId = randomUUID();
    byHash.set(hash, { blobId, isReady: false });
    fresh.push({ id: blobId, accountId, size, claimant: claimOf(homeId, hash) });
  }
  if (fresh.length > 0) await tx.insert(blobs).values(fresh);
  const entries = files.map(({ path, hash }) => ({ path, blobId: byHash.get(hash)?.blobId ?? "" }));
  await addToManifest(tx, id, entries);
  const blobIds = [...byHash.values()].map(({ blobId }) => blobId);
  await reserveHomes(ctx, tx, home, blobIds, verified);
  const lacking = [...byHash].filter(([, { isReady }]) => !isReady);
  for (const [, { blobId }] of lacking) await nudge(tx, newJob("download", { blobId }, home));
  return sum(lacking, ([hash]) => sizes.get(hash) ?? 0);
}

/** Locks and gives, by hash, the blobs that are ready on the volume or else on their way there from the Hub. */
async function knownBlobs(
  tx: Transaction,
  { id: volumeId, accountId }: VolumeRow,
  hashes: string[],
): Promise<Map<string, { blobId: string; isReady: boolean }>> {
  const claims = hashes.map((hash) => claimOf(volumeId, hash));
  const known = sql`
    select hash, blob_id from hub_hashes where account_id = ${accountId} and hash = any(${arrayOf(hashes, "text")})
    union all
    select split_part(claimant, ':', 3), id from blobs
    where account_id = ${accountId} and digest is null and claimant = any(${arrayOf(claims, "text")})`;
  await lockBlobs(tx, sql`select blob_id from (${known}) known`, "change");
  const found = await rows<{ hash: string; blobId: string; isReady: boolean }>(
    tx,
    sql`
      select hash, blob_id as "blobId", digest is not null as "isReady" from (${known}) known join blobs on id = blob_id
      where digest is null or exists (select from copies where blob_id = blobs.id and volume_id = ${volumeId} and state = 'ready' and ${IS_PLAIN})
      order by "isReady"`,
  );
  return new Map(found.map((each) => [each.hash, each]));
}

/** The newest import that lists a blob, whose token and path the download uses. */
export async function importWanting(
  db: Database,
  blobId: string,
): Promise<{ upload: OpenImport; path: string } | undefined> {
  const [found] = await db
    .select({ upload: uploads, path: uploadFiles.path })
    .from(uploadFiles)
    .innerJoin(uploads, eq(uploads.id, uploadFiles.uploadId))
    .where(and(eq(uploadFiles.blobId, blobId), eq(uploads.kind, "import")))
    .orderBy(desc(uploads.createdAt))
    .limit(1);
  return isOpenImport(found?.upload) ? { upload: found.upload, path: found.path } : undefined;
}

/** Throws if a file has come wrong too often in the last `ageMs` for another download to be worth trying. */
export async function checkWorthRetrying(db: Database, blobId: string, path: string, ageMs: number): Promise<void> {
  const isBad = sql`blob_id = ${blobId} and ${IS_PLAIN} and problem is not null and created_at >= ${fromNow(-ageMs - 1000)}`;
  const bad = await db.select().from(copies).where(isBad);
  if (bad.length >= MOST_BAD_DOWNLOADS)
    throw badSource(`${JSON.stringify(path)} was downloaded ${bad.length} times, and ${bad[0]?.problem}.`);
}

/** Makes ready a copy that has the Hub's hash, and notes that hash, so that no later import downloads it again. */
export async function acceptDownload(ctx: Context, tx: Transaction, placed: Placed, sums: BlobSums): Promise<void> {
  const blobId = await adoptCopy(ctx, tx, placed, sums);
  if (!blobId) return;
  const { expected: hash, name } = hubHashOf(placed.blob);
  await tx.insert(hubHashes).values({ accountId: placed.blob.accountId, hash, blobId }).onConflictDoNothing();
  if (name === "SHA-256") await tx.update(blobs).set({ sha256: hash }).where(eq(blobs.id, blobId));
}

/** Sees to it that what an import lacks is on its way. Gives the key of its largest download, which should end last. */
export async function advanceImport(ctx: Context, upload: OpenImport): Promise<string | undefined> {
  const ofImport = sql`upload_files join blobs on blobs.id = blob_id and upload_id = ${upload.id}`;
  // A file that the home had when it was listed has no download, so nothing would bring it back.
  const isLost = sql`not is_inherited and digest is not null and not ${isAtHome(upload)}`;
  const [lost] = await rows<{ path: string }>(ctx.db, sql`select path from ${ofImport} where ${isLost} limit 1`);
  if (lost)
    throw badSource(`The stored copy of ${JSON.stringify(lost.path)} went bad during the import.`, "Import it again.");
  if (upload.target.base) await startTransfers(ctx, await currentCaller(ctx, ctx.db, upload.keyId ?? ""), upload);
  const downloads = sql`select key from ${ofImport} join jobs on key = ${jobKey("download", { blobId: blobs.id })}`;
  const [largest] = await rows<{ key: string }>(ctx.db, sql`${downloads} order by size desc limit 1`);
  return largest?.key;
}
