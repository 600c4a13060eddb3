import { type SQL, sql } from "drizzle-orm";
import journal from "../../../migrations/meta/_journal.json" with { type: "json" };
import { Checklist, failed, judgeClock, ok, type Verdict, warning } from "../../../protocol/diagnoses.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { Diagnosis, Examination } from "../../../protocol/wire/upkeep.ts";
import type { Context } from "../context.ts";
import { type Database, only, rows } from "../database.ts";
import { describeRemoved, removedStores } from "../volumes/removed-stores.ts";
import { adviseOnDatabase } from "./doctor-advice.ts";
import { flushTally } from "./flush.ts";
import { endingKeys } from "./stuck.ts";

/** The first Postgres with `gen_random_uuid`. */
const LEAST_VERSION = 13;
const ROUND_TRIPS = 5;
/** Within one region a round trip takes a millisecond or two. */
const SLOW_MS = 20;
const MOST_KEYS = 100;

async function selectOne<T>(db: Database, expression: SQL): Promise<T> {
  return only(await rows<{ value: T }>(db, sql`select ${expression} as value`)).value;
}

export async function examineService(ctx: Context): Promise<Examination> {
  const database = await examineDatabase(ctx);
  if (database.every(({ status }) => status !== "failed")) await flushTally(ctx);
  const checks = [...database, ...describeOutage(ctx), ...(await examineInstallation(ctx, database))];
  return { checks, stores: [...ctx.stores.keys()] };
}

function describeOutage({ memory: { outage } }: Context): Diagnosis[] {
  if (!outage.current) return [];
  const since = new Date(outage.current.since).toISOString();
  const detail = `Degraded since ${since}: workers are served from the standby in the global store, and all else gets 503.`;
  return [
    {
      part: "service",
      check: "outage",
      ...warning(detail, "Bring the database back. The service then goes on by itself."),
    },
  ];
}

export async function examineDatabase({ db, now }: Pick<Context, "db" | "now">): Promise<Diagnosis[]> {
  const list = new Checklist({ part: "database" }, (_, problem) => adviseOnDatabase(problem));
  if (!(await list.run("reach", () => checkReach(db)))) return list.checks;
  await list.run("version", () => checkVersion(db));
  await list.run("migrations", () => checkMigrations(db));
  await list.run("latency", () => checkLatency(db));
  await list.run("clock", () => checkClock(db, now));
  return list.checks;
}

async function checkReach(db: Database): Promise<Verdict> {
  if ((await selectOne(db, sql`current_setting('transaction_read_only')`)) === "off") return ok("takes writes");
  return failed("It is read-only.", "Point DATABASE_URL at the primary, and see that its disk is not full.");
}

async function checkVersion(db: Database): Promise<Verdict> {
  const major = await selectOne<number>(db, sql`current_setting('server_version_num')::int / 10000`);
  const detail = `Postgres ${major}`;
  return major >= LEAST_VERSION ? ok(detail) : failed(detail, `Upgrade to Postgres ${LEAST_VERSION} or later.`);
}

async function checkMigrations(db: Database): Promise<Verdict> {
  // The migrator applies those that are later than the last one applied.
  const last = (await selectOne(db, sql`to_regclass('drizzle.__drizzle_migrations') is not null`))
    ? await selectOne<number>(db, sql`(select coalesce(max(created_at), 0)::float8 from drizzle.__drizzle_migrations)`)
    : 0;
  const pending = journal.entries.filter(({ when }) => when > last).length;
  if (pending > 0) {
    const fix = "Run `warmstart migrate`. `serve` also does so when it starts, and the edge runtime does not.";
    return warning(`${counted(pending, "migration")} pending`, fix);
  }
  if (journal.entries.some(({ when }) => when === last)) return ok("all applied");
  return warning("A later release has migrated it.", "Upgrade this process to that release.");
}

async function checkLatency(db: Database): Promise<Verdict> {
  const times: number[] = [];
  while (times.length < ROUND_TRIPS) {
    const startedAt = performance.now();
    await db.execute(sql`select 1`);
    times.push(performance.now() - startedAt);
  }
  // The slower ones may have waited for a connection, or for this process.
  const ms = Math.min(...times);
  const detail = `${ms.toFixed(1)} ms a round trip`;
  const fix = "Every resolve takes two round trips. Run the service in the database's region.";
  return ms <= SLOW_MS ? ok(detail) : warning(detail, fix);
}

async function checkClock(db: Database, now: () => number): Promise<Verdict> {
  const earliest = now();
  const reading = await selectOne<number>(db, sql`extract(epoch from clock_timestamp())::float8 * 1000`);
  const fix = "Run NTP on both machines. One clock signs URLs, and the other says when their objects may be deleted.";
  return judgeClock(reading, earliest, now(), fix);
}

/** What the tables say that the operator should see to. It needs a database that works, with all its migrations. */
export async function examineInstallation(
  { db, configuration }: Pick<Context, "db" | "configuration">,
  database: Diagnosis[],
): Promise<Diagnosis[]> {
  if (!database.some(({ check, status }) => check === "migrations" && status === "ok")) return [];
  const stores = (await removedStores(db, configuration)).map(describeRemoved);
  const keys = await endingKeys(db, undefined, MOST_KEYS);
  return [
    ...stores.map(
      ({ message, hint }): Diagnosis => ({ part: "configuration", check: "stores", ...warning(message, hint) }),
    ),
    ...keys.map(({ message, hint }): Diagnosis => ({ part: "service", check: "keys", ...warning(message, hint) })),
  ];
}
