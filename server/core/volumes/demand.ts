// What rollouts ask of a volume, and which of them may begin to fill it.

import { type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { sum } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { IS_CANARY } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { arrayOf, asJson, type Database, fromNow, rows } from "../database.ts";
import { type NewJob, newJob, type Subjects } from "../jobs/queue.ts";
import { totalOf } from "./capacity.ts";

export interface Demand {
  /** Its own files, and what it has of the live releases. */
  keptBytes: number;
  /** The live releases that are still being warmed. The others' files are all in `keptBytes`, and are not read. */
  live: string[];
  /** The canaries, which are being served, and then the other warming releases, oldest first. */
  queue: { release: string; endpoint: string }[];
  /** What is pinned and not kept, by the releases that pin it. */
  lacking: { releases: string[]; bytes: number }[];
}

export interface ReleaseOnVolume {
  release: { id: string };
  volume: VolumeRow;
}

export const NO_DEMAND: Demand = { keptBytes: 0, live: [], queue: [], lacking: [] };

const IS_KEPT = sql`state in ${ACTIVE_STATES} and (role = 'home' or pinned_by = 'live')`;

/** The releases in one state whose endpoints use the volume `v` and are still being warmed, as a subquery. */
function rollingOut(state: "live" | "warming"): SQL {
  // A warm canary has no job, and holds its room all the same.
  const canaries = sql`
    union select r.id, r.created_at, r.endpoint_id, r.canary_at from endpoints e, lateral (
      select * from releases where endpoint_id = e.id and ${IS_CANARY}
        and (select true from attachments a where a.endpoint_id = e.id and a.volume_id = v.id)
      offset 0
    ) r
    where e.account_id = v.account_id and e.canary > 0`;
  return sql`
    select r.id, r.created_at, r.endpoint_id, r.canary_at from jobs j, lateral (
      select * from releases where endpoint_id = (j.subject->>'endpointId')::uuid and state = ${state}
        and (select true from attachments a where a.endpoint_id = releases.endpoint_id and a.volume_id = v.id)
      offset 0
    ) r
    where j.account_id = v.account_id and j.kind = 'rollout' ${state === "warming" ? canaries : sql``}`;
}

/** By volume, in one statement. The releases that are named are read too, whether or not they are rolling out. */
export async function demandsOf(db: Database, pairs: ReleaseOnVolume[]): Promise<Map<string, Demand>> {
  const named: Record<string, string[]> = {};
  for (const { release, volume } of pairs) named[volume.id] = [...(named[volume.id] ?? []), release.id];
  const found = await rows<Demand & { id: string }>(
    db,
    sql`
      select v.id, ${totalOf(sql`v.id`, IS_KEPT)} as "keptBytes", to_json(cold.ids) as live, warming.queue, (
        select coalesce(json_agg(groups), '[]') from (
          select releases, sum((select size from blobs where id = wanted.blob_id))::float8 as bytes
          from (
            select blob_id, array_agg(distinct release_id) as releases from release_files
            where pinned and release_id = any(
              cold.ids || warming.ids || array(select jsonb_array_elements_text(${asJson(named)}->(v.id::text))))
            group by blob_id
          ) wanted
          where (select true from copies where blob_id = wanted.blob_id and volume_id = v.id and ${IS_KEPT} limit 1) is null
          group by releases
        ) groups
      ) as lacking
      from volumes v,
        lateral (select coalesce(array_agg(id), '{}') as ids from (${rollingOut("live")}) r) cold,
        lateral (
          select coalesce(array_agg(id), '{}') as ids, coalesce(json_agg(
            json_build_object('release', id, 'endpoint', (select name from endpoints where id = r.endpoint_id))
            order by canary_at is null, created_at, id), '[]') as queue
          from (${rollingOut("warming")}) r
        ) warming
      where v.id = any(${arrayOf(Object.keys(named), "uuid")})`,
  );
  return new Map(found.map(({ id, ...demand }) => [id, demand]));
}

/** A text that changes when a rollout that is held for room on the volume may be able to go on. */
export async function roomStamp(db: Database, volumeId: string): Promise<string> {
  const [found] = await rows<{ stamp: string }>(
    db,
    sql`
      select concat_ws(' ', v.size, ${totalOf(sql`v.id`, IS_KEPT)}, (
        select md5(string_agg(id, '' order by id)) from (${rollingOut("live")} union all ${rollingOut("warming")}) r
      )) as stamp
      from volumes v where v.id = ${volumeId}`,
  );
  return found?.stamp ?? "gone";
}

/** How often a `room` job looks at its volumes. */
export const ROOM_POLL_MS = 1000;

/** The job that ends once one of these stamps has changed. All that wait for room on the same volumes share it. */
export function roomJob(accountId: string, volumes: Subjects["room"]["volumes"]): NewJob {
  const job = newJob("room", { id: sha256Hex(JSON.stringify(volumes)), volumes }, { accountId });
  return { ...job, dueAt: fromNow(ROOM_POLL_MS) };
}

/** The size that a volume needs to hold these releases beside the live ones and its own files. */
export function bytesFor({ keptBytes, live, lacking }: Demand, releaseIds: string[]): number {
  const wanted = new Set([...live, ...releaseIds]);
  return keptBytes + sum(lacking, ({ releases, bytes }) => (releases.some((id) => wanted.has(id)) ? bytes : 0));
}

/**
 * The rollouts that may fill a volume. Those that do not fit together take turns, oldest first, or each would hold
 * half of the room for ever. One that does not fit even alone is passed over.
 */
export function admitted(demand: Demand, { size }: Pick<VolumeRow, "size">): Demand["queue"] {
  const groupsOf = groupBy(
    demand.lacking.flatMap((group) => group.releases.map((release) => ({ release, group }))),
    ({ release }) => release,
  );
  const counted = new Set(demand.live.flatMap((id) => groupsOf.get(id) ?? []).map(({ group }) => group));
  let bytes = bytesFor(demand, []);
  return demand.queue.filter(({ release }) => {
    const more = (groupsOf.get(release) ?? []).map(({ group }) => group).filter((group) => !counted.has(group));
    const together = bytes + sum(more, (group) => group.bytes);
    if (together > (size ?? 0)) return false;
    bytes = together;
    for (const group of more) counted.add(group);
    return true;
  });
}

async function demandOf(db: Database, volume: VolumeRow, id: string): Promise<Demand> {
  return (await demandsOf(db, [{ release: { id }, volume }])).get(volume.id) ?? NO_DEMAND;
}

export async function neededBytes(db: Database, volume: VolumeRow, releaseId: string): Promise<number> {
  return bytesFor(await demandOf(db, volume, releaseId), [releaseId]);
}

export async function hasTurn(db: Database, volume: VolumeRow, releaseId: string): Promise<boolean> {
  return admitted(await demandOf(db, volume, releaseId), volume).some(({ release }) => release === releaseId);
}
