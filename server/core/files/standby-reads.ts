// While the database is away, this stands in for `ranged-reads.ts`. It knows of the reads under a tag that were unfinished
// when the endpoint last changed, of those that this process has seen since, and of those that left a note. Each read
// that it admits leaves one, so that processes which still have the database know of it too (`noted-reads.ts`).

import type { ByteRange } from "../../../protocol/checksums.ts";
import type { Context } from "../context.ts";
import { lastNote, leaveNote } from "../standby/read-notes.ts";
import { notInStandby, type StandbyEndpoint, standbyEndpoint } from "../standby/reading.ts";

/** Readers that have been silent for this long are taken to have stopped. It is the longest that a new one waits. */
export const QUIET_MS = 10_000;
/** For this long, a reader that had only paused is still refused. */
export const REMEMBERED_MS = 3600_000;

/** All that tells one reader's requests from another's. */
export interface Reader {
  keyId: string;
  program: string;
  host: string;
}

export interface Read extends Reader {
  path: string;
}

export interface Part {
  etag: string;
  size: number;
  /** Left out for a HEAD. */
  range?: ByteRange;
}

const readerIn = ({ keyId, program, host }: Reader): string => JSON.stringify([keyId, program, host]);

export const nameOf = ({ keyId, program, host, path }: Read): string => JSON.stringify([keyId, program, host, path]);

/** Called for every admitted request, so that a process knows its own readers when an outage begins. */
export function rememberRead({ memory, now }: Context, read: Read, { etag, size, range }: Part): void {
  const last = memory.standby.lastReads.get(nameOf(read));
  const before = last?.etag === etag ? Math.max(0, last.bytesLeft) : 0;
  const bytesLeft = range ? (range.offset === 0 ? size : before) - range.length : before;
  memory.standby.lastReads.set(nameOf(read), { etag, at: now(), bytesLeft });
}

export function rememberListing({ memory, now }: Context, reader: Reader, prefix: string): void {
  memory.standby.lastListings.set(readerIn(reader), { prefix, at: now() });
}

/** Whether a process with the database may have served other content than the standby does. */
function mayHaveSwitched({ memory, now }: Context, { releases, isFallenBack, madeAt }: StandbyEndpoint): boolean {
  const isChangedByOthers = madeAt > Math.max(memory.outage.current?.since ?? now(), now() - REMEMBERED_MS);
  return isFallenBack || isChangedByOthers || releases.some(({ state }) => state === "warming");
}

/** False if the range may belong to a read of other content. Throws if it has to wait, or to go to another process. */
export async function admitFromStandby(ctx: Context, read: Read, asked: Part): Promise<boolean> {
  if (!(await fitsEarlierReads(ctx, read, asked))) return false;
  const { etag, size, range } = asked;
  if (!range) return true;
  const own = ctx.memory.standby.lastReads.get(nameOf(read));
  const hasStart = range.offset === 0 || (own?.etag === etag && own.bytesLeft > 0);
  await leaveNote(ctx, nameOf(read), { etag, hasStart }, QUIET_MS).catch((error: unknown) => {
    // A whole file needs its note only if the reply breaks, which is no reason to stop a cold start.
    if (range.length < size) throw error;
  });
  return true;
}

async function fitsEarlierReads(ctx: Context, read: Read, { etag, size, range }: Part): Promise<boolean> {
  const caller = ctx.request?.caller;
  if (!caller?.endpoint) throw notInStandby("this read");
  const endpoint = await standbyEndpoint(ctx, caller, caller.endpoint);
  const { unfinishedReads, madeAt } = endpoint;
  const switchedAt = endpoint.switchedAt ?? 0;
  const { lastReads, lastListings } = ctx.memory.standby;
  const isRecent = (time: number): boolean => ctx.now() - time < QUIET_MS;
  const isWhole = range?.length === size;
  const goesOn = range !== undefined && range.offset > 0;

  const name = nameOf(read);
  const own = lastReads.get(name);
  const isOwn = own?.etag === etag && isRecent(own.at);
  const note = !isOwn && !isWhole && (goesOn || isRecent(switchedAt)) ? await lastNote(ctx, name, 0) : undefined;
  const unfinished = unfinishedReads.find((each) => JSON.stringify(each.slice(0, 4)) === name)?.[4];
  const recorded = unfinished === undefined ? undefined : { etag: unfinished, at: madeAt };
  // The latest counts: the reader may since have begun other content at another process.
  const [last] = [own, note, recorded].flatMap((each) => each ?? []).sort((a, b) => b.at - a.at);
  if (last?.etag === etag) return true;
  if (last && goesOn) return false;

  const listing = lastListings.get(readerIn(read));
  // A switch's time is rounded up to a second.
  const wasListedBefore = listing && read.path.startsWith(listing.prefix) && listing.at < switchedAt - 1000;
  if (range && wasListedBefore && isRecent(switchedAt)) return false;
  if (goesOn && mayHaveSwitched(ctx, endpoint))
    throw notInStandby(`which version of ${JSON.stringify(read.path)} this download is of`);
  if (!last || isWhole) return true;
  // rclone asks for its ranges in any order, so this may be the last that an old reader lacks.
  if (range && last === note && !note.hasStart) return false;
  if (last === own ? own.bytesLeft > 0 && isRecent(own.at) : isRecent(switchedAt))
    throw notInStandby(`whether this host is still reading what ${JSON.stringify(read.path)} was`);
  return true;
}
