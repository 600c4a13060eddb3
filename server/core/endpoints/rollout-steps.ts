// A rollout in progress: it starts fills, waits for them or for room, and switches, or starts a canary, once every region is warm.

import { and, desc, eq, isNull, type SQL, sql } from "drizzle-orm";
import { clamp } from "../../../protocol/quantities.ts";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import { type EndpointRow, endpoints, isCanary, type ReleaseRow, releases } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes, currentReleases } from "../accounts/endpoints.ts";
import type { Context } from "../context.ts";
import { jobsForMissingDeltas } from "../copies/delta-demand.ts";
import { awaitsDeltas } from "../copies/form-waits.ts";
import { type Database, only, rows, type Transaction } from "../database.ts";
import { enqueue, jobKey, type NewJob, newJob, type Subjects, type Turn } from "../jobs/queue.ts";
import { unpinnedRoom } from "../volumes/capacity.ts";
import { hasTurn, roomJob, roomStamp } from "../volumes/demand.ts";
import { endPrefetch } from "./prefetch.ts";
import { announceHeld, announceWarm, isWarmExpected } from "./release-events.ts";
import { coldBlobs, logSwitch, startCanary, switchTo } from "./releases.ts";

const FILLS_PER_STEP = 5000;
/** These bound how long one switch holds the account's lock. */
const MOST_PER_SWITCH = { endpoints: 250, files: 200_000 };

/** True of the row in `releases` if each of its endpoint's volumes has all that it pins. */
const IS_WARM = sql`not exists (
  select from attachments a
  where a.endpoint_id = releases.endpoint_id and exists (${coldBlobs(sql`releases.id`, sql`a.volume_id`)}))`;

/** The next step is due at once if this one `moved`, after a pause if it is `idle`, or `after` another job. */
type StepResult = "done" | "moved" | "idle" | { after: string };

export async function advanceRollout({ ctx, subject, commit }: Turn<Subjects["rollout"]>): Promise<StepResult> {
  const { db } = ctx;
  const { endpointId } = subject;
  const [endpoint] = await db.select().from(endpoints).where(eq(endpoints.id, endpointId));
  if (!endpoint) return "done";
  const { live, warming } = await currentReleases(db, endpointId);
  const isWarm = async ({ id }: ReleaseRow): Promise<boolean> =>
    (await db.$count(releases, and(eq(releases.id, id), IS_WARM))) > 0;
  const announceIfNew = async (warm: ReleaseRow): Promise<void> => {
    if (await isWarmExpected(db, warm.id))
      await commit((tx) => ifStillWanted(tx, endpoint, warm, () => announceWarm(ctx, tx, [warm])));
  };
  // A warm canary waits for a person, so then it is the live release that may still need work.
  const warmCanary = warming && isCanary(warming) && (await isWarm(warming)) ? warming : undefined;
  if (warmCanary) await announceIfNew(warmCanary);
  const next = warmCanary ? undefined : warming;
  const wanted = next ?? live;
  const isReady = !wanted || (await isWarm(wanted));
  // Before the fills, which wait for these, and after the look above, since a new replica may want one.
  const deltas = await jobsForMissingDeltas(db, endpointId);
  if (deltas.length > 0) await commit((tx) => enqueue(tx, deltas));
  if (isReady) {
    if (next && (await awaitsDeltas(db, next.id))) return "idle";
    if (!next && live) await announceIfNew(live);
    if (next) await commit((tx) => switchIfWarm(ctx, tx, endpoint));
    else if (endpoint.warmUp) await commit((tx) => endPrefetch(ctx, tx, endpoint));
    return next ? "moved" : "done";
  }

  const fills: NewJob[] = [];
  const full: { volumeId: string; stamp: string }[] = [];
  const fullNames: string[] = [];
  let awaited: string | null = null;
  for (const volume of await attachedVolumes(db, endpointId)) {
    const work = await workLeft(db, wanted, volume);
    fills.push(...work.fills);
    awaited ??= work.awaited;
    if (work.stamp) full.push({ volumeId: volume.id, stamp: work.stamp });
    if (work.stamp) fullNames.push(volume.name);
    // The outgoing release is filled too, but what holds it up must not hold up the switch away from it.
    if (next && live) fills.push(...(await workLeft(db, live, volume)).fills);
  }
  if (fills.length > 0) {
    await commit((tx) => enqueue(tx, fills));
    return "moved";
  }
  if (full.length === 0) return awaited ? { after: awaited } : "idle";

  const room = roomJob(endpoint.accountId, full);
  await commit(async (tx) => {
    await ifStillWanted(tx, endpoint, wanted, () => announceHeld(ctx, tx, wanted, fullNames));
    await enqueue(tx, [room]);
  });
  return { after: room.key };
}

