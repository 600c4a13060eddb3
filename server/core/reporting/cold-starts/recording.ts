import { type SQL, sql } from "drizzle-orm";
import { asJson, type Database } from "../../database.ts";
import { type Origin, SOURCES, type Sums } from "../../memory/cold-start-sums.ts";
import { SPANS } from "./spans.ts";

const ADDED = ["count", "failures", ...SOURCES.map((source) => `${source}_bytes`)]
  .map((column) => `${column} = cold_starts.${column} + excluded.${column}`)
  .join(", ");

/**
 * Adds reports to the step of each span that `at` falls in, in one statement. Those that name a release which their
 * endpoint never had are dropped, and the lock drops those of an endpoint that is being deleted.
 */
export async function recordColdStarts(db: Database, sums: (Origin & Sums)[], at: SQL = sql`now()`): Promise<void> {
  const spans = Object.entries(SPANS).map(([span, { stepSeconds, steps }]) => ({ span, step: stepSeconds, steps }));
  await db.execute(sql`
    insert into cold_starts (endpoint_id, span, start, region, release_id, count, failures, slowest_seconds, durations,
      disk_bytes, network_bytes, global_bytes, external_bytes, expires_at)
    select e.id, span, to_timestamp(began), s.region, s.release, s.count, s.failures, s.slowest, s.durations,
      s.disk, s.network, s.global, s.external, to_timestamp(began + step * steps)
    from jsonb_to_recordset(${asJson(sums)}) s("endpointId" uuid, release text, region text, count bigint, failures bigint,
        slowest float8, durations jsonb, disk float8, network float8, global float8, external float8),
      lateral (
        select id from endpoints where id = s."endpointId" and id = (select endpoint_id from releases where id = s.release)
        for key share
      ) e,
      jsonb_to_recordset(${asJson(spans)}) spans(span text, step int, steps int),
      lateral (select floor(extract(epoch from ${at}) / step)::float8 * step as began) moment
    order by 1, 2, 3, 4, 5
    on conflict (endpoint_id, span, start, region, release_id) do update set ${sql.raw(ADDED)},
      slowest_seconds = greatest(cold_starts.slowest_seconds, excluded.slowest_seconds),
      durations = cold_starts.durations || (
        select coalesce(jsonb_object_agg(key, value::bigint + coalesce((cold_starts.durations->>key)::bigint, 0)), '{}')
        from jsonb_each_text(excluded.durations))`);
}
