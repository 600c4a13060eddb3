// Finds files on a volume by their paths: rows for a global or network volume, and objects for a user's bucket.

import { and, eq, type SQL, sql } from "drizzle-orm";
import { lookup } from "mrmime";
import { inParallel } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { checkKey } from "../../../protocol/paths.ts";
import { formatPlace, type Place } from "../../../protocol/places.ts";
import type { Condition, VolumeFile } from "../../../protocol/wire/files.ts";
import { type FileRow, volumeFiles } from "../../../schema/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, isoOf, rows } from "../database.ts";
import { bucketOf } from "../volumes/buckets.ts";

/** What a row or a user's bucket says of a file. */
export interface FileFacts extends Pick<VolumeFile, "path" | "size" | "etag"> {
  digest?: string | null;
  contentType?: string;
  metadata?: FileRow["metadata"];
  modifiedAt: Date | string;
}

/** A file as the API shows it, with its blob unless it is in a user's bucket. */
export interface Found {
  file: VolumeFile;
  blobId?: string;
  checksum?: FileRow["checksum"];
}

/** It may exceed the edge runtime's limit on connections, since that runtime queues the rest. */
const HEADS_AT_ONCE = 16;

export function contentTypeOf(path: string): string {
  // Its table is a plain object, so it also finds something for a file named `constructor`.
  const type: unknown = lookup(path);
  return typeof type === "string" ? type : "application/octet-stream";
}

export function noSuchFile(place: Place): WarmstartError {
  const hint = "`warmstart ls` lists a volume's files.";
  return new WarmstartError("not_found", `There is no file ${formatPlace(place)}.`, hint);
}

export function checkCondition(
  volume: string,
  { path, ifAbsent, ifEtag }: { path: string } & Condition,
  current: { etag: string } | undefined,
): void {
  const place = formatPlace({ volume, path });
  const refuse = (state: string): WarmstartError =>
    new WarmstartError("precondition_failed", `${place} ${state}, so the condition fails and nothing was changed.`);
  if (ifAbsent && current) throw refuse("exists already");
  if (ifEtag !== undefined && current?.etag !== ifEtag)
    throw refuse(current ? `has changed: its etag is ${current.etag}` : "is not there");
}

/** A query for the `FileFacts` of a global or network volume. */
export function filesOn(volumeId: string): SQL {
  return sql`
    select path, etag, content_type as "contentType", metadata, checksum, blob_id as "blobId", b.size::float8, b.digest,
      ${isoOf(sql`modified_at`)} as "modifiedAt"
    from volume_files cross join lateral (select size, digest from blobs where id = blob_id offset 0) b
    where volume_id = ${volumeId}`;
}

export function asFile(facts: FileFacts): VolumeFile {
  const { path, size, etag, contentType = contentTypeOf(path) } = facts;
  const digest = facts.digest ?? undefined;
  const metadata = facts.metadata ?? undefined;
  const modifiedAt = new Date(facts.modifiedAt).toISOString();
  return { kind: "file", path, size, etag, digest, contentType, metadata, modifiedAt };
}

/** The files at those of these paths that have one. */
export async function filesAt(ctx: Context, volume: VolumeRow, paths: string[]): Promise<Map<string, Found>> {
  paths.forEach(checkKey);
  const found = new Map<string, Found>();
  if (volume.kind === "external") {
    ctx.memory.tally.use(volume.id, { reads: paths.length });
    await inParallel(paths, HEADS_AT_ONCE, async (path) => {
      const object = await bucketOf(ctx, volume).head(path).catch(ignoring("not_found"));
      if (object) found.set(path, { file: asFile(object) });
    });
  } else {
    const query = sql`${filesOn(volume.id)} and path = any(${arrayOf(paths, "text")})`;
    for (const row of await rows<FileFacts & Omit<Found, "file">>(ctx.db, query))
      found.set(row.path, { file: asFile(row), blobId: row.blobId, checksum: row.checksum });
  }
  return found;
}

export async function fileAt(ctx: Context, volume: VolumeRow, path: string): Promise<VolumeFile | undefined> {
  return (await filesAt(ctx, volume, [path])).get(path)?.file;
}

export async function rowsAt(db: Database, volumeId: string, paths: string[]): Promise<Map<string, FileRow>> {
  const isWanted = and(eq(volumeFiles.volumeId, volumeId), sql`path = any(${arrayOf(paths, "text")})`);
  return new Map((await db.select().from(volumeFiles).where(isWanted)).map((file) => [file.path, file]));
}
