import { type SQL, sql } from "drizzle-orm";
import { messageOf } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import { within } from "../../../protocol/waiting.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { requireRole } from "../caller.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, only, rows } from "../database.ts";
import { STUCK_AFTER_FAILURES, TASK_NAMES, type Task } from "../jobs/queue.ts";
import { hashOf, trustRequest } from "../keys/authentication.ts";
import { SOURCES } from "../memory/cold-start-sums.ts";
import type { Traffic } from "../memory/memory.ts";
import { isDatabaseAway } from "../outage.ts";
import { SUMMED_COLUMNS, TODAY } from "./flush.ts";
import { authenticateForDiagnosis } from "./health.ts";
import type { Metric, Sample } from "./prometheus.ts";

/** Less than the 10 seconds that Prometheus waits, so that a database which hangs is reported as down. */
const DATABASE_MS = 8000;
/** Users make volumes, so only this many get series of their own: those with the least room that can be freed. */
export const MOST_VOLUMES = 100;
/** Workers' reports expire, so their metrics are sums over this many minutes, and not counters. */
const RECENT_MINUTES = 5;
const RECENTLY = `in this minute and the ${RECENT_MINUTES - 1} before it`;
/** These jobs never end, or may rightly wait for hours, so their age says nothing. */
const ENDLESS: Task[] = ["deliver", "collect", "delete", "scrub", "compact"];

/** Every metric, by its name after `warmstart_`. */
const HELP = {
  requests_total: "Requests that this process has answered.",
  dropped_connections_total: "Connections that this process has cut off, by the limit that they passed.",
  resolve_duration_seconds: "How long this process took over the resolves that succeeded.",
  database_up: "Whether this process could read the installation's metrics from the database.",
  degraded: "Whether this process has found the database away, and serves workers from the standby.",
  degraded_requests_total: "Requests that this process has served from the standby.",
  planned_bytes_total:
    "Bytes that readers were sent to fetch, or that fills and copies read, since midnight UTC, by their source.",
  hit_bytes_total: "Bytes that were asked for since midnight UTC, and that the region's network volume had.",
  miss_bytes_total: "Bytes that were asked for since midnight UTC, and that the region's network volume lacked.",
  recent_pulls: `Pulls that workers reported, ${RECENTLY}.`,
  recent_pull_bytes: `Bytes that workers reported, by where they came from, ${RECENTLY}.`,
  recent_pull_wire_bytes: `What those workers read from stores to get the bytes that their disks lacked, ${RECENTLY}.`,
  jobs_due: "Jobs that are waiting for a runner.",
  jobs_running: "Jobs that a runner holds.",
  jobs_stuck: `Jobs whose last ${STUCK_AFTER_FAILURES} steps or more have failed.`,
  job_wait_seconds: "The longest that a due job has been waiting for a runner.",
  job_age_seconds: "The age of the oldest unfinished job.",
  store_up: "Whether any process reaches the store.",
  store_used_bytes: "What all volumes hold or have reserved in the store.",
  store_deleting_bytes:
    "What the store holds besides: discarded copies until delete_after has passed, and the pieces of fills.",
  bad_copies:
    "Copies that were found bad: damaged ones await a restore, and the others deletion. Users' buckets have no store.",
  volume_size_bytes: `The size of each of the ${MOST_VOLUMES} fullest network volumes.`,
  volume_used_bytes: "What the volume holds or has reserved.",
  volume_kept_bytes: "What cannot be evicted from the volume: its own files and pinned replicas.",
};

type Readings = Partial<Record<keyof typeof HELP, Sample[]>>;

/** As Prometheus names them, a counter ends in `_total`, and only a histogram's samples have a suffix. */
function toMetrics(readings: Readings): Metric[] {
  return Object.entries(readings).map(([name, samples]) => {
    const type = samples[0]?.suffix ? "histogram" : name.endsWith("_total") ? "counter" : "gauge";
    return { name: `warmstart_${name}`, type, help: HELP[name as keyof Readings], samples };
  });
}

