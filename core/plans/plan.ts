import { sql } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import type { MountedVersion, Plan, PlanFile, ResolveRequest } from "../../protocol/wire/plans.ts";
import type { Signing } from "../../stores/store.ts";
import { findRegion, regionHint, regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { type ReadKey, readKey } from "../memory/tally.ts";
import { readCursor, writeCursor } from "./cursor.ts";
import { type FileList, type ListedCopy, type ListedFile, listPage } from "./files.ts";
import { orderSources } from "./routing.ts";
import { signCopy, signingAt } from "./signing.ts";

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
  /** The stores that fail their health probe. */
  down: string[];
}

export interface Resolved {
  plan: Plan;
  /** What to count for each caller who gets the plan. */
  reads: ReadKey[];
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
  if (request.have === release) return { plan: { ...head, unchanged: true, files: [] }, reads: [] };

  const { files, isLast } = await listPage(ctx.db, target.files, request, readCursor(request).after);
  const cursor = isLast ? undefined : writeCursor(release, files.at(-1)?.path ?? "");
  if (request.purpose === "list") return { plan: { ...head, files: files.map(unsigned), cursor }, reads: [] };

  const region = findRegion(ctx.configuration.regions, request.region ?? "");
  // A region with no store of its own is cached by a near one.
  const cachedIn = region?.tiers.length === 0 ? region.near : [region?.name];
  const [cache] = cachedIn.flatMap((name) =>
    target.caches.filter(({ store }) => name && regionOfStore(ctx.configuration, store) === name),
  );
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
  const routed = files.map((file) => {
    const usable = orderSources(
      ctx.configuration,
      region,
      target.down,
      file.copies.filter(({ isReady }) => isReady),
    );
    return { ...file, usable };
  });
  const planned = await Promise.all(routed.map((file) => signed(ctx, file, cache, signing)));
  return {
    plan: { ...head, warnings: region ? undefined : regionWarnings(ctx, request.region), files: planned, cursor },
    reads: request.purpose === "renew" ? [] : routed.flatMap((file) => readsOf(file, cache)),
  };
}

type Routed = ListedFile & { usable: ListedCopy[] };

/** A file is read from its first source. It is also wanted on the region's own volume, whether or not it is there. */
function readsOf({ blobId, size, usable: [first] }: Routed, cache: Cache | undefined): ReadKey[] {
  const volumeIds = new Set([cache?.id, first?.role === "replica" ? first.volumeId : undefined]);
  return [...volumeIds].flatMap((volumeId) => (volumeId && size > 0 ? [readKey(volumeId, blobId)] : []));
}

function belongsOn(cache: Cache, { size }: ListedFile): boolean {
  return size > 0 && size <= cache.size;
}

function unsigned({ path, kind, size, digest, blockSums }: ListedFile): PlanFile {
  return { path, kind, size, digest, crc32: Buffer.from(blockSums).toString("base64"), sources: [] };
}

async function signed(ctx: Context, file: Routed, cache: Cache | undefined, signing: Signing): Promise<PlanFile> {
  const { usable } = file;
  if (file.size > 0 && usable.length === 0) {
    const hint = "It is restored by itself if any region has a good replica. If none has, publish the model again.";
    throw new WarmstartError(
      "no_good_copy",
      `No good copy of ${JSON.stringify(file.path)} can be read from here.`,
      hint,
    );
  }
  const sources = await Promise.all(
    usable.map(async (copy) => ({
      kind: copy.kind,
      region: regionOfStore(ctx.configuration, copy.store),
      url: await signCopy(ctx, copy, signing),
      copy: copy.id,
    })),
  );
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
