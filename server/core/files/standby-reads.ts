// While the database is away, this stands in for `ranged-reads.ts`. It knows of the reads under a tag that were unfinished
// when the endpoint last changed, and of those that this process has seen since.

import type { ByteRange } from "../../../protocol/checksums.ts";
import type { Context } from "../context.ts";
import { notInStandby, standbyEndpoint } from "../standby/reading.ts";

interface Read {
  keyId: string;
  program: string;
  host: string;
  path: string;
}

interface Asked {
  etag: string;
  size: number;
  range?: ByteRange;
  modifiedAt?: string;
}

const readerIn = ({ keyId, program, host }: Omit<Read, "path">): string => JSON.stringify([keyId, program, host]);

/** Called for every admitted request, so that a process knows its own readers when an outage begins. */
export function rememberRead({ memory, now }: Context, read: Read, { etag, size, range }: Asked): void {
  const key = readerIn(read) + read.path;
  const last = memory.standby.lastReads.get(key);
  const before = last?.etag === etag ? Math.max(0, last.bytesLeft) : 0;
  const bytesLeft = range ? (range.offset === 0 ? size : before) - range.length : before;
  memory.standby.lastReads.set(key, { etag, at: now(), bytesLeft });
}

export function rememberListing({ memory, now }: Context, reader: Omit<Read, "path">, prefix: string): void {
  memory.standby.lastListings.set(readerIn(reader), { prefix, at: now() });
}

/** False if the range may belong to a read of other content. Throws if a new read has to wait for an old one to stop. */
export async function fitsEarlierReads(ctx: Context, read: Read, asked: Asked, quietMs: number): Promise<boolean> {
  const { etag, size, range } = asked;
  const caller = ctx.request?.caller;
  if (!caller?.endpoint) throw notInStandby("this read");
  const { unfinishedReads, switchedAt } = await standbyEndpoint(ctx, caller, caller.endpoint);
  const { lastReads, lastListings } = ctx.memory.standby;
  const last = lastReads.get(readerIn(read) + read.path);
  const name = JSON.stringify([read.keyId, read.program, read.host, read.path]);
  const recorded = unfinishedReads.find((each) => JSON.stringify(each.slice(0, 4)) === name)?.[4];
  if ((last?.etag ?? recorded) === etag) return true;

  const listing = lastListings.get(readerIn(read));
  // A switch's time is rounded up to a second.
  const wasListedBefore = listing && read.path.startsWith(listing.prefix) && listing.at < (switchedAt ?? 0) - 1000;
  if (range && wasListedBefore && ctx.now() - (switchedAt ?? 0) < quietMs) return false;
  if (!last && recorded === undefined) return true;
  if (range && range.offset > 0) return false;
  const mayBeReading = last ? last.bytesLeft > 0 : true;
  if (mayBeReading && range?.length !== size && ctx.now() - (last?.at ?? switchedAt ?? 0) < quietMs)
    throw notInStandby(`whether this host is still reading what ${JSON.stringify(read.path)} was`);
  return true;
}
