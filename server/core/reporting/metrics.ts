import { messageOf } from "../../../protocol/errors.ts";
import { within } from "../../../protocol/waiting.ts";
import { requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { authenticate, hashOf } from "../keys/authentication.ts";
import type { Traffic } from "../memory/memory.ts";
import { jobMetrics, pullMetrics, storeMetrics, useMetrics, volumeMetrics } from "./installation-metrics.ts";

/** Less than the 10 seconds that Prometheus waits, so that a database which hangs is reported as down. */
const DATABASE_MS = 8000;

/** They span all accounts. The metrics key needs no look-up, so it works while the database does not. */
export async function readMetrics(ctx: Context, key: string | undefined): Promise<Metric[]> {
  const isScraper = key !== undefined && ctx.metricsKey !== undefined && hashOf(key) === hashOf(ctx.metricsKey);
  if (!isScraper) requireRole(await authenticate(ctx, key), "operator");
  const shared = await within(DATABASE_MS, installationMetrics(ctx)).catch((error: unknown) => {
    ctx.log("warn", "the database's metrics are left out", { problem: messageOf(error) });
  });
  const databaseUp: Metric = {
    name: "warmstart_database_up",
    type: "gauge",
    help: "Whether this process could read the installation's metrics from the database.",
    samples: [{ value: shared ? 1 : 0 }],
  };
  return [...processMetrics(ctx.memory.traffic), databaseUp, ...(shared ?? [])];
}

/** One statement after another, so that a scrape takes only one connection from the resolves. */
export async function installationMetrics(ctx: Context): Promise<Metric[]> {
  const metrics: Metric[] = [];
  for (const read of [useMetrics, pullMetrics, jobMetrics, storeMetrics, volumeMetrics])
    metrics.push(...(await read(ctx)));
  return metrics;
}

function processMetrics({ requests, resolves }: Traffic): Metric[] {
  return [
    {
      name: "warmstart_requests_total",
      type: "counter",
      help: "Requests that this process has answered.",
      samples: [...requests].flatMap(([surface, counts]) =>
        [...counts].map(([status, value]) => ({ labels: { surface, status: String(status) }, value })),
      ),
    },
    {
      name: "warmstart_resolve_duration_seconds",
      type: "histogram",
      help: "How long this process took over the resolves that succeeded.",
      samples: [
        ...resolves.within.map(({ bound, count }) => ({ suffix: "_bucket", labels: { le: `${bound}` }, value: count })),
        { suffix: "_bucket", labels: { le: "+Inf" }, value: resolves.count },
        { suffix: "_sum", value: resolves.seconds },
        { suffix: "_count", value: resolves.count },
      ],
    },
  ];
}

// Prometheus's text format. Its client libraries for JavaScript need Node.

export interface Sample {
  /** Follows the name, for the parts of a histogram. */
  suffix?: string;
  labels?: Record<string, string>;
  value: number;
}

export interface Metric {
  name: string;
  type: "counter" | "gauge" | "histogram";
  help: string;
  samples: Sample[];
}

export const EXPOSITION_TYPE = "text/plain; version=0.0.4; charset=utf-8";

function escaped(text: string): string {
  return text.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n");
}

function lineOf(name: string, { suffix = "", labels = {}, value }: Sample): string {
  const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escaped(text)}"`);
  return `${name}${suffix}${pairs.length > 0 ? `{${pairs.join(",")}}` : ""} ${value}\n`;
}

export function toExposition(metrics: Metric[]): string {
  return metrics
    .flatMap(({ name, type, help, samples }) => [
      `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`,
      ...samples.map((sample) => lineOf(name, sample)),
    ])
    .join("");
}
