// Which release each worker ran and when, from the reports of pulls and from followers.

import { sql } from "drizzle-orm";
import type { Page } from "../../../protocol/wire/common.ts";
import type { WorkerQuery, WorkerRun } from "../../../protocol/wire/workers.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import { findRegion } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { asJson, type Database, fromNow, isoOf, mapPage, rows, toPage } from "../database.ts";
import { addSighting, type Sighting, type Sightings } from "../memory/sightings.ts";
import { countOf, hasText } from "../search.ts";

export const RUNS_KEPT_MS = 30 * 86_400_000;
/** For each endpoint. A worker key can make up any number of ids. */
const MOST_RUNS = 100_000;
/** A follower asks at least every 25 s, so this allows for one request that is lost. */
const FOLLOWS_FOR_MS = 60_000;

type Told = Pick<Sighting, "release" | "at" | "follows"> & { worker?: string | null; region?: string | null };

/** It takes no statement: the next flush writes it, with all the others. */
export function noteWorker({ memory, configuration }: Context, endpointId: string, told: Told): void {
  const { worker, release, at, follows } = told;
  const region = findRegion(configuration.regions, told.region ?? "")?.name;
  if (worker) addSighting(memory.tally.workers, { endpointId, worker, release, region, at, follows });
}

/** One statement, and another only for the workers that have told of a further release since the last flush. */
export async function saveSightings(db: Database, sightings: Sightings): Promise<void> {
  for (let turn = 0; ; turn++) {
    const batch = [...sightings.values()].flatMap((each) => each[turn] ?? []);
    if (batch.length === 0) return;
    await saveRuns(db, batch);
  }
}

/**
 * Prolongs each worker's last run, or ends it and begins another. It drops what names a release that the endpoint never
 * had, what another process has overtaken, and the reports of a follower, which pulls a release before it runs it.
 * Such a report may arrive after the follower's own first word, and does not overtake that.
 */
async function saveRuns(db: Database, sightings: Sighting[]): Promise<void> {
  await db.execute(sql`
    with told as (
      select e.id as endpoint_id, s.worker, s.release, s.region, moment.at, last.number as last_number, top.number as top,
        last.release_id is not distinct from s.release as is_same,
        case when s.follows then ${fromNow(FOLLOWS_FOR_MS)} when not s.follows then now() end as follows_until
      from jsonb_to_recordset(${asJson(sightings)}) s(
          "endpointId" uuid, worker text, release text, region text, follows boolean, at float8)
        cross join lateral (select to_timestamp(s.at / 1000) as at) moment
        cross join lateral (
          select id from endpoints where id = s."endpointId" and id = (select endpoint_id from releases where id = s.release)
          for key share
        ) e
        cross join lateral (select coalesce(max(number), 0) as number from worker_runs where endpoint_id = e.id) top
        left join lateral (
          select * from worker_runs where endpoint_id = e.id and worker = s.worker order by number desc limit 1
        ) last on true
      where case when last.follows_until > now() then s.follows is not null and moment.at >= last.seen_at
        else coalesce(moment.at >= last.seen_at, true) or last.follows_until is null and s.follows end
    ), prolonged as (
      update worker_runs r set follows_until = case when is_same then told.follows_until end,
        seen_at = case when is_same or r.follows_until > now() then greatest(at, r.seen_at) else r.seen_at end
      from told where (r.endpoint_id, r.number, r.worker) = (told.endpoint_id, last_number, told.worker)
    ), begun as (
      insert into worker_runs (endpoint_id, number, worker, release_id, region, since, seen_at, follows_until)
      select endpoint_id, top + row_number() over (partition by endpoint_id order by at), worker, release, region, at, at,
        follows_until
      from told where not is_same on conflict do nothing
    )
    delete from worker_runs r using (select distinct endpoint_id, top from told where top > ${MOST_RUNS}) full_up
    where r.endpoint_id = full_up.endpoint_id and r.number <= top - ${MOST_RUNS}`);
}

/** The latest to begin comes first. */
export async function listWorkerRuns(
  { db }: Context,
  { accountId }: Caller,
  name: string,
  query: WorkerQuery,
): Promise<Page<WorkerRun>> {
  const { worker, release, cursor, limit } = query;
  const conditions = [sql`endpoint_id = ${(await requireEndpoint(db, accountId, name)).id}`];
  if (worker !== undefined) conditions.push(sql`worker = ${worker}`);
  if (release !== undefined) conditions.push(sql`release_id = ${release}`);
  const isFound = hasText(query.search, sql`worker`, sql`release_id`, sql`region`);
  const count = await countOf(db, query, sql`worker_runs`, sql.join([...conditions], sql` and `), isFound);
  conditions.push(isFound);
  if (cursor !== undefined)
    conditions.push(sql`(number, worker) < (${Number.parseInt(cursor, 10)}, ${cursor.slice(cursor.indexOf(" ") + 1)})`);
  const found = await rows<{ run: WorkerRun; cursor: string }>(
    db,
    sql`
      select concat(number, ' ', worker) as cursor, json_strip_nulls(json_build_object(
        'worker', worker, 'release', release_id, 'region', region, 'since', ${isoOf(sql`since`)},
        'lastSeen', ${isoOf(sql`seen_at`)}, 'following', coalesce(follows_until > now(), false))) as run
      from worker_runs where ${sql.join(conditions, sql` and `)} order by number desc, worker desc limit ${limit + 1}`,
  );
  return mapPage({ ...toPage(found, query, (last) => last.cursor), count }, ({ run }) => run);
}
