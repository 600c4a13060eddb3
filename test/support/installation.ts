import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { stringify } from "smol-toml";
import { inject } from "vitest";
import { FaultProxy } from "./fault-proxy.ts";
import { scratch, scratchIn } from "./files.ts";
import { freePort } from "./processes.ts";
import { CREDENTIALS, createBucket, createDatabase } from "./servers.ts";

export const OPERATOR_KEY = "operator-key-for-the-tests-only";
export const SECRET = "a-secret-for-the-tests-and-nothing-else";

/**
 * A new database and stores, with a configuration file for them: Postgres and MinIO where the machine has them, and
 * the embedded parts where not. Each store is behind a proxy of its own, unless `direct`. A Postgres database is
 * empty, unless `migrated`. With `embedded` the database is the embedded one in any case.
 */
export async function createInstallation({
  regions = ["eu-1", "us-1"],
  extraStores = {},
  near,
  policy,
  rates,
  tls,
  direct,
  directories,
  migrated,
  embedded,
} = {}) {
  const shared = inject("shared");
  const data = scratch();
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const isS3 = shared.minio && !directories;
  const proxies = {};
  const stores = {};
  const wanted = { global: {}, ...Object.fromEntries(regions.map((region) => [region, { region }])), ...extraStores };
  for (const [name, settings] of Object.entries(wanted)) {
    if (!direct) proxies[name] = await FaultProxy.start(isS3 ? shared.minio : url, { tls });
    const location = isS3
      ? {
          url: `s3://${await createBucket(shared.minio)}/some/prefix`,
          endpoint_url: proxies[name]?.url ?? shared.minio,
          access_key_id: CREDENTIALS.accessKeyId,
          secret_access_key: CREDENTIALS.secretAccessKey,
        }
      : { url: pathToFileURL(scratchIn(shared.serversRoot)).href, public_url: proxies[name]?.url };
    stores[name] = { ...location, ...settings };
  }
  const nearTables = Object.fromEntries(Object.entries(near ?? {}).map(([region, list]) => [region, { near: list }]));
  const tables = { stores, regions: nearTables, policy, rates };
  const config = join(data, "warmstart.toml");
  writeFileSync(config, stringify(tables));
  if (!shared.postgres) cpSync(join(shared.root, "embedded"), data, { recursive: true });
  const environment = {
    WARMSTART_ADMIN_KEY: OPERATOR_KEY,
    WARMSTART_SECRET: SECRET,
    ...(shared.postgres &&
      !embedded && { DATABASE_URL: await createDatabase(shared.postgres, migrated && shared.template) }),
  };
  const stop = () => {
    for (const proxy of Object.values(proxies)) proxy.stop();
  };
  return { data, config, tables, environment, port, url, proxies, stop };
}