/** A step looks without the account's lock, so a deploy, a tag or a rollback may have come since. */
async function ifStillWanted(
  tx: Transaction,
  endpoint: EndpointRow,
  seen: ReleaseRow,
  work: () => Promise<void>,
): Promise<void> {
  await lockAccount(tx, endpoint.accountId);
  const { live, warming } = await currentReleases(tx, endpoint.id);
  const wanted = isCanary(warming) ? [warming, live] : [warming ?? live];
  if (wanted.some((release) => release?.id === seen.id)) await work();
}

/** What is left to do for one release on one volume. */
interface Work {
  fills: NewJob[];
  /** The key of a job that is making one of the release's replicas. */
  awaited: string | null;
  /** Set if some fills cannot start for want of room: the volume's `roomStamp` from before that was decided. */
  stamp?: string;
}

async function workLeft(db: Database, release: ReleaseRow, volume: VolumeRow): Promise<Work> {
  const fillKey = jobKey("fill", { blobId: sql`listed.blob_id`, volumeId: volume.id });
  const verifyKey = jobKey("verify", { copyId: sql`copy.id` });
  const query = sql`
    with cold as materialized (
      select blob_id, (select size from blobs where id = blob_id) as size, copy.id as copy_id, job.*
      from (${coldBlobs(release.id, volume.id)}) listed
      left join lateral (
        select id from copies where blob_id = listed.blob_id and volume_id = ${volume.id} and ${IS_PLAIN}
          and (state in ('checking', 'ready') or state = 'writing' and role = 'replica') limit 1
      ) copy on true
      left join lateral (
        select key, task, created_at from jobs where key in (${fillKey}, ${verifyKey}) order by task limit 1
      ) job on true
    )
    select
      (select coalesce(json_agg(next), '[]') from (
        select blob_id as "blobId", size from cold where copy_id is null and key is null order by size limit ${FILLS_PER_STEP}
      ) next) as unstarted,
      -- The one that is likely to end last. Among equals a random one halves what is left, on average.
      (select key from cold where key is not null order by task, created_at desc, size desc, random() limit 1) as awaited`;
  const { unstarted, awaited } = only(
    await rows<{ unstarted: { blobId: string; size: number }[]; awaited: string | null }>(db, query),
  );
  if (unstarted.length === 0) return { fills: [], awaited };
  const stamp = await roomStamp(db, volume.id);
  // Part of a release that cannot fit would only push out what is of use.
  const mayFill = release.state === "live" || (await hasTurn(db, volume, release.id));
  const room = mayFill ? await unpinnedRoom(db, volume) : 0;
  const fills = unstarted
    .filter(({ size }) => size <= room)
    .map(({ blobId }) => newJob("fill", { volumeId: volume.id, blobId, onlyIfPinned: true }, volume));
  return { fills, awaited, stamp: fills.length < unstarted.length ? stamp : undefined };
}

/**
 * Switches an endpoint if its warming release is warm, and with it the others that have warmed the same new version.
 * To unpin the old files means looking at every release that has them, so one by one, N endpoints would take N² looks.
 */
async function switchIfWarm(ctx: Context, tx: Transaction, { id, accountId }: EndpointRow): Promise<void> {
  await lockAccount(tx, accountId);
  // A deploy, a tag, a rollback or another endpoint's switch may have come first.
  const { live, warming } = await currentReleases(tx, id);
  if (!warming || isCanary(warming)) return;
  const versionsOf = (release?: ReleaseRow): SQL =>
    sql`select version_id from release_versions where release_id = ${release?.id ?? ""}`;
  const isAlike = sql`releases.id = any(${warming.id}::text || array(
    select release_id from release_versions where version_id in (${versionsOf(warming)} except ${versionsOf(live)})))`;
  const warm = await tx
    .select({
      release: releases,
      name: endpoints.name,
      canary: endpoints.canary,
      from: sql<string>`(select id from releases live where live.endpoint_id = endpoints.id and live.state = 'live')`,
    })
    .from(releases)
    .innerJoin(endpoints, eq(endpoints.id, releases.endpointId))
    .where(and(eq(releases.state, "warming"), isNull(releases.canaryAt), isAlike, IS_WARM))
    .orderBy(desc(eq(releases.id, warming.id)))
    .limit(clamp(Math.floor(MOST_PER_SWITCH.files / warming.files), 1, MOST_PER_SWITCH.endpoints));
  await announceWarm(
    ctx,
    tx,
    warm.map(({ release }) => release),
  );
  await switchTo(ctx, tx, ...warm.flatMap(({ release, canary }) => (canary === 0 ? [release] : [])));
  for (const { release, name, canary, from } of warm) {
    if (canary > 0) await startCanary(ctx, tx, release, canary);
    await logSwitch(tx, { accountId, name, canary }, release, from);
  }
}
