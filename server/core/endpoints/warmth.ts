import { type SQL, sql } from "drizzle-orm";
import type { Warmth } from "../../../protocol/wire/endpoints.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { jobKey, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { STUCK_AFTER_BAD_COPIES } from "../uploads/pending.ts";
import { shortfall } from "../volumes/capacity.ts";
import { admitted, bytesFor, type Demand, demandsOf, NO_DEMAND, type ReleaseOnVolume } from "../volumes/demand.ts";

/** Of the endpoints that a rollout waits for. */
const MOST_NAMED = 3;

/**
 * The blobs that a release pins and a volume has no ready copy of, as a subquery with a column `blob_id`.
 * `offset 0` keeps Postgres from reading all of the volume's copies for that.
 */
export function coldBlobs(releaseId: string | SQL, volumeId: string | SQL): SQL {
  return sql`
    select distinct f.blob_id from release_files f
    where f.release_id = ${releaseId} and f.pinned and (select size from blobs where id = f.blob_id) > 0
      and not exists (select from copies where blob_id = f.blob_id and volume_id = ${volumeId} and state = 'ready' offset 0)`;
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
  left join copies c on c.blob_id = f.blob_id and c.volume_id = pair.volume and c.state in ${ACTIVE_STATES}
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
  where c.volume_id = pair.volume and j.failures >= ${STUCK_AFTER_FAILURES}
  union all
  select 'Copies keep going bad there: ' || max(c.problem) from cold join copies c using (blob_id)
  where c.volume_id = pair.volume and c.problem is not null and c.checked_at is null
  group by c.blob_id having count(*) >= ${STUCK_AFTER_BAD_COPIES}
  limit 1`;

/** Says whom a rollout that would fit alone is waiting for, if it is. */
function waitOf({ release, volume }: ReleaseOnVolume, demand: Demand): string | undefined {
  const place = demand.queue.findIndex((rollout) => rollout.release === release.id);
  const turns = admitted({ ...demand, queue: demand.queue.slice(0, place + 1) }, volume);
  if (place < 0 || turns.at(-1)?.release === release.id) return undefined;
  const names = turns.slice(0, MOST_NAMED).map(({ endpoint }) => `"${endpoint}"`);
  const others = turns.length > MOST_NAMED ? ` and ${turns.length - MOST_NAMED} more` : "";
  const ahead = `the earlier ${turns.length === 1 ? "rollout" : "rollouts"} of ${names.join(", ")}${others}`;
  return `The volume "${volume.name}" has no room for it beside ${ahead}.`;
}

/** How warm each release is on each volume, and why not, in three statements at most. Gives the way to look one up. */
export async function warmthOfAll(db: Database, pairs: ReleaseOnVolume[]): Promise<(pair: ReleaseOnVolume) => Warmth> {
  const amounts = await forEachPair<Warmth>(db, pairs, AMOUNTS);
  const cold = pairs.filter((pair) => !amounts.get(keyOf(pair))?.warm);
  const demands = cold.length > 0 ? await demandsOf(db, cold) : undefined;
  const obstacles = await forEachPair<{ problem: string }>(db, cold, OBSTACLE);
  return (pair) => {
    const warmth = amounts.get(keyOf(pair));
    if (!warmth) throw new Error("The warmth of a release was not read.");
    if (warmth.warm) return warmth;
    const demand = demands?.get(pair.volume.id) ?? NO_DEMAND;
    const needed = bytesFor(demand, [pair.release.id]);
    const tooSmall = shortfall(pair.volume, needed);
    if (tooSmall) return { ...warmth, problem: tooSmall, neededBytes: needed };
    return { ...warmth, problem: obstacles.get(keyOf(pair))?.problem, waiting: waitOf(pair, demand) };
  };
}
