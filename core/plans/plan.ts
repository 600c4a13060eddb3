import { and, eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import type { Region } from "../../protocol/wire/accounts.ts";
import type { MountedVersion, Plan, PlanFile, ResolveRequest } from "../../protocol/wire/plans.ts";
import { copies } from "../../schema/blobs.ts";
import type { Signing } from "../../stores/store.ts";
import { findCopies } from "../blobs/copies.ts";
import { findRegion, regionHint, regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { type ReadKey, readKey } from "../memory/tally.ts";
import type { Use } from "../usage/counts.ts";
import { addUse, plannedRead } from "../usage/counts.ts";
import { readCursor, writeCursor } from "./cursor.ts";
import { type FileList, type ListedCopy, type ListedFile, listPage, locate } from "./files.ts";
import type { Home } from "./routing.ts";
import { cacheFor, homeOutOfReach, orderSources } from "./routing.ts";
import { signingAt, sourceOf } from "./signing.ts";

/** A network volume that a miss may fill. */
export interface Cache {
  id: string;
  store: string;
  size: number;
}

/** The caches of the row in `endpoints` that is called `e`, as a subquery. */
export const CACHES = sql`(
  select coalesce(json_agg(json_build_object('id', v.id, 'store', v.store, 'size', v.size)), '[]')
  from attachments a join volumes v on v.id = a.volume_id where a.endpoint_id = e.id)`;

/** What a plan is about: a release or a version, once the caller has been found to have a right to it. */
export interface Target {
  accountId: string;
  release: string;
  models: MountedVersion[];
  files: FileList;
  caches: Cache[];
  /** False for a release on its way out, whose misses are not worth filling. */
  isFilled: boolean;
  homes: Home[];
  /** The stores that fail their health probe. */
  down: string[];
}

export interface Resolved {
  plan: Plan;
  /** What to count for each caller who gets the plan. */
  reads: ReadKey[];
  uses: Map<string, Use>;
}

const UNCOUNTED: Omit<Resolved, "plan"> = { reads: [], uses: new Map() };

export function countResolve({ memory: { tally } }: Context, { reads, uses }: Resolved, pulledRelease?: string): void {
  tally.count(reads, pulledRelease);
  for (const [volumeId, use] of uses) tally.use(volumeId, use);
}

export async function makePlan(
  ctx: Context,
  target: Target,
  request: ResolveRequest,
  origin: string,
): Promise<Resolved> {
  const { release, models, accountId } = target;
  const signing = signingAt(ctx, origin);
  const head = { release, models, expiresAt: new Date(signing.signedAt + signing.lifetimeMs).toISOString() };
  if (request.have === release) return { plan: { ...head, unchanged: true, files: [] }, ...UNCOUNTED };

  const { files, isLast } = await listPage(ctx.db, target.files, request, readCursor(request).after);
  const cursor = isLast ? undefined : writeCursor(release, files.at(-1)?.path ?? "");
  if (request.purpose === "list") return { plan: { ...head, files: files.map(unsigned), cursor }, ...UNCOUNTED };

  const region = findRegion(ctx.configuration.regions, request.region ?? "");
  if (region) checkReach(ctx, region, target);
  const cache = target.isFilled ? cacheFor(ctx.configuration, region, target.caches) : undefined;
  if (cache) {
    // A miss never waits. It reads from further away while one job, however many missed, makes the replica.
    const misses = files.filter(
      (file) => belongsOn(cache, file) && !file.copies.some((copy) => copy.volumeId === cache.id),
    );
    await enqueue(
      ctx.db,
      misses.map(({ blobId }) => newJob("fill", { volumeId: cache.id, blobId }, { accountId, store: cache.store })),
    );
    if (misses.length > 0) ctx.wake();
  }
  const homeIds = target.homes.map(({ id }) => id);
  const routed = files.map((file) => {
    const ready = file.copies
      .filter(({ isReady }) => isReady)
      .map((copy) => ({ ...copy, isAtHome: homeIds.includes(copy.volumeId) }));
    return { ...file, usable: orderSources(ctx.configuration, region, target.down, ready) };
  });
  const planned = await Promise.all(routed.map((file) => signed(ctx, file, cache, signing)));
  return {
    plan: { ...head, warnings: region ? undefined : regionWarnings(ctx, request.region), files: planned, cursor },
    ...(request.purpose === "renew"
      ? UNCOUNTED
      : { reads: routed.flatMap((file) => readsOf(file, cache)), uses: usesOf(routed, cache) }),
  };
}

type Routed = ListedFile & { usable: ListedCopy[] };

/** A file is read from its first source. It is also wanted on the region's own volume, whether or not it is there. */
function readsOf({ blobId, size, usable: [first] }: Routed, cache: Cache | undefined): ReadKey[] {
  const volumeIds = new Set([cache?.id, first?.role === "replica" ? first.volumeId : undefined]);
  return [...volumeIds].flatMap((volumeId) => (volumeId && size > 0 ? [readKey(volumeId, blobId)] : []));
}

function usesOf(files: Routed[], cache: Cache | undefined): Map<string, Use> {
  const uses = new Map<string, Use>();
  for (const {
    size,
    usable: [first],
  } of files) {
    if (!first) continue;
    addUse(uses, first.volumeId, plannedRead(size));
    if (cache) addUse(uses, cache.id, first.store === cache.store ? { hitBytes: size } : { missBytes: size });
  }
  return uses;
}

function checkReach({ configuration }: Context, region: Region, { homes, caches }: Target): void {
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
  return new WarmstartError(
    "no_good_copy",
    `No good copy of ${JSON.stringify(path)} can be read from here${why}.`,
    hint,
  );
}

function belongsOn(cache: Cache, { size }: ListedFile): boolean {
  return size > 0 && size <= cache.size;
}

function unsigned({ path, kind, size, digest, blockSums }: ListedFile): PlanFile {
  return { path, kind, size, digest, crc32: Buffer.from(blockSums).toString("base64"), sources: [] };
}

async function signed(ctx: Context, file: Routed, cache: Cache | undefined, signing: Signing): Promise<PlanFile> {
  const { usable } = file;
  if (file.size > 0 && usable.length === 0) throw await noGoodCopy(ctx, file);
  const sources = await Promise.all(usable.map((copy) => sourceOf(ctx, locate(copy), signing)));
  const isFilling = cache && belongsOn(cache, file) && !usable.some(({ volumeId }) => volumeId === cache.id);
  return { ...unsigned(file), sources, filling: isFilling || undefined };
}

/** A new data center must not crash a worker, so this is a warning. */
function regionWarnings(
  { configuration: { regions } }: Context,
  typed: ResolveRequest["region"],
): string[] | undefined {
  if (regions.length === 0) return undefined;
  const effect = "so the files come from their home volume.";
  if (!typed?.trim()) return [`No region was given, ${effect} Set WARMSTART_REGION or pass --region.`];
  return [`The region ${JSON.stringify(typed)} is unknown, ${effect} ${regionHint(regions, typed)}`];
}
