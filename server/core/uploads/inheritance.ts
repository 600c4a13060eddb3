// A publish with `from` begins with the files of another version, its base. Its own files then add to those, or replace them.

import { and, eq, sql } from "drizzle-orm";
import type { FileKind } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { TOP_PACK, withoutFilledFolders } from "../../../protocol/paths.ts";
import type { VersionRow } from "../../../schema/models.ts";
import { uploadFiles } from "../../../schema/uploads.ts";
import { lockBlobs } from "../copies/copies.ts";
import { markForCollection } from "../copies/references.ts";
import { arrayOf, type Transaction } from "../database.ts";

/** Needs the account's lock, under which the base was found, so that it is not deleted meanwhile. */
export async function inheritFiles(tx: Transaction, publishId: string, base: VersionRow): Promise<void> {
  await lockBlobs(tx, sql`select blob_id from version_files where version_id = ${base.id}`, "keep");
  await tx.execute(sql`
    insert into upload_files (upload_id, path, kind, blob_id, is_inherited)
    select ${publishId}::uuid, path, kind, blob_id, true from version_files where version_id = ${base.id}`);
}

/** Takes out the inherited files that these replace, and gives the kind that each had by its path. */
export async function dropReplaced(
  tx: Transaction,
  publishId: string,
  files: { path: string; blobId: string }[],
): Promise<Map<string, FileKind>> {
  const paths = arrayOf(
    files.map(({ path }) => path),
    "text",
  );
  const replaced = await tx
    .delete(uploadFiles)
    .where(and(eq(uploadFiles.uploadId, publishId), uploadFiles.isInherited, sql`path = any(${paths})`))
    .returning();
  const kept = new Set(files.map(({ blobId }) => blobId));
  const dropped = replaced.map(({ blobId }) => blobId).filter((blobId) => !kept.has(blobId));
  if (dropped.length > 0) await markForCollection(tx, sql`select unnest(${arrayOf(dropped, "uuid")})`);
  return new Map(replaced.map(({ path, kind }) => [path, kind]));
}

/** Takes out the empty folders that the base and the publish fill for each other, and gives what is left. */
export async function dropFilledFolders<Entry extends { path: string; kind: FileKind }>(
  tx: Transaction,
  publishId: string,
  listed: Entry[],
): Promise<Entry[]> {
  const staying = new Set(withoutFilledFolders(listed));
  const filled = listed.filter((entry) => !staying.has(entry)).map(({ path }) => path);
  if (filled.length === 0) return listed;
  const isFilled = sql`upload_id = ${publishId} and path = any(${arrayOf(filled, "text")})`;
  await markForCollection(tx, sql`select distinct blob_id from upload_files where ${isFilled}`);
  await tx.delete(uploadFiles).where(isFilled);
  return [...staying];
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
