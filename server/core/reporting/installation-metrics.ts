import { type SQL, sql } from "drizzle-orm";
import type { VolumeKind } from "../../../protocol/names.ts";
import { sum } from "../../../protocol/quantities.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { arrayOf, fromNow, only, rows } from "../database.ts";
import { STUCK_AFTER_FAILURES, TASK_NAMES, type Task } from "../jobs/queue.ts";
import { SOURCES, SPANS } from "../memory/cold-start-sums.ts";
import { TODAY } from "./flush.ts";
import type { Metric, Sample } from "./metrics.ts";

/** Users make volumes, so only this many get series of their own: those with the least room that can be freed. */
export const MOST_VOLUMES = 100;

function bytesWhere(condition: SQL): SQL {
  return sql`coalesce(sum(bytes) filter (where ${condition}), 0)::float8`;
}

/** Makes gauges from rows, one for each of their numbers. */
function gaugesOf<Field extends string, Row extends Record<Field, number>>(
  found: Row[],
  labelsOf: (row: Row) => Record<string, string>,
  described: Record<Field, [name: string, help: string]>,
): Metric[] {
  return (Object.keys(described) as Field[]).map((field) => {
    const [name, help] = described[field];
    return { name, help, type: "gauge", samples: found.map((row) => ({ labels: labelsOf(row), value: row[field] })) };
  });
}

export async function storeMetrics({ db, configuration }: Context): Promise<Metric[]> {
  const found = await rows<{ store: string; up: number; used: number; deleting: number }>(
    db,
    sql`
      select s.name as store, (s.problem is null)::int as up,
        ${bytesWhere(sql`state <> 'deleting'`)} as used, ${bytesWhere(sql`state = 'deleting'`)} as deleting
      from stores s left join volumes v on v.store = s.name left join volume_totals t on t.volume_id = v.id
      where s.name = any(${arrayOf(configuration.stores.keys(), "text")}) group by s.name order by s.name`,
  );
  const bad = await rows<{ store: string | null; state: string; count: number }>(
    db,
    sql`select store_name as store, state, count(*)::int as count from copies where problem is not null group by 1, 2`,
  );
  const labelsOf = (store: string): Record<string, string> => ({
    store,
    region: regionOfStore(configuration, store) ?? "",
  });
  const badCopies: Metric = {
    name: "warmstart_bad_copies",
    type: "gauge",
    help: "Copies that were found bad: damaged ones await a restore, and the others deletion. Users' buckets have no store.",
    samples: [...configuration.stores.keys(), ""].flatMap((store) =>
      ["damaged", "deleting"].map((state) => ({
        labels: { ...labelsOf(store), state },
        value: bad.find((row) => (row.store ?? "") === store && row.state === state)?.count ?? 0,
      })),
    ),
  };
  return [
    ...gaugesOf(found, ({ store }) => labelsOf(store), {
      up: ["warmstart_store_up", "Whether any process reaches the store."],
      used: ["warmstart_store_used_bytes", "What all volumes hold or have reserved in the store."],
      deleting: ["warmstart_store_deleting_bytes", "What the store holds besides, until delete_after has passed."],
    }),
    badCopies,
  ];
}

