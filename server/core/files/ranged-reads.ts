// Keeps a reader that asks for a file in ranges from getting parts of two contents (invariant 1).
//
// Clients such as s5cmd and the Run:ai streamer read a file in ranges, and say neither which content they began with
// nor which ranges belong together. Two of them on one host even send the same requests. So when the file changes,
// the readers of the old content are refused, and new ones start only once those have stopped:
//
//   old reader   [0-7] [8-15]    │    [16-23] refused
//   new reader                   │  [0-7] waits ......... [0-7] [8-15] [16-23]
//                             switch

import { type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, rows } from "../database.ts";
import { orStandby } from "../outage.ts";
import { decideByNotes } from "./noted-reads.ts";
import {
  admitFromStandby,
  type Part,
  QUIET_MS,
  REMEMBERED_MS,
  type Read,
  type Reader,
  rememberListing,
  rememberRead,
} from "./standby-reads.ts";

/** No downloader cuts a file into smaller parts. */
const SMALLEST_PART_BYTES = 2 ** 20;
/** A new reader is held this long and then told to retry, so that the few retries of stock clients outlast `QUIET_MS`. */
const HOLD_MS = 2000;
const POLL_MS = 250;
/** How often a long reply notes that it is still being sent. */
const HEARTBEAT_MS = QUIET_MS / 4;

interface Asked extends Part {
  /** By the client's clock, where it signs each request. */
  sentAt?: number;
  /** On a volume only a download that is under way is guarded. Other reads see an overwrite at once, as in any bucket. */
  isOnVolume?: boolean;
  /** The file's time, if the reader may have learnt of the file from a listing. */
  modifiedAt?: string;
}

/** What the same key, program and host have asked of this file. */
interface Progress {
  etag: string;
  bytesLeft: number;
  openReplies: number;
  quietMs: number;
  /** Set while a reader of earlier content may still come back. */
  abandoned?: { byClient: number | null } | null;
}

/** `switch` serves, and from then on counts for the new content. `pass` serves, and counts nothing. */
type Decision = "serve" | "switch" | "pass" | "wait" | "refuse";

function isUnfinished({ bytesLeft, openReplies }: Progress): boolean {
  return bytesLeft > 0 || openReplies > 0;
}

function isUnderWay({ bytesLeft, openReplies, quietMs }: Progress): boolean {
  return quietMs < QUIET_MS && (bytesLeft !== 0 || openReplies > 0);
}

function decide(progress: Progress, { etag, size, range, sentAt }: Asked): Decision {
  const goesOn = range !== undefined && range.offset > 0;
  if (progress.etag === etag) {
    if (!goesOn || !progress.abandoned) return "serve";
    const wasSentBefore = sentAt !== undefined && sentAt < (progress.abandoned.byClient ?? 0);
    // More than the new readers have left to read can only be an old reader's.
    return wasSentBefore || range.length > progress.bytesLeft ? "refuse" : "serve";
  }
  if (goesOn) return progress.quietMs < (isUnfinished(progress) ? REMEMBERED_MS : QUIET_MS) ? "refuse" : "switch";
  if (progress.quietMs >= QUIET_MS || (progress.bytesLeft === 0 && progress.openReplies === 0)) return "switch";
  if (range?.length === size) return "pass";
  // rclone asks for its ranges in any order, so this may be the last that an old reader lacks.
  return range && progress.bytesLeft < 0 ? "refuse" : "wait";
}

/** Wraps the bytes of an admitted range, so that the reply is known to have ended. */
export type Follow = (bytes: ByteStream) => ByteStream;

function hasChanged({ path }: Read): WarmstartError {
  const message = `${JSON.stringify(path)} has changed since this download began, and the rest would not fit what it has.`;
  return new WarmstartError("precondition_failed", message, "Start the download again.");
}

/** Throws if the range may be the rest of a read of other content. Nothing if it need not be followed. */
export async function admitRange(ctx: Context, read: Read, asked: Asked): Promise<Follow | undefined> {
  if (asked.isOnVolume) return admitByRows(ctx, read, asked);
  const follow = await orStandby(
    ctx,
    () => admitByRows(ctx, read, asked),
    async () => {
      if (!(await admitFromStandby(ctx, read, asked))) throw hasChanged(read);
      return undefined;
    },
  );
  // A read of the whole file passes whatever else its host is reading, and says nothing of that.
  if (asked.range?.length !== asked.size) rememberRead(ctx, read, asked);
  return follow;
}

