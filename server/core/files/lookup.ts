import { and, eq, type SQL, sql } from "drizzle-orm";
import { lookup } from "mrmime";
import { inParallel } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { checkKey } from "../../../protocol/paths.ts";
import { formatPlace, type Place } from "../../../protocol/places.ts";
import type { Condition, VolumeFile } from "../../../protocol/wire/files.ts";
import { type FileRow, volumeFiles } from "../../../schema/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { BucketObject } from "../../stores/bucket.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { bucketOf } from "../volumes/buckets.ts";

export function checkCondition(
  place: Place,
  current: { etag: string } | undefined,
  { ifAbsent, ifEtag }: Condition,
): void {
  const refuse = (state: string): WarmstartError =>
    new WarmstartError(
      "precondition_failed",
      `${formatPlace(place)} ${state}, so the condition fails and nothing was changed.`,
    );
  if (ifAbsent && current) throw refuse("exists already");
  if (ifEtag !== undefined && current?.etag !== ifEtag)
    throw refuse(current ? `has changed: its etag is ${current.etag}` : "is not there");
}

/** A file of a global or network volume, as SQL gives it. */
export interface Listed extends Pick<FileRow, "path" | "etag" | "contentType" | "metadata" | "checksum" | "blobId"> {
  size: number;
  digest: string | null;
  modifiedMs: number;
}

/** What `ls` has to say of a file, and its blob if it is not in a user's bucket. */
export interface Found {
  file: VolumeFile;
  blobId?: string;
  checksum?: FileRow["checksum"];
}

/** What a client has put in an object's metadata, when it copied the file to a user's bucket. */
export const DIGEST_METADATA = "warmstart-digest";

/** The edge runtime holds those back that it cannot have in flight. */
const HEADS_AT_ONCE = 16;

export function contentTypeOf(path: string): string {
  // Its table is a plain object, so it also finds something for a file named `constructor`.
  const type: unknown = lookup(path);
  return typeof type === "string" ? type : "application/octet-stream";
}

export function noSuchFile(place: Place): WarmstartError {
  return new WarmstartError(
    "not_found",
    `There is no file ${formatPlace(place)}.`,
    "`warmstart ls` lists a volume's files.",
  );
}

export function filesOn(volumeId: string): SQL {
  return sql`
    select path, etag, content_type as "contentType", metadata, checksum, blob_id as "blobId", b.size::float8, b.digest,
      (extract(epoch from modified_at) * 1000)::float8 as "modifiedMs"
    from volume_files cross join lateral (select size, digest from blobs where id = blob_id offset 0) b
    where volume_id = ${volumeId}`;
}

export function fromRow({ path, size, etag, digest, contentType, metadata, modifiedMs }: Listed): VolumeFile {
  const modifiedAt = new Date(modifiedMs).toISOString();
  return {
    kind: "file",
    path,
    size,
    etag,
    digest: digest ?? undefined,
    contentType,
    metadata: metadata ?? undefined,
    modifiedAt,
  };
}

export function fromObject({
  path,
  size,
  etag,
  contentType = contentTypeOf(path),
  metadata,
  modifiedAt,
}: BucketObject): VolumeFile {
  return { kind: "file", path, size, etag, contentType, metadata, modifiedAt: modifiedAt.toISOString() };
}

/** The files at those of these paths that have one. */
export async function filesAt(ctx: Context, volume: VolumeRow, paths: string[]): Promise<Map<string, Found>> {
  paths.forEach(checkKey);
  const found = new Map<string, Found>();
  if (volume.kind === "external") {
    ctx.memory.tally.use(volume.id, { reads: paths.length });
    await inParallel(paths, HEADS_AT_ONCE, async (path) => {
      const object = await bucketOf(ctx, volume).head(path).catch(ignoring("not_found"));
      if (object) found.set(path, { file: fromObject(object) });
    });
  } else {
    const listed = await rows<Listed>(ctx.db, sql`${filesOn(volume.id)} and path = any(${arrayOf(paths, "text")})`);
    for (const row of listed) found.set(row.path, { file: fromRow(row), blobId: row.blobId, checksum: row.checksum });
  }
  return found;
}

export async function rowsAt(db: Database, volumeId: string, paths: string[]): Promise<Map<string, FileRow>> {
  const found = await db
    .select()
    .from(volumeFiles)
    .where(and(eq(volumeFiles.volumeId, volumeId), sql`path = any(${arrayOf(paths, "text")})`));
  return new Map(found.map((file) => [file.path, file]));
}