/** The metrics span all accounts. The metrics key needs no look-up, so it works while the database does not. */
export async function readMetrics(ctx: Context, key: string | undefined): Promise<Metric[]> {
  const isScraper = key !== undefined && ctx.metricsKey !== undefined && hashOf(key) === hashOf(ctx.metricsKey);
  if (isScraper) trustRequest(ctx);
  else requireRole(await authenticateForDiagnosis(ctx, key), "operator");
  const shared = await within(DATABASE_MS, installationMetrics(ctx)).catch((error: unknown) => {
    if (!isDatabaseAway(error)) ctx.log("warn", "the database's metrics are left out", { problem: messageOf(error) });
  });
  const { traffic, outage } = ctx.memory;
  const own = toMetrics({
    ...readTraffic(traffic),
    database_up: [{ value: shared ? 1 : 0 }],
    degraded: [{ value: outage.current ? 1 : 0 }],
    degraded_requests_total: [{ value: outage.answers }],
  });
  return [...own, ...(shared ?? [])];
}

/** One statement after another, so that a scrape takes only one connection from the resolves. */
export async function installationMetrics(ctx: Context): Promise<Metric[]> {
  const readings: Readings = {};
  for (const read of [readUse, readPulls, readJobs, readStores, readVolumes]) Object.assign(readings, await read(ctx));
  return toMetrics(readings);
}

function readTraffic({ requests, resolves, dropped }: Traffic): Readings {
  return {
    requests_total: [...requests].flatMap(([surface, counts]) =>
      [...counts].map(([status, value]) => ({ labels: { surface, status: String(status) }, value })),
    ),
    dropped_connections_total: Object.entries(dropped).map(([reason, value]) => ({ labels: { reason }, value })),
    resolve_duration_seconds: [
      ...resolves.within.map(({ bound, count }) => ({ suffix: "_bucket", labels: { le: `${bound}` }, value: count })),
      { suffix: "_bucket", labels: { le: "+Inf" }, value: resolves.count },
      { suffix: "_sum", value: resolves.seconds },
      { suffix: "_count", value: resolves.count },
    ],
  };
}

/** The table counts by the day, so these counters start again at midnight UTC. Prometheus takes that for a restart. */
async function readUse({ db, configuration }: Context): Promise<Readings> {
  const uses = await rows<{ kind: string; store: string | null; planned: number; hit: number; miss: number }>(
    db,
    sql`
      select kind, store, sum(planned_bytes)::float8 as planned, sum(hit_bytes)::float8 as hit, sum(miss_bytes)::float8 as miss
      from volumes v, lateral (select * from usage where volume_id = v.id and day = ${TODAY} offset 0) today
      group by kind, store`,
  );
  const byRegionalStore = (field: "hit" | "miss"): Sample[] =>
    [...configuration.stores.values()].flatMap(({ name: store, region }) =>
      region ? { labels: { store, region }, value: sum(uses, (use) => (use.store === store ? use[field] : 0)) } : [],
    );
  return {
    planned_bytes_total: ["network", "global", "external"].map((source) => ({
      labels: { source },
      value: sum(uses, ({ kind, planned }) => (kind === source ? planned : 0)),
    })),
    hit_bytes_total: byRegionalStore("hit"),
    miss_bytes_total: byRegionalStore("miss"),
  };
}

async function readPulls({ db }: Context): Promise<Readings> {
  const minutesAhead = (count: number): SQL => fromNow(count * 60_000);
  const totals = SUMMED_COLUMNS.map((column) => `coalesce(sum(${column}), 0)::float8 as ${column}`);
  // The hour's span has a row for each minute, which expires an hour later. Only the expiry has an index.
  const query = sql`
    select ${sql.raw(totals.join(", "))} from cold_starts
    where span = '1h' and expires_at > ${minutesAhead(60 - RECENT_MINUTES)} and expires_at <= ${minutesAhead(60)}`;
  const sums = only(await rows<Record<string, number>>(db, query));
  const fetched = sum(SOURCES, (source) => (source === "disk" ? 0 : (sums[`${source}_bytes`] ?? 0)));
  return {
    recent_pulls: [
      { labels: { outcome: "ok" }, value: sums.count ?? 0 },
      { labels: { outcome: "failed" }, value: sums.failures ?? 0 },
    ],
    recent_pull_bytes: SOURCES.map((source) => ({ labels: { source }, value: sums[`${source}_bytes`] ?? 0 })),
    recent_pull_wire_bytes: [{ value: fetched - (sums.saved_bytes ?? 0) }],
  };
}

