// The rows of `ranged_reads`. They are in the database because a reader's ranges go to any of the service's processes.

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Database } from "../../database.ts";
import { fromNow, rows } from "../../database.ts";
import type { Asked, Progress } from "./decision.ts";
import { isUnfinished, QUIET_MS, REMEMBERED_MS } from "./decision.ts";

/** All that tells one reader's requests from another's. */
export interface Reader {
  keyId: string;
  program: string;
  host: string;
}

export interface Read extends Reader {
  path: string;
}

const isOf = ({ keyId, program, host }: Reader): SQL =>
  sql`key_id = ${keyId} and program = ${program} and host = ${host}`;

const isRow = (read: Read): SQL => sql`${isOf(read)} and path = ${read.path}`;

export async function progressOf(db: Database, read: Read): Promise<Progress | undefined> {
  const [progress] = await rows<Progress>(
    db,
    sql`
      select etag, bytes_left::float8 as "bytesLeft", open_replies as "openReplies",
        (extract(epoch from now() - active_at) * 1000)::float8 as "quietMs",
        case when abandoned_at > ${fromNow(-REMEMBERED_MS)}
          then json_build_object('byClient', extract(epoch from abandoned_by_client) * 1000) end as abandoned
      from ranged_reads where ${isRow(read)}`,
  );
  return progress;
}

/** Counts a request for the content that the row has, or makes the row. False if it has switched meanwhile. */
export async function countRequest(db: Database, read: Read, { etag, size, range }: Asked): Promise<boolean> {
  const left = range ? (range.offset === 0 ? size : 0) - range.length : 0;
  const counted = await rows(
    db,
    sql`
      insert into ranged_reads as known (key_id, program, host, path, etag, bytes_left, open_replies)
      values (${read.keyId}, ${read.program}, ${read.host}, ${read.path}, ${etag}, ${left}, ${range ? 1 : 0})
      on conflict (key_id, program, host, path) do update set
        bytes_left = known.bytes_left + excluded.bytes_left, open_replies = known.open_replies + excluded.open_replies,
        is_outdated = false, active_at = now(), started_at = ${range?.offset ? sql`known.started_at` : sql`now()`}
      where known.etag = excluded.etag returning 1`,
  );
  return counted.length > 0;
}

/** Gives the row to new content, unless it has counted another request since it was looked at. */
export async function switchContent(db: Database, read: Read, seen: Progress, { etag, sentAt }: Asked): Promise<void> {
  const byClient = sentAt === undefined ? null : new Date(sentAt).toISOString();
  await db.execute(sql`
    update ranged_reads set etag = ${etag}, bytes_left = 0, open_replies = 0, is_outdated = false
      ${isUnfinished(seen) ? sql`, abandoned_at = active_at, abandoned_by_client = ${byClient}::timestamptz` : sql``}
    where ${isRow(read)} and etag = ${seen.etag} and bytes_left = ${seen.bytesLeft} and open_replies = ${seen.openReplies}`);
}

export async function forgetRead(db: Database, read: Read): Promise<void> {
  await db.execute(sql`delete from ranged_reads where ${isRow(read)}`);
}

export async function markOutdated(db: Database, read: Read, etag: string): Promise<void> {
  await db.execute(sql`update ranged_reads set is_outdated = true where ${isRow(read)} and etag = ${etag}`);
}

/** Notes that a reply goes on. False if a new reader waits for it to stop. */
export async function keepActive(db: Database, read: Read, etag: string): Promise<boolean> {
  const kept = sql`update ranged_reads set active_at = now() where ${isRow(read)} and etag = ${etag} and not is_outdated`;
  return (await rows(db, sql`${kept} returning 1`)).length > 0;
}

export async function endReply(db: Database, read: Read, etag: string): Promise<void> {
  await db.execute(sql`
    update ranged_reads set open_replies = open_replies - 1, active_at = now()
    where ${isRow(read)} and etag = ${etag} and open_replies > 0`);
}

/** Behind a gateway with several addresses, a reader's next range may seem to come from another host. */
export async function isBegunElsewhere(db: Database, { keyId, program, path }: Read, etag: string): Promise<boolean> {
  const found = await rows(
    db,
    sql`
      select from ranged_reads where key_id = ${keyId} and program = ${program} and path = ${path}
        and etag <> ${etag} and bytes_left > 0 and active_at > ${fromNow(-QUIET_MS)} limit 1`,
  );
  return found.length > 0;
}

export async function noteListing(db: Database, { keyId, program, host }: Reader, prefix: string): Promise<void> {
  await db.execute(sql`
    insert into ranged_reads (key_id, program, host, path, etag) values (${keyId}, ${program}, ${host}, ${prefix}, '')
    on conflict (key_id, program, host, path) do update set started_at = now(), active_at = now() where ranged_reads.etag = ''`);
}

/** Whether the reader is working through a listing, and began before this file of it changed. */
export async function isFromOldListing(db: Database, read: Read, modifiedAt: string): Promise<boolean> {
  const listedFiles = sql`
    select from ranged_reads where ${isOf(read)} and etag <> '' and starts_with(path, listing.path) and started_at > listing.started_at`;
  const found = await rows(
    db,
    sql`
      select from (
        select path, started_at from ranged_reads where ${isOf(read)} and etag = '' and starts_with(${read.path}, path)
        order by started_at desc limit 1) listing
      where listing.started_at < ${modifiedAt}::timestamptz
        and not exists (${listedFiles} and path = ${read.path})
        and exists (${listedFiles} and started_at < ${modifiedAt}::timestamptz)
        and exists (${listedFiles} and active_at > ${fromNow(-QUIET_MS)})`,
  );
  return found.length > 0;
}
