// Replicas of a model's old versions stay until their room is needed. A volume that has seen a few rollouts is full of
// them, so the compact form of the version in use may take their place. It takes no other replica's.

import { type SQL, sql } from "drizzle-orm";
import { copies } from "../../../schema/blobs.ts";
import { IS_CURRENT } from "../../../schema/endpoints.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Context } from "../context.ts";
import { discardCopies } from "../copies/states.ts";
import { type Database, isAnyOf, rows, type Transaction } from "../database.ts";
import { coldest, type Evictable, mayEvict, type VerifiedBlobs } from "./eviction.ts";

const COLDEST_SEARCHED = 1000;

/** The idle replicas that are of the same model as a blob, and in no current release. The coldest come first. */
async function outdatedBy(db: Database, volumeId: string, blobId: string): Promise<Evictable[]> {
  const idle = await coldest(db, volumeId, "idle", COLDEST_SEARCHED);
  const modelsOf = (blob: string | SQL): SQL =>
    sql`select model_id from version_files f join versions v on v.id = f.version_id where f.blob_id = ${blob}`;
  const query = sql`
    select id from copies where ${isAnyOf(copies.id, idle)}
      and exists (${modelsOf(sql`copies.blob_id`)} and model_id in (${modelsOf(blobId)}) offset 0)
      and not exists (
        select from release_files f join releases r on r.id = f.release_id
        where f.blob_id = copies.blob_id and ${IS_CURRENT} offset 0)`;
  const outdated = new Set((await rows<{ id: string }>(db, query)).map(({ id }) => id));
  return idle.filter(({ id }) => outdated.has(id));
}

/** Evicts replicas that a blob has outdated until `bytes` are free, and says whether any went. Needs the volume's lock. */
export async function evictOutdated(
  ctx: Context,
  tx: Transaction,
  { volumeId, blobId }: { volumeId: string; blobId: string },
  bytes: number,
  verified: VerifiedBlobs,
): Promise<boolean> {
  const find = async (): Promise<Evictable[]> =>
    (await outdatedBy(tx, volumeId, blobId)).filter((replica) => mayEvict(replica, verified));
  const locked = (await find()).map((replica) => replica.blobId);
  if (locked.length === 0) return false;
  // Invariant 5: a release may have pinned one before its lock was taken.
  await lockBlobs(tx, locked, "change");
  const victims: Evictable[] = [];
  let freed = 0;
  for (const replica of await find()) {
    if (freed >= bytes || !locked.includes(replica.blobId)) continue;
    victims.push(replica);
    freed += replica.size;
  }
  await discardCopies(ctx, tx, isAnyOf(copies.id, victims));
  return freed > 0;
}
