// A publish with `from` begins with the files of another version, its base. Its own files then add to those, or replace them.

import { and, eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import { TOP_PACK } from "../../protocol/paths.ts";
import type { VersionRow } from "../../schema/models.ts";
import { publishFiles } from "../../schema/publishes.ts";
import { lockBlobs } from "../blobs/copies.ts";
import { loosen } from "../collection/references.ts";
import { arrayOf, type Transaction } from "../database.ts";

/** Needs the account's lock, under which the base was found, so that it is not deleted meanwhile. */
export async function inheritFiles(tx: Transaction, publishId: string, base: VersionRow): Promise<void> {
  await lockBlobs(tx, sql`select blob_id from version_files where version_id = ${base.id}`, "keep");
  await tx.execute(sql`
    insert into publish_files (publish_id, path, kind, blob_id, is_inherited)
    select ${publishId}::uuid, path, kind, blob_id, true from version_files where version_id = ${base.id}`);
}

/** Takes out the inherited files that these replace, and says how many there were. */
export async function dropReplaced(
  tx: Transaction,
  publishId: string,
  files: { path: string; blobId: string }[],
): Promise<number> {
  const paths = arrayOf(
    files.map(({ path }) => path),
    "text",
  );
  const replaced = await tx
    .delete(publishFiles)
    .where(and(eq(publishFiles.publishId, publishId), publishFiles.isInherited, sql`path = any(${paths})`))
    .returning({ blobId: publishFiles.blobId });
  const kept = new Set(files.map(({ blobId }) => blobId));
  const dropped = replaced.map(({ blobId }) => blobId).filter((blobId) => !kept.has(blobId));
  if (dropped.length > 0) await loosen(tx, sql`select unnest(${arrayOf(dropped, "uuid")})`);
  return replaced.length;
}

/** A pack at the top holds every path, so which of two files a worker got would be left to chance. */
export function checkNotBesideTopPack(paths: string[]): void {
  const beside = paths.includes(TOP_PACK) ? paths.find((path) => path !== TOP_PACK) : undefined;
  if (beside === undefined) return;
  throw new WarmstartError(
    "conflict",
    `${JSON.stringify(beside)} cannot go beside a pack of the whole folder, and a pack is only replaced whole.`,
    "Publish the whole folder, without --from.",
  );
}
