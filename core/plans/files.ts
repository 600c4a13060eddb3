import { type SQL, sql } from "drizzle-orm";
import type { FileKind } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import type { Matcher } from "../../protocol/globs.ts";
import { isNarrowed, selector } from "../../protocol/globs.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { TOP_PACK } from "../../protocol/paths.ts";
import type { ResolveRequest } from "../../protocol/wire/plans.ts";
import type { CopyRow } from "../../schema/blobs.ts";
import { STANDING } from "../../schema/blobs.ts";
import type { Located } from "../blobs/objects.ts";
import { arrayOf, type Database, preparedRows, rows } from "../database.ts";
import type { Registered } from "../volumes/buckets.ts";
import { outOfHubLayout } from "./hub-layout.ts";

/** A user's bucket can have one content under thousands of keys. A plan names a few, and the next ones if those are lost. */
const MOST_OBJECTS = sql.raw("3");

export interface ListedCopy extends Pick<CopyRow, "id" | "role" | "object" | "volumeId"> {
  isReady: boolean;
  store: string | null;
  /** Set in a user's bucket. */
  registered: Registered | null;
}

export interface ListedFile {
  path: string;
  kind: FileKind;
  blobId: string;
  size: number;
  digest: string;
  blockSums: Uint8Array;
  chunkSums: Uint8Array | null;
  copies: ListedCopy[];
}

/** The files of a release or of a version, as a subquery with the columns `path`, `kind` and `blob_id`. */
export type FileList = SQL;

/**
 * One page of the files that a request selects, each with its copies. It takes one statement however many files
 * there are, and one more if there are globs to match.
 */
export async function listPage(
  db: Database,
  list: FileList,
  request: ResolveRequest,
  after: string,
): Promise<{ files: ListedFile[]; isLast: boolean }> {
  const named = request.paths ? sql`and path = any(${arrayOf(request.paths, "text")})` : sql``;
  let wanted = sql`path > ${after} ${named}`;
  if (isNarrowed(request)) {
    const all = await rows<{ path: string }>(db, sql`select path from (${list}) f where ${wanted} order by path`);
    const matching = all.map(({ path }) => path).filter(selectorOf(request));
    wanted = sql`path = any(${arrayOf(matching.slice(0, PAGE_FILES + 1), "text")})`;
  }
  const files = await preparedRows<ListedFile>(
    db,
    sql`
      select f.path, f.kind, b.id as "blobId", b.size::float8, b.digest, b.block_sums as "blockSums",
        ${request.chunks ? sql`b.chunk_sums` : sql`null::bytea`} as "chunkSums", (
        select coalesce(json_agg(json_build_object(
          'id', c.id, 'role', c.role, 'isReady', c.state = 'ready', 'volumeId', v.id, 'store', v.store, 'object', c.object,
          'registered', case when v.store is null then
            json_build_object('id', v.id, 'bucket', v.bucket, 'sealedSecret', v.sealed_secret) end
        ) order by c.created_at desc), '[]')
        from (
          select *, row_number() over (partition by volume_id order by created_at desc) as nth
          from copies where blob_id = b.id and state in ${STANDING}
        ) c join volumes v on v.id = c.volume_id where nth <= ${MOST_OBJECTS}
      ) as copies
      from (select * from (${list}) f where ${wanted} order by path limit ${PAGE_FILES + 1}) f
      join blobs b on b.id = f.blob_id
      order by f.path`,
  );
  if (request.paths && request.purpose !== "list" && !isNarrowed(request) && after === "")
    checkAllFound(request.paths, files);
  return { files: files.slice(0, PAGE_FILES), isLast: files.length <= PAGE_FILES };
}

/** Globs mean the same in every layout. */
export function selectorOf(request: ResolveRequest): Matcher {
  const isSelected = selector(request);
  return request.layout ? (path) => isSelected(outOfHubLayout(path) || TOP_PACK) : isSelected;
}

function checkAllFound(paths: string[], files: ListedFile[]): void {
  const found = new Set(files.map(({ path }) => path));
  const lacking = paths.find((path) => !found.has(path));
  if (lacking !== undefined) {
    throw new WarmstartError(
      "not_found",
      `There is no file ${JSON.stringify(lacking)}.`,
      "`warmstart model show` lists a model's files.",
    );
  }
}

export function locate(copy: ListedCopy): Located {
  return {
    copy,
    volume: { id: copy.volumeId, bucket: null, sealedSecret: null, ...copy.registered, store: copy.store },
  };
}
