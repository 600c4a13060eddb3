import { and, eq, gte, type SQL, sql } from "drizzle-orm";
import type { VolumeKind } from "../../../protocol/names.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Usage, UsageDay, UsageQuery } from "../../../protocol/wire/monitoring.ts";
import { usage } from "../../../schema/activity.ts";
import { volumes } from "../../../schema/volumes.ts";
import { accountMeant } from "../accounts/accounts.ts";
import type { Caller } from "../caller.ts";
import type { Rate } from "../configuration/file.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, rows } from "../database.ts";
import { totalOf } from "../volumes/capacity.ts";
import { flushTally, TODAY } from "./flush.ts";

type UsageRow = typeof usage.$inferSelect;

const DAY_MS = 86_400_000;
const DAYS_PER_MONTH = 30;

const ESTIMATES = {
  readRequests: "Clients read straight from the stores, so each 8 MiB that is planned counts as one request.",
  writeRequests: "Each object counts as its parts and two calls. Retries are not seen.",
  plannedBytes:
    "It includes what fills and copies read. A worker may hold some of a plan already, or fail over. A process that dies loses a second's counts.",
  storedBytes: "It is sampled every hour, and when usage is asked for.",
};

function costOf(rate: Rate | undefined, { storedBytes, reads, writes, plannedBytes }: UsageRow): number {
  if (!rate) return 0;
  const byBytes = (storedBytes * rate.stored_gb_month) / DAYS_PER_MONTH + plannedBytes * rate.planned_gb;
  return byBytes / 1e9 + (reads * rate.thousand_reads + writes * rate.thousand_writes) / 1000;
}

function hitRateOf(uses: UsageRow[]): number | undefined {
  const asked = sum(uses, ({ hitBytes, missBytes }) => hitBytes + missBytes);
  return asked === 0 ? undefined : sum(uses, ({ hitBytes }) => hitBytes) / asked;
}

export async function showUsage(ctx: Context, caller: Caller, query: UsageQuery): Promise<Usage> {
  const { days: count, account = caller.account } = query;
  const { db, configuration } = ctx;
  const accountId = await accountMeant(db, caller, account);
  await flushTally(ctx);
  await sample(db, sql`select id, kind from volumes where account_id = ${accountId} and deleted_at is null`);
  const since = new Date(ctx.now() - (count - 1) * DAY_MS).toISOString().slice(0, 10);
  const found = await db
    .select({ use: usage, volume: volumes })
    .from(usage)
    .innerJoin(volumes, eq(volumes.id, usage.volumeId))
    .where(and(eq(volumes.accountId, accountId), gte(usage.day, since)))
    .orderBy(usage.day, volumes.name);
  const days = found.map(({ use, volume: { name, kind, store, deletedAt } }): UsageDay => {
    const priced = kind === "network" ? (configuration.stores.get(store ?? "")?.tier ?? "standard") : kind;
    return {
      day: use.day,
      volume: deletedAt ? `${name} (deleted)` : name,
      kind,
      storedBytes: use.storedBytes,
      readRequests: use.reads,
      writeRequests: use.writes,
      plannedBytes: use.plannedBytes,
      hitRate: hitRateOf([use]),
      cost: costOf(configuration.rates?.[priced], use),
    };
  });
  const planned = (kind: VolumeKind): number => sum(days, (day) => (day.kind === kind ? day.plannedBytes : 0));
  const total = {
    storedBytes: sum(days, ({ day, storedBytes }) => (day === days.at(-1)?.day ? storedBytes : 0)),
    readRequests: sum(days, ({ readRequests }) => readRequests),
    writeRequests: sum(days, ({ writeRequests }) => writeRequests),
    plannedBytes: sum(days, ({ plannedBytes }) => plannedBytes),
    plannedBySource: { network: planned("network"), global: planned("global"), external: planned("external") },
    hitRate: hitRateOf(found.map(({ use }) => use)),
    cost: sum(days, ({ cost }) => cost),
  };
  return { account, currency: configuration.rates?.currency, days, total, estimates: ESTIMATES };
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
      select id, ${TODAY}, now(), ${totalOf(sql`chosen.id`, sql`state in ('ready', 'damaged') and kind <> 'external'`)}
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
