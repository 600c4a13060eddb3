// Keeps a reader that asks for a file in ranges from getting parts of two contents (invariant 1).

import { WarmstartError } from "../../../../protocol/errors.ts";
import { sleep } from "../../../../protocol/waiting.ts";
import type { ByteStream } from "../../../stores/store.ts";
import type { Context } from "../../context.ts";
import type { Asked } from "./decision.ts";
import { decide, isUnderWay, QUIET_MS } from "./decision.ts";
import type { Read } from "./progress.ts";
import {
  countRequest,
  endReply,
  forgetRead,
  isBegunElsewhere,
  isFromOldListing,
  keepActive,
  markOutdated,
  progressOf,
  switchContent,
} from "./progress.ts";

/** No downloader cuts a file into smaller parts. */
const SMALLEST_PART_BYTES = 2 ** 20;
/** A new reader is held this long and then told to retry, so that the few retries of stock clients outlast `QUIET_MS`. */
const HOLD_MS = 2000;
const POLL_MS = 250;
/** How often a long reply says that it goes on. */
const HEARTBEAT_MS = QUIET_MS / 4;

export interface RangeRequest extends Asked {
  /** On a volume only a download that is under way is guarded. Other reads see an overwrite at once, as in any bucket. */
  isOnVolume?: boolean;
  /** Given where the reader may have the file's name from a listing. */
  modifiedAt?: string;
}

/** Wraps the bytes of an admitted range, so that the reply is known to have ended. */
export type Follow = (bytes: ByteStream) => ByteStream;

function hasChanged({ path }: Read): WarmstartError {
  return new WarmstartError(
    "precondition_failed",
    `${JSON.stringify(path)} has changed since this download began, and the rest would not fit what it has.`,
    "Start the download again.",
  );
}

function isStillRead(read: Read): WarmstartError {
  return new WarmstartError(
    "unavailable",
    `${JSON.stringify(read.path)} has changed, and this host is still reading what it was.`,
    "Try again shortly.",
  );
}

/** Throws if the range may be the rest of a read of other content. Nothing if it need not be followed. */
export async function admitRange(ctx: Context, read: Read, asked: RangeRequest): Promise<Follow | undefined> {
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
    const decision = progress ? decide(progress, asked) : "serve";
    if (decision === "refuse") throw hasChanged(read);
    if (decision === "pass") return undefined;
    if (progress && decision === "switch") {
      // The client's next request is signed after this wait, and its clock is read in whole seconds.
      const sentAt = asked.sentAt && asked.sentAt + Math.floor((ctx.now() - arrivedAt) / 1000) * 1000;
      await switchContent(db, read, progress, { ...asked, sentAt });
    } else if (progress && decision === "wait") {
      await markOutdated(db, read, progress.etag);
      if (ctx.now() - arrivedAt > HOLD_MS) throw isStillRead(read);
      await sleep(POLL_MS);
    } else if (await countRequest(db, read, asked)) {
      return (bytes) => followed(ctx, read, asked, bytes);
    }
  }
}

/** A database that is away ends no reply: it admits no new reader either. */
async function* followed(ctx: Context, read: Read, { etag, size, range }: Asked, bytes: ByteStream): ByteStream {
  let [left, notedAt] = [range?.length ?? 0, ctx.now()];
  for await (const piece of bytes) {
    left -= piece.length;
    // Before the last piece, after which the edge runtime may run nothing more.
    if (left === 0) await endReply(ctx.db, read, etag).catch(() => {});
    else if (ctx.now() - notedAt > HEARTBEAT_MS) {
      notedAt = ctx.now();
      const mayGoOn = await keepActive(ctx.db, read, etag).catch(() => true);
      if (!mayGoOn && range?.length !== size) throw hasChanged(read);
    }
    yield piece;
  }
}
