// The tables count by the day, so these counters start again at midnight UTC. Prometheus takes that for a restart.

import { sql } from "drizzle-orm";
import type { VolumeKind } from "../../../../protocol/names.ts";
import { sum } from "../../../../protocol/quantities.ts";
import type { Context } from "../../context.ts";
import { rows } from "../../database.ts";
import { TODAY } from "../usage/recording.ts";
import type { Metric, Sample } from "./exposition.ts";

interface StoreUse {
  kind: VolumeKind;
  store: string | null;
  planned: number;
  hit: number;
  miss: number;
}

const SOURCES: VolumeKind[] = ["network", "global", "external"];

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
      samples: SOURCES.map((source) => ({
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
