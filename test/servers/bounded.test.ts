import { sql } from "drizzle-orm";
import { afterAll, beforeAll, expect, test } from "vitest";
import { only, rows, withRollback } from "../../server/core/database.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { checkTables } from "../../server/core/reporting/check-tables.ts";
import { installationMetrics, MOST_VOLUMES } from "../../server/core/reporting/metrics.ts";
import { seedCrowd } from "../support/crowd.ts";
import { CROWD_STEPS, measureStep } from "../support/crowd-steps.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { startService } from "../support/service.ts";

const services = [];

beforeAll(async () => {
  for (const blobs of [5000, 50_000]) {
    services.push(
      await startService({ jobs: false, direct: true, regions: [], extraStores: { eu: { region: "eu-1" } } }),
    );
    await seedCrowd(services.at(-1).environment.DATABASE_URL, blobs);
  }
}, 240_000);
afterAll(() => Promise.all(services.map((service) => service.stop())));

/** The rows and index entries that Postgres has read for this transaction. */
async function rowsRead(tx) {
  const query = sql`select sum(pg_stat_get_xact_tuples_returned(oid))::int as count from pg_class where relnamespace = 'public'::regnamespace`;
  return only(await rows(tx, query)).count;
}

function rowsReadBy(step, service) {
  return withRollback(service.ctx, async (tx) => {
    // Tables that are small here would rightly be read whole. This leaves that to queries that no index serves.
    await tx.execute(sql`set local enable_seqscan = off; set local jit = off`);
    const warnings = [];
    const log = (level, ...line) => ["warn", "error"].includes(level) && warnings.push(line);
    const ctx = { ...service.ctx, db: tx, patientDb: tx, memory: new Memory(), log };
    return measureStep(ctx, await step(ctx, await authenticate(ctx, OPERATOR_KEY), 0), async (work) => {
      const before = await rowsRead(tx);
      await work();
      // A step that gives up on a part of its work reads few rows too.
      expect(warnings).toEqual([]);
      return (await rowsRead(tx)) - before;
    });
  });
}

test.each(Object.entries(CROWD_STEPS))(
  "%s reads about as many rows when there are ten times as many",
  async (_, step) => {
    const [small, large] = [await rowsReadBy(step, services[0]), await rowsReadBy(step, services[1])];
    expect(large).toBeLessThanOrEqual(1.5 * small + 100);
  },
);

test("a scrape reads the queue and a few rows for each volume, whatever those hold", async () => {
  const [, service] = services;
  const [{ jobs, volumes }] = await service.rows(
    sql`select (select count(*) from jobs)::int as jobs, (select count(*) from volumes)::int as volumes`,
  );
  const read = await rowsReadBy((ctx) => ({ work: () => installationMetrics(ctx) }), service);
  expect(read).toBeLessThan(2 * jobs + 20 * volumes);
});

test("only the fullest volumes have series of their own", async () => {
  const metrics = await withRollback(services[0].ctx, async (db) => {
    await db.execute(sql`
      insert into volumes (account_id, name, kind, store, size)
      select id, 'empty-' || n, 'network', 'eu', 1000 from accounts, generate_series(1, ${MOST_VOLUMES}) n`);
    return installationMetrics({ ...services[0].ctx, db });
  });
  const { samples } = metrics.find(({ name }) => name === "warmstart_volume_used_bytes");
  expect(samples).toHaveLength(MOST_VOLUMES);
  expect(samples.filter(({ value }) => value > 0)).toHaveLength(5);
});

test("`check` accepts these rows, and notices a wrong total or a wrong pin", async () => {
  const findingsAfter = (change) =>
    withRollback(services[0].ctx, async (tx) => {
      await tx.execute(change);
      return (await checkTables(tx)).map(({ message }) => message);
    });
  expect(await findingsAfter(sql`select 1`)).toEqual([]);
  expect(
    await findingsAfter(
      sql`update volume_totals set bytes = bytes + 7 where id = (select id from volume_totals limit 1)`,
    ),
  ).toEqual([expect.stringContaining("off by 7 bytes")]);
  expect(
    await findingsAfter(
      sql`update copies set pinned_by = null where id = (select id from copies where pinned_by = 'live' limit 1)`,
    ),
  ).toEqual([expect.stringContaining("noted as pinned by nothing, and is pinned by live")]);
});
