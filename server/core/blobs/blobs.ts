import { type SQL, sql } from "drizzle-orm";
import { CHUNK_BYTES, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { type BlobRow, blobs, CACHE_CLAIMANT } from "../../../schema/blobs.ts";
import { isAnyOf, type Transaction } from "../database.ts";

/** Blobs by their ids: a list, or a subquery. */
type BlobIds = string[] | SQL;

function isListed(ids: BlobIds): SQL {
  return Array.isArray(ids) ? isAnyOf(blobs.id, ids) : sql`id in (${ids})`;
}

/**
 * Invariant 5: whoever comes to rely on a blob's copies (`keep`) and whoever changes them (`change`) meet here.
 * What was read before the lock must be read again after it.
 */
export async function lockBlobs(tx: Transaction, ids: BlobIds, purpose: "keep" | "change"): Promise<void> {
  const strength = sql.raw(purpose === "keep" ? "share" : "no key update");
  await tx.execute(
    sql`select count(*) from (select from blobs where ${isListed(ids)} order by id for ${strength}) locked`,
  );
}

/** Has collection look at these blobs. Call it in the transaction that drops a reference to them, or a copy. */
export async function markForCollection(tx: Transaction, ids: BlobIds): Promise<void> {
  await lockBlobs(tx, ids, "change");
  await tx.update(blobs).set({ mayBeLoose: true }).where(isListed(ids));
}

export function isCompileCache({ claimant }: BlobRow): boolean {
  return claimant.startsWith(CACHE_CLAIMANT);
}

/** Lets later uploads find the chunks of a blob that has several. */
export async function indexChunks(tx: Transaction, blobId: string): Promise<void> {
  const width = sql.raw(String(SHA256_BYTES));
  await tx.execute(sql`
    insert into chunks (blob_id, position, sha256)
    select id, n, substring(chunk_sums from n * ${width} + 1 for ${width})
    from blobs, generate_series(0, length(chunk_sums) / ${width} - 1) n
    where id = ${blobId} and size > ${CHUNK_BYTES}
    on conflict do nothing`);
}
