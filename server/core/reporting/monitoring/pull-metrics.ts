// What workers have reported. The rows expire, so these are sums over a window, and not counters.

import { type SQL, sql } from "drizzle-orm";
import type { Context } from "../../context.ts";
import { fromNow, only, rows } from "../../database.ts";
import { SOURCES } from "../../memory/cold-start-sums.ts";
import { SPANS } from "../cold-starts/spans.ts";
import type { Metric } from "./exposition.ts";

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