async function readJobs({ db }: Context): Promise<Readings> {
  type Backlog = Record<"running" | "due" | "stuck" | "wait" | "age", number>;
  const found = await rows<Backlog & { task: Task }>(
    db,
    sql`
      select task, count(*) filter (where lease is not null and due_at > now())::int as running,
        count(*) filter (where due_at <= now() and waits_for is null)::int as due,
        count(*) filter (where failures >= ${STUCK_AFTER_FAILURES})::int as stuck,
        greatest(0, extract(epoch from now() - min(due_at) filter (where waits_for is null)))::float8 as wait,
        greatest(0, extract(epoch from now() - min(created_at)))::float8 as age
      from jobs group by task`,
  );
  const byTask = (field: keyof Backlog): Sample[] =>
    TASK_NAMES.map((kind) => ({ labels: { kind }, value: found.find(({ task }) => task === kind)?.[field] ?? 0 }));
  return {
    jobs_due: byTask("due"),
    jobs_running: byTask("running"),
    jobs_stuck: byTask("stuck"),
    job_wait_seconds: byTask("wait"),
    job_age_seconds: byTask("age").filter(({ labels }) => !ENDLESS.includes(labels?.kind as Task)),
  };
}

function bytesWhere(condition: SQL): SQL {
  return sql`coalesce(sum(bytes) filter (where ${condition}), 0)::float8`;
}

async function readStores({ db, configuration }: Context): Promise<Readings> {
  const found = await rows<{ store: string; up: number; used: number; deleting: number }>(
    db,
    sql`
      select s.name as store, (s.problem is null)::int as up,
        ${bytesWhere(sql`state <> 'deleting'`)} as used,
        ${bytesWhere(sql`state = 'deleting'`)} + (select coalesce(sum(size), 0)::float8 from pieces where store = s.name) as deleting
      from stores s left join volumes v on v.store = s.name left join volume_totals t on t.volume_id = v.id
      where s.name = any(${arrayOf(configuration.stores.keys(), "text")}) group by s.name order by s.name`,
  );
  const bad = await rows<{ store: string | null; state: string; count: number }>(
    db,
    sql`select store_name as store, state, count(*)::int as count from copies where problem is not null group by 1, 2`,
  );
  const labelsOf = (store: string): Sample["labels"] => ({ store, region: regionOfStore(configuration, store) ?? "" });
  return {
    store_up: found.map(({ store, up }) => ({ labels: labelsOf(store), value: up })),
    store_used_bytes: found.map(({ store, used }) => ({ labels: labelsOf(store), value: used })),
    store_deleting_bytes: found.map(({ store, deleting }) => ({ labels: labelsOf(store), value: deleting })),
    bad_copies: [...configuration.stores.keys(), ""].flatMap((store) =>
      ["damaged", "deleting"].map((state) => ({
        labels: { ...labelsOf(store), state },
        value: bad.find((row) => (row.store ?? "") === store && row.state === state)?.count ?? 0,
      })),
    ),
  };
}

async function readVolumes({ db, configuration }: Context): Promise<Readings> {
  type Bytes = Record<"size" | "used" | "kept", number>;
  const found = await rows<Bytes & { account: string; volume: string; store: string }>(
    db,
    sql`
      select * from (
        select a.name as account, v.name as volume, v.store, v.size::float8, ${bytesWhere(sql`true`)} as used,
          ${bytesWhere(sql`role = 'home' or pinned_by in ('live', 'warming')`)} as kept
        from volumes v join accounts a on a.id = v.account_id
          left join volume_totals t on t.volume_id = v.id and state in ${ACTIVE_STATES}
        where v.kind = 'network' and v.deleted_at is null group by a.id, v.id
      ) totals order by kept / greatest(size, 1) desc, used / greatest(size, 1) desc, account, volume limit ${MOST_VOLUMES}`,
  );
  const byVolume = (field: keyof Bytes): Sample[] =>
    found.map(({ account, volume, store, ...bytes }) => ({
      labels: { account, volume, region: regionOfStore(configuration, store) ?? "" },
      value: bytes[field],
    }));
  return {
    volume_size_bytes: byVolume("size"),
    volume_used_bytes: byVolume("used"),
    volume_kept_bytes: byVolume("kept"),
  };
}
