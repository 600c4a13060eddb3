// Decides where a region reads each file from, starts fills for its misses, and counts the reads.

import { and, eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Region } from "../../../protocol/wire/accounts.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { copies } from "../../../schema/blobs.ts";
import type { Caller } from "../caller.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { findCopies } from "../copies/copies.ts";
import { TINY_BYTES } from "../copies/pulse.ts";
import { cacheFor, type Home, homeOutOfReach, orderSources } from "../copies/routing.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { addUse, type Counted, plannedRead, readKey } from "../memory/tally.ts";
import type { FileList, ListedCopy, ListedFile } from "./files.ts";

/** A network volume that a miss may fill. */
export interface Cache {
  id: string;
  store: string;
  size: number;
}

/** What a plan is about: a release or a version, once the caller has been found to have a right to it. */
export interface Target {
  accountId: string;
  release: string;
  models: MountedVersion[];
  files: FileList;
  caches: Cache[];
  /** False for a release on its way out, whose misses are not worth filling. */
  fillsMisses: boolean;
  /** True for an endpoint that has turned the compact form off. Another endpoint may have had the forms made. */
  isPlainOnly?: boolean;
  /** The release that has its deltas' bases, or `any`. A delta tells of its bases, so the caller must have a right to those. */
  earlier?: string | null;
  /** Set where the caller can read behind a fill. It names a worker key's endpoint, for which alone its tickets work. */
  follower?: Pick<Caller, "endpointId">;
  /** Its plans are kept for later requests, so each needs the stamp of its copies. */
  isRemembered?: boolean;
  homes: Home[];
  /** The stores that fail their health probe. */
  down: string[];
}

export type Routed = ListedFile & {
  usable: ListedCopy[];
  isFilling: boolean;
  /** The volume whose fill is worth reading behind. */
  behind?: Cache;
};

/** Gives each file its sources for a region, and starts the fills for its misses. Throws if one has no source. */
export async function routeFiles(
  ctx: Context,
  target: Target,
  listed: ListedFile[],
  region: Region | undefined,
): Promise<{ routed: Routed[]; counts: Counted }> {
  if (region) checkHomesAreReachable(ctx, region, target);
  const cache = target.fillsMisses ? cacheFor(ctx.configuration, region, target.caches) : undefined;
  const fitsCache = ({ size }: ListedFile): boolean => size > 0 && size <= (cache?.size ?? 0);
  const isCached = ({ volumeId }: ListedCopy): boolean => volumeId === cache?.id;
  const misses = listed.filter((file) => fitsCache(file) && !file.copies.some(isCached));
  if (cache && misses.length > 0) {
    // One fill makes the replica, however many missed. Meanwhile they read behind it, or from further away.
    const owner = { accountId: target.accountId, store: cache.store };
    const fills = misses.map(({ blobId }) => newJob("fill", { volumeId: cache.id, blobId }, owner));
    await enqueue(ctx.db, fills);
    ctx.wake();
  }
  const homeIds = target.homes.map(({ id }) => id);
  const routed = listed.map((file) => {
    const ready = file.copies.filter(({ isReady }) => isReady);
    const candidates = ready.map((copy) => ({ ...copy, isAtHome: homeIds.includes(copy.volumeId) }));
    const usable = orderSources(ctx.configuration, region, target.down, candidates);
    const isFilling = fitsCache(file) && !usable.some(isCached);
    const isFollowed = cache && isFilling && target.follower && isWorthFollowing(ctx, target, cache, file, usable[0]);
    return { ...file, usable, isFilling, behind: isFollowed ? cache : undefined };
  });
  const lost = routed.find(({ size, usable }) => size > 0 && usable.length === 0);
  if (lost) throw await noGoodCopy(ctx, lost);
  return { routed, counts: countsOf(routed, cache) };
}

function isWorthFollowing(
  { configuration }: Context,
  { down }: Target,
  { store }: Cache,
  { size }: ListedFile,
  nearest?: ListedCopy,
): boolean {
  const isInRegion = regionOfStore(configuration, nearest?.store ?? null) === regionOfStore(configuration, store);
  return size > TINY_BYTES && !down.includes(store) && !isInRegion;
}

/** A read counts for the file's first source or the fill that it follows, and for the region's cache, whether or not that has the file yet. */
function countsOf(files: Routed[], cache: Cache | undefined): Counted {
  const counted: Counted = { reads: [], uses: new Map() };
  for (const { blobId, size, usable, behind } of files) {
    const [first] = usable;
    if (!first) continue;
    for (const id of new Set([cache?.id, first.role === "replica" ? first.volumeId : undefined]))
      if (id) counted.reads.push(readKey(id, blobId));
    addUse(counted.uses, behind?.id ?? first.volumeId, plannedRead(size));
    if (cache) addUse(counted.uses, cache.id, first.store === cache.store ? { hitBytes: size } : { missBytes: size });
  }
  return counted;
}

/** Whatever a worker key resolves counts for its endpoint. */
export function countResolve(
  ctx: Context,
  { reads, uses }: Counted,
  pulledRelease?: string,
  endpoint = ctx.request?.caller?.endpoint,
): void {
  const { tally } = ctx.memory;
  ctx.pacer?.noteResolve();
  tally.count(reads, pulledRelease);
  for (const [volumeId, use] of uses) {
    tally.use(volumeId, use);
    if (endpoint) addUse(tally.endpointUses, `${volumeId} ${endpoint}`, use);
  }
}

function checkHomesAreReachable({ configuration }: Context, region: Region, { homes, caches }: Target): void {
  const home = homeOutOfReach(configuration, region, homes, caches);
  if (!home) return;
  const there = regionOfStore(configuration, home.store);
  throw new WarmstartError(
    "out_of_reach",
    `The model "${home.model}" has its home on the network volume "${home.name}" in ${there}, which cannot be read from ${region.name}.`,
    `Keep replicas there: warmstart deploy ENDPOINT --regions ${there},${region.name}. Or publish it under a new name with --volume global.`,
  );
}

async function noGoodCopy({ db }: Context, { path, blobId }: ListedFile): Promise<WarmstartError> {
  const [damaged] = await findCopies(db, and(eq(copies.blobId, blobId), eq(copies.state, "damaged")));
  const hint = damaged?.copy.object
    ? "Publish the model again, or put the object back as it was."
    : "It is restored by itself if any region has a good replica. If none has, publish the model again.";
  const why = damaged?.copy.problem ? `: ${damaged.copy.problem}` : "";
  const message = `No good copy of ${JSON.stringify(path)} can be read from here${why}.`;
  return new WarmstartError("no_good_copy", message, hint);
}
