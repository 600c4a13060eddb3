import { type SQL, sql } from "drizzle-orm";
import { range } from "../../../protocol/batches.ts";
import { clamp } from "../../../protocol/quantities.ts";
import type { ColdStartFigures, ColdStartQuery, ColdStarts, PullReport } from "../../../protocol/wire/monitoring.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import { findRegion, requireRegion } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { type Database, only, rows } from "../database.ts";
import { addReport, bytesFetchedIn, noSums, percentile, SPANS, type Sums } from "../memory/cold-start-sums.ts";
import { flushTally } from "./flush.ts";
import { noteWorker } from "./workers.ts";

/** The most endpoints, releases or regions that are listed. It must also exceed the steps of every span. */
const MOST_GROUPS = 200;

type Group = Sums & { facet: "total" | "step" | "endpoint" | "release" | "region"; name: string };

/** Sums the chosen rows in each of the ways that they are shown, busiest first. One statement, so that the ways agree. */
function groupsOf(db: Database, isChosen: SQL): Promise<Group[]> {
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

function figuresOf(sums: Sums = noSums()): ColdStartFigures {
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

export async function showColdStarts(ctx: Context, { accountId }: Caller, query: ColdStartQuery): Promise<ColdStarts> {
  const { db, configuration } = ctx;
  const { span } = query;
  const conditions = [sql`e.account_id = ${accountId} and c.span = ${span}`];
  if (query.endpoint !== undefined)
    conditions.push(sql`e.id = ${(await requireEndpoint(db, accountId, query.endpoint)).id}`);
  if (query.region !== undefined)
    conditions.push(sql`c.region = ${requireRegion(configuration.regions, query.region).name}`);
  await flushTally(ctx);

  const { stepSeconds, steps } = SPANS[span];
  const { now } = only(await rows<{ now: number }>(db, sql`select extract(epoch from now())::float8 as now`));
  const starts = range(1 - steps, 1).map((step) => (Math.floor(now / stepSeconds) + step) * stepSeconds);
  conditions.push(sql`c.start between to_timestamp(${starts[0]}) and to_timestamp(${starts.at(-1)})`);
  const groups = await groupsOf(db, sql.join(conditions, sql` and `));
  const by = (facet: Group["facet"]): Group[] => groups.filter((group) => group.facet === facet);
  const byStep = new Map(by("step").map((group) => [Number(group.name), group]));
  return {
    span,
    stepSeconds,
    total: figuresOf(by("total")[0]),
    points: starts.map((start) => ({ at: new Date(start * 1000).toISOString(), ...figuresOf(byStep.get(start)) })),
    endpoints: by("endpoint").map((group) => ({ endpoint: group.name, ...figuresOf(group) })),
    releases: by("release").map((group) => ({ release: group.name, ...figuresOf(group) })),
    regions: by("region").map((group) => ({ region: group.name || undefined, ...figuresOf(group) })),
  };
}

/** Counts a pull. For a worker key that takes no statement: the next flush writes it, with all the others. */
export async function acceptReport(ctx: Context, caller: Caller, name: string, report: PullReport): Promise<void> {
  if (caller.role === "worker" && caller.endpoint !== name) throw hiddenFrom(caller, `endpoint "${name}"`);
  const endpointId = caller.endpointId ?? (await requireEndpoint(ctx.db, caller.accountId, name)).id;
  const region = findRegion(ctx.configuration.regions, report.region ?? "")?.name ?? "";
  addReport(ctx.memory.tally.coldStarts, { endpointId, release: report.release, region }, report);
  if (!report.failed) noteWorker(ctx, endpointId, { ...report, at: ctx.now() });
}