async function admitByRows(ctx: Context, read: Read, asked: Asked): Promise<Follow | undefined> {
  const { db } = ctx;
  const { etag, size, range, modifiedAt } = asked;
  if (range?.offset === 0 && modifiedAt && (await isFromOldListing(db, read, modifiedAt))) throw hasChanged(read);
  const isRandomAccess = asked.isOnVolume && (range?.length ?? 0) < SMALLEST_PART_BYTES;
  if (isRandomAccess && (size <= SMALLEST_PART_BYTES || range?.offset === 0)) return undefined;

  for (const arrivedAt = ctx.now(); ; ) {
    const progress = await progressOf(db, read);
    if (progress && asked.isOnVolume && progress.etag !== etag && !isUnderWay(progress)) {
      await forgetRead(db, read);
      continue;
    }
    if (!progress && isRandomAccess) return undefined;
    if (!progress && range?.offset && (await isBegunElsewhere(db, read, etag))) throw hasChanged(read);
    let decision = progress ? decide(progress, asked) : "serve";
    if (decision !== "refuse" && !asked.isOnVolume) {
      const isCounted = progress?.etag === etag && range?.offset && range.length <= progress.bytesLeft;
      decision = (await decideByNotes(ctx, read, asked, isCounted ? progress.quietMs : undefined)) ?? decision;
    }
    if (decision === "refuse") throw hasChanged(read);
    if (decision === "pass") return undefined;
    if (progress && decision === "switch") {
      // The client's next request is signed after this wait, and its clock is read in whole seconds.
      const sentAt = asked.sentAt && asked.sentAt + Math.floor((ctx.now() - arrivedAt) / 1000) * 1000;
      await switchContent(db, read, progress, { ...asked, sentAt });
    } else if (decision === "wait") {
      if (progress && progress.etag !== etag) await updateRead(db, read, progress.etag, sql`is_outdated = true`);
      const message = `${JSON.stringify(read.path)} has changed, and this host is still reading what it was.`;
      if (ctx.now() - arrivedAt > HOLD_MS) throw new WarmstartError("unavailable", message, "Try again shortly.");
      await sleep(POLL_MS);
    } else if (await countRequest(db, read, asked)) {
      return (bytes) => followed(ctx, read, asked, bytes);
    }
  }
}

/** Notes a reply's progress. An unreachable database breaks no reply, since no new reader is admitted meanwhile. */
async function* followed(ctx: Context, read: Read, { etag, size, range }: Asked, bytes: ByteStream): ByteStream {
  const note = (changes: SQL, where: SQL): Promise<boolean> =>
    updateRead(ctx.db, read, etag, changes, where).catch(() => true);
  let [left, notedAt] = [range?.length ?? 0, ctx.now()];
  for await (const piece of bytes) {
    left -= piece.length;
    // Before the last piece, after which the edge runtime may run nothing more.
    if (left === 0) await note(sql`active_at = now(), open_replies = open_replies - 1`, sql`open_replies > 0`);
    else if (ctx.now() - notedAt > HEARTBEAT_MS) {
      notedAt = ctx.now();
      // A reply must stop once a reader of the new content waits for it, unless it is the whole file.
      const mayGoOn = await note(sql`active_at = now()`, sql`not is_outdated`);
      if (!mayGoOn && range?.length !== size) throw hasChanged(read);
    }
    yield piece;
  }
}

// The rows of `ranged_reads`. They are in the database because a reader's ranges go to any of the service's processes.

const isOf = ({ keyId, program, host }: Reader): SQL =>
  sql`key_id = ${keyId} and program = ${program} and host = ${host}`;

const isRow = (read: Read): SQL => sql`${isOf(read)} and path = ${read.path}`;

async function givesRow(db: Database, query: SQL): Promise<boolean> {
  return (await rows(db, query)).length > 0;
}

/** Changes the row, unless it has switched to other content. False if nothing was changed. */
function updateRead(db: Database, read: Read, etag: string, changes: SQL, where: SQL = sql`true`): Promise<boolean> {
  const isWanted = sql`${isRow(read)} and etag = ${etag} and ${where}`;
  return givesRow(db, sql`update ranged_reads set ${changes} where ${isWanted} returning 1`);
}

