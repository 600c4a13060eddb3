// Endpoints' releases, how much of each their regions hold, and why a region is not getting warm.

import { and, eq, inArray, or, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { formatMount } from "../../../protocol/names.ts";
import type { EndpointOverview, RegionStatus, Release, Warmth } from "../../../protocol/wire/endpoints.ts";
import { ACTIVE_STATES, IS_PLAIN } from "../../../schema/blobs.ts";
import {
  attachments,
  type EndpointRow,
  IS_ROLLBACK_TARGET,
  isCanary,
  type ReleaseRow,
  releases,
} from "../../../schema/endpoints.ts";
import { stores, volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { pieceBytesOn } from "../copies/pieces.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { jobKey, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { STUCK_AFTER_BAD_COPIES } from "../uploads/pending.ts";
import { shortfall, totalsOfAll } from "../volumes/capacity.ts";
import { admitted, bytesFor, type Demand, demandsOf, NO_DEMAND, type ReleaseOnVolume } from "../volumes/demand.ts";
import { explainRemoved } from "../volumes/removed-stores.ts";
import { coldBlobs } from "./releases.ts";

/** Of the endpoints that a rollout waits for. */
const MOST_NAMED = 3;

export function describeRelease(release: ReleaseRow): Release {
  const { id, models, files, bytes } = release;
  return {
    id,
    state: isCanary(release) ? "canary" : release.state,
    models,
    files,
    bytes,
    createdAt: release.createdAt.toISOString(),
    cause: release.cause ?? undefined,
    switchedBy: release.switchedBy ?? undefined,
    canaryAt: release.canaryAt?.toISOString(),
    liveAt: release.liveAt?.toISOString(),
  };
}

/** Takes six statements at most, however many endpoints there are. One that has been deleted meanwhile is left out. */
export async function overviewsOf(ctx: Context, db: Database, listed: EndpointRow[]): Promise<EndpointOverview[]> {
  const ids = listed.map(({ id }) => id);
  const isShown = or(inArray(releases.state, ["warming", "live"]), IS_ROLLBACK_TARGET);
  const current = await db
    .select()
    .from(releases)
    .where(and(inArray(releases.endpointId, ids), isShown));
  const attached = await db
    .select({ endpointId: attachments.endpointId, volume: volumes, storeProblem: stores.problem })
    .from(attachments)
    .innerJoin(volumes, eq(volumes.id, attachments.volumeId))
    .leftJoin(stores, eq(stores.name, volumes.store))
    .where(inArray(attachments.endpointId, ids))
    .orderBy(volumes.name);
  const releasesOf = groupBy(current, ({ endpointId }) => endpointId);
  const volumesOf = groupBy(attached, ({ endpointId }) => endpointId);
  const volumeIds = [...new Set(attached.map(({ volume }) => volume.id))];
  const totalsOf = await totalsOfAll(db, volumeIds);
  const pieceBytesOf = await pieceBytesOn(db, volumeIds);
  const pairs = current
    .filter(({ state }) => state !== "previous")
    .flatMap((release) => (volumesOf.get(release.endpointId) ?? []).map(({ volume }) => ({ release, volume })));
  const warmthOf = await readWarmth(ctx, db, pairs);

  return listed.flatMap(({ id, name, mounts, lazy, canary, isRolledBack }) => {
    const [live, next, previous] = ["live", "warming", "previous"].map((wanted) => {
      const release = releasesOf.get(id)?.find(({ state }) => state === wanted);
      return release && describeRelease(release);
    });
    if (!live) return [];
    const regions = (volumesOf.get(id) ?? []).map(({ volume, storeProblem }): RegionStatus => {
      const store = ctx.configuration.stores.get(volume.store ?? "");
      return {
        region: store?.region ?? `(store ${volume.store})`,
        volume: volume.name,
        tier: store?.tier ?? "standard",
        size: volume.size ?? 0,
        usedBytes: totalsOf(volume.id).used,
        awaitingDeletionBytes: totalsOf(volume.id).awaitingDeletion + pieceBytesOf(volume.id),
        storeProblem: store ? (storeProblem ?? undefined) : explainRemoved(String(volume.store)),
        live: warmthOf({ release: live, volume }),
        next: next && warmthOf({ release: next, volume }),
      };
    });
    return {
      name,
      models: mounts.map(formatMount),
      lazy,
      canary,
      rolledBack: isRolledBack,
      live,
      next,
      previous,
      regions,
    };
  });
}

/** Reads how much of each release its volume holds, and why not all. Gives a function that looks up one pair. */
async function readWarmth(
  { configuration }: Context,
  db: Database,
  pairs: ReleaseOnVolume[],
): Promise<(pair: ReleaseOnVolume) => Warmth> {
  const amounts = await forEachPair<Warmth>(db, pairs, AMOUNTS);
  const cold = pairs.filter((pair) => !amounts.get(keyOf(pair))?.warm);
  const demands = cold.length > 0 ? await demandsOf(db, cold) : undefined;
  const obstacles = await forEachPair<{ problem: string }>(db, cold, OBSTACLE);
  const explained = (pair: ReleaseOnVolume): Warmth => {
    const warmth = amounts.get(keyOf(pair));
    if (!warmth) throw new Error("The warmth of a release was not read.");
    if (warmth.warm) return warmth;
    const demand = demands?.get(pair.volume.id) ?? NO_DEMAND;
    const neededBytes = bytesFor(demand, [pair.release.id]);
    const tooSmall = shortfall(pair.volume, neededBytes);
    if (tooSmall) return { ...warmth, problem: tooSmall, neededBytes };
    return { ...warmth, problem: obstacles.get(keyOf(pair))?.problem, waiting: explainWait(pair, demand) };
  };
  return (pair) => {
    const store = String(pair.volume.store);
    if (configuration.stores.has(store)) return explained(pair);
    return { ...explained(pair), problem: explainRemoved(store), neededBytes: undefined };
  };
}

function keyOf({ release, volume }: ReleaseOnVolume): string {
  return `${release.id} ${volume.id}`;
}

/** Runs `query`, which sees `pair.release` and `pair.volume`, for each pair, in one statement. Gives rows by `keyOf`. */
async function forEachPair<Row>(db: Database, pairs: ReleaseOnVolume[], query: SQL): Promise<Map<string, Row>> {
  if (pairs.length === 0) return new Map();
  const releaseIds = pairs.map(({ release }) => release.id);
  const volumeIds = pairs.map(({ volume }) => volume.id);
  const found = await rows<{ key: string; answer: Row }>(
    db,
    sql`
      select pair.release || ' ' || pair.volume as key, to_json(answer) as answer
      from unnest(${arrayOf(releaseIds, "text")}, ${arrayOf(volumeIds, "uuid")}) pair(release, volume), lateral (${query}) answer`,
  );
  return new Map(found.map(({ key, answer }) => [key, answer]));
}

const AMOUNTS = sql`
  select coalesce(sum(b.size), 0) as "bytes",
    coalesce(sum(b.size) filter (where c.state = 'ready'), 0) as "readyBytes",
    coalesce(sum(c.written_bytes), 0) as "copiedBytes",
    coalesce(sum(b.size) filter (where f.pinned), 0) as "pinnedBytes",
    coalesce(sum(c.written_bytes) filter (where f.pinned), 0) as "pinnedCopiedBytes",
    coalesce(bool_and(not f.pinned or b.size = 0 or c.state is not distinct from 'ready'), true) as "warm"
  from release_files f
  join blobs b on b.id = f.blob_id
  left join copies c on c.blob_id = f.blob_id and c.volume_id = pair.volume and c.state in ${ACTIVE_STATES} and ${IS_PLAIN}
  where f.release_id = pair.release`;

/** Why a release that fits is not getting warm, if it is not simply a matter of time. */
const OBSTACLE = sql`
  with cold as (${coldBlobs(sql`pair.release`, sql`pair.volume`)})
  select problem from stores where name = (select store from volumes where id = pair.volume) and problem is not null
  union all
  select j.problem from cold join jobs j on j.key = ${jobKey("fill", { blobId: sql`cold.blob_id`, volumeId: sql`pair.volume` })}
  where j.failures >= ${STUCK_AFTER_FAILURES}
  union all
  select j.problem from cold join copies c using (blob_id) join jobs j on j.key = ${jobKey("verify", { copyId: sql`c.id` })}
  where c.volume_id = pair.volume and ${IS_PLAIN} and j.failures >= ${STUCK_AFTER_FAILURES}
  union all
  select 'Copies keep going bad there: ' || max(c.problem) from cold join copies c using (blob_id)
  where c.volume_id = pair.volume and ${IS_PLAIN} and c.problem is not null and c.checked_at is null
  group by c.blob_id having count(*) >= ${STUCK_AFTER_BAD_COPIES}
  limit 1`;

/** Says whom a rollout that would fit alone is waiting for, if it is. */
function explainWait({ release, volume }: ReleaseOnVolume, demand: Demand): string | undefined {
  const place = demand.queue.findIndex((rollout) => rollout.release === release.id);
  const turns = admitted({ ...demand, queue: demand.queue.slice(0, place + 1) }, volume);
  if (place < 0 || turns.at(-1)?.release === release.id) return undefined;
  const names = turns.slice(0, MOST_NAMED).map(({ endpoint }) => `"${endpoint}"`);
  const others = turns.length > MOST_NAMED ? ` and ${turns.length - MOST_NAMED} more` : "";
  const ahead = `the earlier ${turns.length === 1 ? "rollout" : "rollouts"} of ${names.join(", ")}${others}`;
  return `The volume "${volume.name}" has no room for it beside ${ahead}.`;
}
