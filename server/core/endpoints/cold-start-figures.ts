// Sums the cold starts that workers have reported, for the charts and to compare a canary with the live release.

import { type SQL, sql } from "drizzle-orm";
import { clamp } from "../../../protocol/quantities.ts";
import type { Comparison, EndpointOverview, SideFigures } from "../../../protocol/wire/endpoints.ts";
import { type ColdStartFigures, Span } from "../../../protocol/wire/monitoring.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, rows } from "../database.ts";
import { bytesFetchedIn, noSums, OF_UPDATES, percentile, SPANS, type Sums } from "../memory/cold-start-sums.ts";

/** The most endpoints, releases or regions that are listed. It must also exceed the steps of every span. */
const MOST_GROUPS = 200;

export type Group = Sums & { facet: "total" | "step" | "endpoint" | "release" | "region"; name: string };

/** Sums the chosen rows in each of the ways that they are shown, busiest first. One statement, so that the ways agree. */
export function groupsOf(db: Database, isChosen: SQL): Promise<Group[]> {
  return rows<Group>(
    db,
    sql`
      with found as (
        select c.*, way.* from endpoints e join cold_starts c on c.endpoint_id = e.id, lateral (values
          ('total', ''), ('step', extract(epoch from c.start)::bigint::text), ('endpoint', e.name),
          ('release', c.release_id), ('region', c.region)) way(facet, name)
        where ${isChosen}
      ), sums as (
        select facet, name, sum(count)::float8 as count, sum(failures)::float8 as failures, max(slowest_seconds) as slowest,
          sum(disk_bytes) as disk, sum(network_bytes) as network, sum(global_bytes) as global, sum(external_bytes) as external,
          sum(saved_bytes) as saved,
          row_number() over (partition by facet order by sum(count + failures) desc, name) as place
        from found group by facet, name
      ), histograms as (
        select facet, name, json_object_agg(key, count) as durations from (
          select facet, name, key, sum(value::bigint) as count from found, jsonb_each_text(durations) group by 1, 2, 3
        ) buckets group by facet, name
      )
      select sums.*, coalesce(durations, '{}') as durations from sums left join histograms using (facet, name)
      where place <= ${MOST_GROUPS} order by place`,
  );
}

export function figuresOf(sums: Sums = noSums()): ColdStartFigures {
  const seconds = (share: number): number | undefined => {
    const found = percentile(sums.durations, share);
    return found && Math.round(Math.min(found, sums.slowest) * 1000) / 1000;
  };
  const { disk, network, global, external } = sums;
  const whole = (bytes: number): number => clamp(bytes, 0, Number.MAX_SAFE_INTEGER);
  return {
    count: sums.count,
    failures: sums.failures,
    medianSeconds: seconds(0.5),
    p95Seconds: seconds(0.95),
    slowestSeconds: sums.count > 0 ? sums.slowest : undefined,
    sources: { disk: whole(disk), network: whole(network), global: whole(global), external: whole(external) },
    bytesFetched: whole(bytesFetchedIn(sums)),
    bytesOnWire: whole(bytesFetchedIn(sums) - sums.saved),
  };
}

/** Nothing unless the endpoint has a canary. */
export async function compareSides(
  ctx: Context,
  db: Database,
  endpointId: string,
  { live, next }: EndpointOverview,
): Promise<Comparison | undefined> {
  if (next?.state !== "canary") return undefined;
  const lengthMs = (span: Span): number => SPANS[span].steps * SPANS[span].stepSeconds * 1000;
  const ageMs = ctx.now() - Date.parse(next.canaryAt ?? "");
  const span = Span.options.find((each) => ageMs < lengthMs(each) - SPANS[each].stepSeconds * 1000) ?? "30d";
  const isCompared = sql`
    e.id = ${endpointId} and c.release_id in (${live.id}, ${next.id}) and c.start > ${fromNow(-lengthMs(span))}`;
  const starts = await groupsOf(db, sql`${isCompared} and c.span = ${span}`);
  const updates = await groupsOf(db, sql`${isCompared} and c.span = ${span + OF_UPDATES}`);
  const figuresFor = (release: string): SideFigures => {
    const isSide = ({ facet, name }: Group): boolean => facet === "release" && name === release;
    const [started, updated] = [figuresOf(starts.find(isSide)), figuresOf(updates.find(isSide))];
    return { ...started, updates: updated.count, failures: started.failures + updated.failures };
  };
  return { span, live: figuresFor(live.id), canary: figuresFor(next.id) };
}
