// While the database is away, this stands in for `ranged-reads.ts`. It knows of the reads under a tag that were unfinished
// when the endpoint last changed, and of those that this process has seen since. That is all that matters while no
// process has the database, since nothing switches then. One that is cut off alone leaves the doubtful ranges to the others.

import type { ByteRange } from "../../../protocol/checksums.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { Context } from "../context.ts";
import { notInStandby, type StandbyEndpoint, standbyEndpoint } from "../standby/reading.ts";

/** Readers that have been silent for this long are taken to have stopped. It is the longest that a new one waits. */
export const QUIET_MS = 10_000;
/** For this long, a reader that had only paused is still refused. */
export const REMEMBERED_MS = 3600_000;
/** A switch that a job makes is in the standby about two seconds later. */
const ROLLOUT_LAG_MS = 3000;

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
export function rememberRead(
  { memory, now }: Context,
  read: Read,
  { etag, size, range }: Asked,
  isFromStandby: boolean,
): void {
  const key = readerIn(read) + read.path;
  const last = memory.standby.lastReads.get(key);
  const before = last?.etag === etag ? Math.max(0, last.bytesLeft) : 0;
  const bytesLeft = range ? (range.offset === 0 ? size : before) - range.length : before;
  memory.standby.lastReads.set(key, { etag, at: now(), bytesLeft, isFromStandby });
}

/**
 * Whether the reader may have been in the middle of other content when this process's outage ended. One that it has not
 * seen may have begun at another process, and a rollout that the outage held up switches as soon as that is over.
 */
export function mayHaveBegunInOutage({ memory, now }: Context, read: Read, { etag, modifiedAt }: Asked): boolean {
  const last = memory.standby.lastReads.get(readerIn(read) + read.path);
  const outage = memory.outage.last;
  if (!last)
    return outage !== undefined && now() - outage.until < QUIET_MS && Date.parse(modifiedAt ?? "") > outage.since;
  return last.isFromStandby && last.etag !== etag && last.bytesLeft > 0 && now() - last.at < REMEMBERED_MS;
}

export function rememberListing({ memory, now }: Context, reader: Omit<Read, "path">, prefix: string): void {
  memory.standby.lastListings.set(readerIn(reader), { prefix, at: now() });
}

function isRollingOut({ releases }: StandbyEndpoint): boolean {
  return releases.some(({ state }) => state === "warming");
}

/** Whether the endpoint has lately been changed by a process that had the database while this one had not. */
function isChangedByOthers({ memory, now }: Context, { madeAt }: StandbyEndpoint): boolean {
  return madeAt > Math.max(memory.outage.current?.since ?? now(), now() - REMEMBERED_MS);
}

/** False if the range may belong to a read of other content. Throws if it has to wait, or to go to another process. */
export async function fitsEarlierReads(ctx: Context, read: Read, asked: Asked): Promise<boolean> {
  const { etag, size, range } = asked;
  const caller = ctx.request?.caller;
  if (!caller?.endpoint) throw notInStandby("this read");
  const endpoint = await standbyEndpoint(ctx, caller, caller.endpoint);
  const { unfinishedReads, switchedAt, madeAt } = endpoint;
  const { lastReads, lastListings } = ctx.memory.standby;
  const name = JSON.stringify([read.keyId, read.program, read.host, read.path]);
  const recorded = unfinishedReads.find((each) => JSON.stringify(each.slice(0, 4)) === name)?.[4];
  const own = lastReads.get(readerIn(read) + read.path);
  // The later of the two counts: the reader may since have begun other content at another process.
  const last = own && (recorded === undefined || own.at > madeAt) ? own : undefined;
  const known = last?.etag ?? recorded;
  const isPart = range !== undefined && range.length < size;
  const goesOn = range !== undefined && range.offset > 0;
  const inDoubt = (): Error => notInStandby(`which version of ${JSON.stringify(read.path)} this download is of`);

  if (goesOn && known !== undefined) return known === etag;
  // The others would not know of this download when they switch.
  if (isPart && isRollingOut(endpoint) && isChangedByOthers(ctx, endpoint)) throw inDoubt();
  if (known === etag) return true;

  const listing = lastListings.get(readerIn(read));
  // A switch's time is rounded up to a second.
  const wasListedBefore = listing && read.path.startsWith(listing.prefix) && listing.at < (switchedAt ?? 0) - 1000;
  if (range && wasListedBefore && ctx.now() - (switchedAt ?? 0) < QUIET_MS) return false;
  if (goesOn) {
    // It began at another process, perhaps after a switch that is still on its way to this one.
    if (isRollingOut(endpoint)) await sleep(ROLLOUT_LAG_MS);
    if (isChangedByOthers(ctx, await standbyEndpoint(ctx, caller, caller.endpoint, 0))) throw inDoubt();
    return true;
  }
  const mayBeReading = last ? last.bytesLeft > 0 : known !== undefined;
  if (mayBeReading && range?.length !== size && ctx.now() - (last?.at ?? switchedAt ?? 0) < QUIET_MS)
    throw notInStandby(`whether this host is still reading what ${JSON.stringify(read.path)} was`);
  return true;
}
