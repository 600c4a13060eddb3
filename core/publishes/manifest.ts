import { and, eq, inArray, type SQL, sql } from "drizzle-orm";
import { chunkCount, digestOf, SHA256_BYTES } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { checkPath, collisionIn } from "../../protocol/paths.ts";
import type { ManifestFile, Missing } from "../../protocol/wire/publishes.ts";
import { blobs } from "../../schema/blobs.ts";
import { type PublishRow, publishFiles } from "../../schema/publishes.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { touchPublish } from "./open.ts";

export function checkNoCollision(paths: string[]): void {
  const collision = collisionIn(paths);
  if (collision) throw new WarmstartError("invalid", `In the manifest, ${collision}.`);
}

/** True of the row in `blobs` if its bytes are on the publish's home volume. An empty blob needs no copy. */
export function isAtHome(publish: PublishRow): SQL {
  return sql`(blobs.size = 0 or exists (
    select from copies where blob_id = blobs.id and volume_id = ${publish.homeId} and state = 'ready'))`;
}

function toBlob(accountId: string, { path, size, digest, chunks, sha256 }: ManifestFile): typeof blobs.$inferInsert {
  const chunkSums = Buffer.from(chunks, "base64");
  if (chunkSums.length !== chunkCount(size) * SHA256_BYTES || digestOf(size, chunkSums) !== digest) {
    throw new WarmstartError(
      "invalid",
      `The digest of ${JSON.stringify(path)} does not follow from its size and chunk sums.`,
    );
  }
  return { accountId, size, digest, chunkSums, sha256, blockSums: size === 0 ? chunkSums : null };
}

/** Finds or adds the blobs, and keeps them from being collected until the transaction ends. */
async function keepBlobs(
  tx: Transaction,
  accountId: string,
  wanted: (typeof blobs.$inferInsert)[],
): Promise<Map<string, string>> {
  const digests = new Set(wanted.map(({ digest }) => digest));
  const named = and(eq(blobs.accountId, accountId), inArray(blobs.digest, [...digests]));
  // A blob can be collected between the insert that finds it and the lock. The next round adds it anew.
  for (;;) {
    await tx
      .insert(blobs)
      .values(wanted.toSorted((a, b) => (a.digest < b.digest ? -1 : 1)))
      .onConflictDoNothing();
    const kept = await tx
      .select({ id: blobs.id, digest: blobs.digest })
      .from(blobs)
      .where(named)
      .orderBy(blobs.id)
      .for("share");
    if (kept.length === digests.size) return new Map(kept.map(({ id, digest }) => [digest, id]));
  }
}

/** Adds a page of files to a publish, and says which of their blobs must be sent. A page may be repeated, and a path keeps its first blob. */
export async function addFiles(ctx: Context, caller: Caller, id: string, files: ManifestFile[]): Promise<Missing> {
  for (const { path } of files) checkPath(path);
  checkNoCollision(files.map(({ path }) => path));
  const wanted = files.map((file) => toBlob(caller.accountId, file));
  return transact(ctx, async (tx) => {
    const publish = await touchPublish(tx, caller, id, "open");
    const blobIds = await keepBlobs(tx, caller.accountId, wanted);
    await tx
      .insert(publishFiles)
      .values(
        files.map(({ path, kind = "file", digest }) => ({
          publishId: id,
          path,
          kind,
          blobId: blobIds.get(digest) ?? "",
        })),
      )
      .onConflictDoNothing();
    const lacking = await tx
      .select({ digest: blobs.digest })
      .from(blobs)
      .where(and(inArray(blobs.id, [...blobIds.values()]), sql`not ${isAtHome(publish)}`));
    return { missing: lacking.map(({ digest }) => digest) };
  });
}
