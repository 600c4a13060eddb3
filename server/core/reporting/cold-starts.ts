import { sql } from "drizzle-orm";
import { range } from "../../../protocol/batches.ts";
import type { ColdStartQuery, ColdStarts, PullReport } from "../../../protocol/wire/monitoring.ts";
import { requireEndpoint } from "../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import { findRegion, requireRegion } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { only, rows } from "../database.ts";
import { figuresOf, type Group, groupsOf } from "../endpoints/cold-start-figures.ts";
import { addReport, SPANS } from "../memory/cold-start-sums.ts";
import { flushTally } from "./flush.ts";
import { noteWorker } from "./workers.ts";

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
  const { release, update: isUpdate = false } = report;
  addReport(ctx.memory.tally.coldStarts, { endpointId, release, region, isUpdate }, report);
  // A follower says what it runs when it watches.
  if (!report.failed && !isUpdate) noteWorker(ctx, endpointId, { ...report, at: ctx.now() });
}
