import { and, eq, gte, type SQL, type SQLWrapper, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import type { VolumeKind } from "../../../protocol/names.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { EndpointUsage, Usage, UsageDay, UsageQuery } from "../../../protocol/wire/monitoring.ts";
import { endpointUsage, usage } from "../../../schema/activity.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { accountMeant } from "../accounts/accounts.ts";
import type { Caller } from "../caller.ts";
import type { Rate } from "../configuration/file.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, only, rows } from "../database.ts";
import { totalOf } from "../volumes/capacity.ts";
import { flushTally, TODAY } from "./flush.ts";

type UsageRow = typeof usage.$inferSelect;

const DAY_MS = 86_400_000;
const DAYS_PER_MONTH = 30;

/** What the volume `chosen` holds now. */
const STORED = totalOf(sql`chosen.id`, sql`state in ('ready', 'damaged') and kind <> 'external'`);

const ESTIMATES = {
  readRequests: "Clients read straight from the stores, so each 8 MiB that is planned counts as one request.",
  writeRequests: "Each object counts as its parts and two calls. Retries are not seen.",
  plannedBytes:
    "It includes what fills and copies read. A worker may hold some of a plan already, or fail over. A process that dies loses a second's counts.",
  storedBytes: "A day's peak is of samples taken every hour, and when usage is asked for.",
};

function costOf(
  rate: Rate | undefined,
  { storedBytes, reads, writes, plannedBytes }: Pick<UsageRow, "storedBytes" | "reads" | "writes" | "plannedBytes">,
): number {
  if (!rate) return 0;
  const byBytes = (storedBytes * rate.stored_gb_month) / DAYS_PER_MONTH + plannedBytes * rate.planned_gb;
  return byBytes / 1e9 + (reads * rate.thousand_reads + writes * rate.thousand_writes) / 1000;
}

function hitRateOf(uses: UsageRow[]): number | undefined {
  const asked = sum(uses, ({ hitBytes, missBytes }) => hitBytes + missBytes);
  return asked === 0 ? undefined : sum(uses, ({ hitBytes }) => hitBytes) / asked;
}

type Sums = Omit<EndpointUsage, "endpoint">;

function sumsOf(parts: Sums[]): Sums {
  const of = (name: keyof Sums): number => sum(parts, (part) => part[name]);
  return {
    readRequests: of("readRequests"),
    writeRequests: of("writeRequests"),
    plannedBytes: of("plannedBytes"),
    cost: of("cost"),
  };
}

function rateOf({ configuration }: Context, { kind, store }: VolumeRow): Rate | undefined {
  return configuration.rates?.[kind === "network" ? (configuration.stores.get(store ?? "")?.tier ?? "standard") : kind];
}

function nameOf({ name, kind, deletedAt }: VolumeRow): Pick<UsageDay, "volume" | "kind"> {
  return { volume: deletedAt ? `${name} (deleted)` : name, kind };
}

/** The busiest first. */
async function usageOfEndpoints(ctx: Context, accountId: string, since: string): Promise<EndpointUsage[]> {
  const total = (column: SQLWrapper): SQL<number> => sql`sum(${column})::float8`;
  const { endpoint, reads, plannedBytes, volumeId, day } = endpointUsage;
  const found = await ctx.db
    .select({ endpoint, reads: total(reads), plannedBytes: total(plannedBytes), volume: volumes })
    .from(endpointUsage)
    .innerJoin(volumes, eq(volumes.id, volumeId))
    .where(and(eq(volumes.accountId, accountId), gte(day, since)))
    .groupBy(endpoint, volumes.id)
    .orderBy(endpoint);
  const priced = found.map((use) => {
    const cost = costOf(rateOf(ctx, use.volume), { ...use, storedBytes: 0, writes: 0 });
    return { ...use, readRequests: use.reads, writeRequests: 0, cost };
  });
  return [...groupBy(priced, (use) => use.endpoint)]
    .map(([name, own]) => ({ endpoint: name, ...sumsOf(own) }))
    .sort((a, b) => b.plannedBytes - a.plannedBytes);
}

export async function showUsage(ctx: Context, caller: Caller, query: UsageQuery): Promise<Usage> {
  const { days: count, account = caller.account } = query;
  const { db, configuration } = ctx;
  const accountId = await accountMeant(db, caller, account);
  await flushTally(ctx);
  await sample(db, sql`select id, kind from volumes where account_id = ${accountId} and deleted_at is null`);
  const since = new Date(ctx.now() - (count - 1) * DAY_MS).toISOString().slice(0, 10);
  // A flush writes these last, so to read them first keeps them within the totals.
  const endpoints = await usageOfEndpoints(ctx, accountId, since);
  const found = await db
    .select({ use: usage, volume: volumes })
    .from(usage)
    .innerJoin(volumes, eq(volumes.id, usage.volumeId))
    .where(and(eq(volumes.accountId, accountId), gte(usage.day, since)))
    .orderBy(usage.day, volumes.name);
  const dayOf = ({ use, volume }: (typeof found)[number]): UsageDay => ({
    day: use.day,
    ...nameOf(volume),
    storedBytes: use.storedBytes,
    readRequests: use.reads,
    writeRequests: use.writes,
    plannedBytes: use.plannedBytes,
    hitRate: hitRateOf([use]),
    cost: costOf(rateOf(ctx, volume), use),
  });
  const days = found.map(dayOf);
  const storedNow = await rows<{ id: string; bytes: number }>(
    db,
    sql`select id, ${STORED} as bytes from volumes chosen where account_id = ${accountId} and deleted_at is null`,
  );
  const stored = new Map(storedNow.map(({ id, bytes }) => [id, bytes]));
  const byVolume = [...groupBy(found, ({ volume }) => volume.id)].map(([id, own]) => ({
    ...nameOf(only(own).volume),
    ...sumsOf(own.map(dayOf)),
    storedBytes: stored.get(id) ?? 0,
    peakStoredBytes: Math.max(...own.map(({ use }) => use.storedBytes)),
    hitRate: hitRateOf(own.map(({ use }) => use)),
  }));
  const planned = (kind: VolumeKind): number => sum(days, (day) => (day.kind === kind ? day.plannedBytes : 0));
  const peaks = [...groupBy(days, ({ day }) => day).values()].map((own) => sum(own, (day) => day.storedBytes));
  const total = {
    ...sumsOf(days),
    storedBytes: sum(storedNow, ({ bytes }) => bytes),
    peakStoredBytes: Math.max(0, ...peaks),
    plannedBySource: { network: planned("network"), global: planned("global"), external: planned("external") },
    hitRate: hitRateOf(found.map(({ use }) => use)),
  };
  const attributed = sumsOf(endpoints);
  const left = (name: keyof Sums): number => Math.max(0, total[name] - attributed[name]);
  const rest = {
    readRequests: left("readRequests"),
    writeRequests: left("writeRequests"),
    plannedBytes: left("plannedBytes"),
    cost: left("cost"),
  };
  const currency = configuration.rates?.currency;
  return { account, currency, days, volumes: byVolume, endpoints: [...endpoints, rest], total, estimates: ESTIMATES };
}

const SAMPLE_EVERY_MS = 3600_000;
const SAMPLES_PER_ROUND = 100;

/** Saves how much each chosen volume holds today, and gives their number. A user's bucket counts as empty. */
async function sample(db: Database, chosen: SQL): Promise<number> {
  const sampled = await rows(
    db,
    sql`
      with chosen as (${chosen})
      insert into usage (volume_id, day, sampled_at, stored_bytes)
      select id, ${TODAY}, now(), ${STORED}
      from chosen order by id
      on conflict (volume_id, day) do update
      set sampled_at = now(), stored_bytes = greatest(usage.stored_bytes, excluded.stored_bytes)
      returning 1`,
  );
  return sampled.length;
}

/** Samples some of the volumes that have had none today, or in the last hour. Says whether there may be more. */
export async function sampleDueVolumes(db: Database): Promise<boolean> {
  const due = sql`
    update volumes set sampled_at = now() where id = any(array(
      select id from volumes
      where deleted_at is null and sampled_at < greatest(${fromNow(-SAMPLE_EVERY_MS)}, date_trunc('day', now(), 'utc'))
      order by sampled_at limit ${SAMPLES_PER_ROUND} for no key update skip locked))
    returning id, kind`;
  return (await sample(db, due)) === SAMPLES_PER_ROUND;
}
