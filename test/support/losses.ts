import { sql } from "drizzle-orm";
import { inject, onTestFinished } from "vitest";
import { restore } from "./backups.ts";
import { cliWith } from "./cli.ts";
import { skipTheWait } from "./copies.ts";
import { createDatabase, query } from "./servers.ts";
import { startService } from "./service.ts";

/** A service that the test stops itself, unless it fails first. */
export async function running(options) {
  const service = await startService(options);
  onTestFinished(service.stop);
  return service;
}

export const original = (options) => running({ direct: true, ...options });

/** The same stores with another database: an empty one, or a backup. */
export async function afterLoss(service, backup, variables) {
  const { postgres } = inject("shared");
  await service.stop();
  const DATABASE_URL = await (backup ? restore(backup, postgres) : createDatabase(postgres));
  const installation = { ...service.installation, environment: { ...service.environment, ...variables, DATABASE_URL } };
  const operator = cliWith(installation.environment);
  const args = ["recover", "--config", service.config];
  return {
    recover: (...flags) => operator.json([...args, ...flags]),
    tryToRecover: (...flags) => operator.run([...args, ...flags]),
    query: (text) => query(DATABASE_URL, text),
    start: (options) => running({ installation, ...options }),
  };
}

/** Everything that collection would ever delete goes now. */
export async function collectAll(service) {
  await service.rows(sql`update uploads set touched_at = now() - interval '2 days'`);
  for (let round = 0; round < 3; round++) {
    await skipTheWait(service);
    await service.client.collect();
  }
}

export const brokenIn = async ({ client }) =>
  (await client.check({ deep: true })).findings.filter(({ level }) => level === "broken");