export async function volumeMetrics({ db, configuration }: Context): Promise<Metric[]> {
  const found = await rows<Record<"account" | "volume" | "store", string> & Record<"size" | "used" | "kept", number>>(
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
  return gaugesOf(
    found,
    ({ account, volume, store }) => ({ account, volume, region: regionOfStore(configuration, store) ?? "" }),
    {
      size: ["warmstart_volume_size_bytes", `The size of each of the ${MOST_VOLUMES} fullest network volumes.`],
      used: ["warmstart_volume_used_bytes", "What the volume holds or has reserved."],
      kept: [
        "warmstart_volume_kept_bytes",
        "What cannot be evicted from the volume: its own files and pinned replicas.",
      ],
    },
  );
}

// The tables count by the day, so these counters start again at midnight UTC. Prometheus takes that for a restart.

interface StoreUse {
  kind: VolumeKind;
  store: string | null;
  planned: number;
  hit: number;
  miss: number;
}

const KINDS: VolumeKind[] = ["network", "global", "external"];

export async function useMetrics({ db, configuration }: Context): Promise<Metric[]> {
  const uses = await rows<StoreUse>(
    db,
    sql`
      select kind, store, sum(planned_bytes)::float8 as planned, sum(hit_bytes)::float8 as hit, sum(miss_bytes)::float8 as miss
      from volumes v, lateral (select * from usage where volume_id = v.id and day = ${TODAY} offset 0) today
      group by kind, store`,
  );
  const byRegionalStore = (field: "hit" | "miss"): Sample[] =>
    [...configuration.stores.values()].flatMap(({ name, region }) =>
      region === undefined
        ? []
        : { labels: { store: name, region }, value: sum(uses, (use) => (use.store === name ? use[field] : 0)) },
    );
  return [
    {
      name: "warmstart_planned_bytes_total",
      type: "counter",
      help: "Bytes that readers were sent to fetch, or that fills and copies read, since midnight UTC, by their source.",
      samples: KINDS.map((source) => ({
        labels: { source },
        value: sum(uses, ({ kind, planned }) => (kind === source ? planned : 0)),
      })),
    },
    {
      name: "warmstart_hit_bytes_total",
      type: "counter",
      help: "Bytes that were asked for since midnight UTC, and that the region's network volume had.",
      samples: byRegionalStore("hit"),
    },
    {
      name: "warmstart_miss_bytes_total",
      type: "counter",
      help: "Bytes that were asked for since midnight UTC, and that the region's network volume lacked.",
      samples: byRegionalStore("miss"),
    },
  ];
}

// What workers have reported. The rows expire, so these are sums over a window, and not counters.

const SPAN = "1h";
const STEPS = 5;

export async function pullMetrics({ db }: Context): Promise<Metric[]> {
  const { stepSeconds, steps } = SPANS[SPAN];
  const expiringIn = (count: number): SQL => fromNow(count * stepSeconds * 1000);
  const columns = ["count", "failures", ...SOURCES.map((source) => `${source}_bytes`)];
  const sums = only(
    await rows<Record<string, number>>(
      db,
      // A row expires a whole span after its step began, and only the expiry has an index.
      sql`
        select ${sql.raw(columns.map((column) => `coalesce(sum(${column}), 0)::float8 as ${column}`).join(", "))}
        from cold_starts
        where span = ${SPAN} and expires_at > ${expiringIn(steps - STEPS)} and expires_at <= ${expiringIn(steps)}`,
    ),
  );
  const gauge = (name: string, what: string, samples: Metric["samples"]): Metric => ({
    name,
    type: "gauge",
    help: `${what}, in this minute and the ${STEPS - 1} before it.`,
    samples,
  });
  return [
    gauge("warmstart_recent_pulls", "Pulls that workers reported", [
      { labels: { outcome: "ok" }, value: sums.count ?? 0 },
      { labels: { outcome: "failed" }, value: sums.failures ?? 0 },
    ]),
    gauge(
      "warmstart_recent_pull_bytes",
      "Bytes that workers reported, by where they came from",
      SOURCES.map((source) => ({ labels: { source }, value: sums[`${source}_bytes`] ?? 0 })),
    ),
  ];
}

type Backlog = Record<"running" | "due" | "stuck" | "waitSeconds" | "ageSeconds", number | null>;

/** They are as old as the installation. */
const ENDLESS: Task[] = ["collect", "delete", "scrub"];

export async function jobMetrics({ db }: Context): Promise<Metric[]> {
  const found = await rows<Backlog & { kind: Task }>(
    db,
    sql`
      select task as kind, count(*) filter (where lease is not null and due_at > now())::int as running,
        count(*) filter (where due_at <= now() and waits_for is null)::int as due,
        count(*) filter (where failures >= ${STUCK_AFTER_FAILURES})::int as stuck,
        greatest(0, extract(epoch from now() - min(due_at) filter (where waits_for is null)))::float8 as "waitSeconds",
        greatest(0, extract(epoch from now() - min(created_at)))::float8 as "ageSeconds"
      from jobs group by task`,
  );
  const gauge = (name: string, field: keyof Backlog, help: string, kinds = TASK_NAMES): Metric => ({
    name,
    type: "gauge",
    help,
    samples: kinds.map((kind) => ({ labels: { kind }, value: found.find((row) => row.kind === kind)?.[field] ?? 0 })),
  });
  const ending = TASK_NAMES.filter((kind) => !ENDLESS.includes(kind));
  return [
    gauge("warmstart_jobs_due", "due", "Jobs that are waiting for a runner."),
    gauge("warmstart_jobs_running", "running", "Jobs that a runner holds."),
    gauge("warmstart_jobs_stuck", "stuck", `Jobs whose last ${STUCK_AFTER_FAILURES} steps or more have failed.`),
    gauge("warmstart_job_wait_seconds", "waitSeconds", "The longest that a due job has been waiting for a runner."),
    gauge("warmstart_job_age_seconds", "ageSeconds", "The age of the oldest unfinished job.", ending),
  ];
}
