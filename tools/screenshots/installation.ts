import { chmod, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { stringify } from "smol-toml";
import { Warmstart } from "../../client/library/index.ts";
import type { Context } from "../../server/core/context.ts";
import { nodeBudget, start } from "../../server/runtimes/node/start.ts";
import { startMinio, startPostgres } from "../../test/support/servers.ts";
import { Runner } from "../../workers/runner/runner.ts";

export const REGIONS = ["AP-JP-1", "EU-NL-1", "EU-RO-1", "US-KS-2", "US-TX-3"];
export const KEY = "the-operators-key-for-screenshots";

export interface Installation {
  url: string;
  ctx: Context;
  client: Warmstart;
  minio: string;
  folder: string;
  /** The stores whose jobs are not run for now, which keeps a rollout still for its picture. */
  paused: Set<string>;
}

/** Runs a service on Postgres, with a store in each region, for as long as `use` takes. */
export async function withInstallation(use: (installation: Installation) => Promise<void>): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), "warmstart-screenshots-"));
  const endings: (() => unknown)[] = [() => rm(folder, { recursive: true, force: true })];
  try {
    // Postgres may run as another user.
    await chmod(folder, 0o755);
    const postgres = await startPostgres(join(folder, "postgres"), ["fsync=off"]);
    endings.unshift(postgres.stop);
    const minio = await startMinio(join(folder, "minio"));
    endings.unshift(minio.stop);

    const storeAt = (name: string): { url: string } => ({ url: pathToFileURL(join(folder, name)).href });
    const regional = REGIONS.map((region) => [region.toLowerCase(), { ...storeAt(region), region }]);
    const config = join(folder, "warmstart.toml");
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
    const environment = { DATABASE_URL: postgres.url, WARMSTART_ADMIN_KEY: KEY };
    const listen = { host: "127.0.0.1", port: 0 };
    const { ctx, url = "", stop } = await start({ environment, data: folder, config, listen, jobs: false, log() {} });
    endings.unshift(stop);

    const paused = new Set<string>();
    const reachable = (): string[] => [...ctx.stores.keys()].filter((name) => !paused.has(name));
    const runner = new Runner(ctx, { budget: nodeBudget(), reachable });
    const running = runner.run();
    endings.unshift(
      () => runner.stop(),
      () => running,
    );

    const client = new Warmstart({ url, key: KEY, environment: { HOME: folder } });
    await use({ url, ctx, client, minio: minio.url, folder, paused });
  } finally {
    for (const end of endings) await end();
  }
}
