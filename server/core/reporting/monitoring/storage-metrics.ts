import { type SQL, sql } from "drizzle-orm";
import { ACTIVE_STATES } from "../../../../schema/blobs.ts";
import { regionOfStore } from "../../configuration/configuration.ts";
import type { Context } from "../../context.ts";
import { arrayOf, rows } from "../../database.ts";
import type { Metric } from "./exposition.ts";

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
