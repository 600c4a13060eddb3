import { writeFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import { stringify } from "smol-toml";
import { Warmstart } from "../../client/library/index.ts";
import type { Context } from "../../server/core/context.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { Runner } from "../../workers/runner/runner.ts";
import { KEY, type Rig } from "../bench/rig.ts";

export const REGIONS = ["AP-JP-1", "EU-NL-1", "EU-RO-1", "US-KS-2", "US-TX-3"];

export interface Installation {
  url: string;
  ctx: Context;
  client: Warmstart;
  /** The stores whose jobs are not run for now, which keeps a rollout still for its picture. */
  paused: Set<string>;
}

/** Runs a service on the rig's Postgres, with a store in each region, until the rig ends. */
export async function install(rig: Rig): Promise<Installation> {
  const storeAt = (name: string): { url: string } => ({ url: pathToFileURL(rig.path(name)).href });
  const regional = REGIONS.map((region) => [region.toLowerCase(), { ...storeAt(region), region }]);
  const config = rig.path("warmstart.toml");
  const tables = {
    stores: { global: storeAt("global"), ...Object.fromEntries(regional) },
    policy: { allow_private_buckets: true },
    rates: {
      currency: "USD",
      global: { stored_gb_month: 0.023, planned_gb: 0.09, thousand_reads: 0.0004, thousand_writes: 0.005 },
      standard: { stored_gb_month: 0.07, thousand_reads: 0.05 },
    },
  };
  await writeFile(config, stringify(tables));
  const environment = { DATABASE_URL: rig.postgres, WARMSTART_ADMIN_KEY: KEY };
  const { ctx, url = "", stop } = await rig.startHere({ config, environment }, () => {});

  const paused = new Set<string>();
  const reachable = (): string[] => [...ctx.stores.keys()].filter((name) => !paused.has(name));
  const runner = new Runner(ctx, { budget: nodeBudget(), reachable });
  const running = runner.run();
  rig.cleanUps.push(
    stop,
    () => running,
    () => runner.stop(),
  );
  return { url, ctx, paused, client: new Warmstart({ url, key: KEY, environment: { HOME: rig.folder } }) };
}