async function progressOf(db: Database, read: Read): Promise<Progress | undefined> {
  const query = sql`
    select etag, bytes_left::float8 as "bytesLeft", open_replies as "openReplies",
      (extract(epoch from now() - active_at) * 1000)::float8 as "quietMs",
      case when abandoned_at > ${fromNow(-REMEMBERED_MS)}
        then json_build_object('byClient', extract(epoch from abandoned_by_client) * 1000) end as abandoned
    from ranged_reads where ${isRow(read)}`;
  return (await rows<Progress>(db, query))[0];
}

/** Counts a request for the content that the row has, or makes the row. False if it has switched meanwhile. */
async function countRequest(db: Database, read: Read, { etag, size, range }: Asked): Promise<boolean> {
  const left = range ? (range.offset === 0 ? size : 0) - range.length : 0;
  const counting = sql`
    insert into ranged_reads as known (key_id, program, host, path, etag, bytes_left, open_replies)
    values (${read.keyId}, ${read.program}, ${read.host}, ${read.path}, ${etag}, ${left}, ${range ? 1 : 0})
    on conflict (key_id, program, host, path) do update set
      bytes_left = known.bytes_left + excluded.bytes_left, open_replies = known.open_replies + excluded.open_replies,
      is_outdated = false, active_at = now(), started_at = ${range?.offset ? sql`known.started_at` : sql`now()`}
    where known.etag = excluded.etag returning 1`;
  return givesRow(db, counting);
}

/** Gives the row to new content, unless it has counted another request since it was looked at. */
async function switchContent(db: Database, read: Read, seen: Progress, { etag, sentAt }: Asked): Promise<void> {
  const byClient = sentAt === undefined ? null : new Date(sentAt).toISOString();
  const abandoned = sql`, abandoned_at = active_at, abandoned_by_client = ${byClient}::timestamptz`;
  const reset = sql`etag = ${etag}, bytes_left = 0, open_replies = 0, is_outdated = false ${isUnfinished(seen) ? abandoned : sql``}`;
  const isAsSeen = sql`bytes_left = ${seen.bytesLeft} and open_replies = ${seen.openReplies}`;
  await updateRead(db, read, seen.etag, reset, isAsSeen);
}

export async function forgetRead(db: Database, read: Read): Promise<void> {
  await db.execute(sql`delete from ranged_reads where ${isRow(read)}`);
}

/** Behind a gateway with several addresses, a reader's next range may seem to come from another host. */
function isBegunElsewhere(db: Database, { keyId, program, path }: Read, etag: string): Promise<boolean> {
  const others = sql`
    select from ranged_reads where key_id = ${keyId} and program = ${program} and path = ${path}
      and etag <> ${etag} and bytes_left > 0 and active_at > ${fromNow(-QUIET_MS)} limit 1`;
  return givesRow(db, others);
}

export async function noteListing(ctx: Context, reader: Reader, prefix: string): Promise<void> {
  const { keyId, program, host } = reader;
  rememberListing(ctx, reader, prefix);
  const noting = sql`
    insert into ranged_reads (key_id, program, host, path, etag) values (${keyId}, ${program}, ${host}, ${prefix}, '')
    on conflict (key_id, program, host, path) do update set started_at = now(), active_at = now() where ranged_reads.etag = ''`;
  await orStandby<unknown>(
    ctx,
    async () => ctx.db.execute(noting),
    async () => undefined,
  );
}

/** Whether the reader is working through a listing, and began before this file of it changed. */
async function isFromOldListing(db: Database, read: Read, modifiedAt: string): Promise<boolean> {
  const listedFiles = sql`
    select from ranged_reads where ${isOf(read)} and etag <> '' and starts_with(path, listing.path) and started_at > listing.started_at`;
  const outdated = sql`
    select from (
      select path, started_at from ranged_reads where ${isOf(read)} and etag = '' and starts_with(${read.path}, path)
      order by started_at desc limit 1) listing
    where listing.started_at < ${modifiedAt}::timestamptz
      and not exists (${listedFiles} and path = ${read.path})
      and exists (${listedFiles} and started_at < ${modifiedAt}::timestamptz)
      and exists (${listedFiles} and active_at > ${fromNow(-QUIET_MS)})`;
  return givesRow(db, outdated);
}
