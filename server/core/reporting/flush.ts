import { type SQL, sql } from "drizzle-orm";
import { messageOf } from "../../../protocol/errors.ts";
import { usage } from "../../../schema/activity.ts";
import type { Context } from "../context.ts";
import { arrayOf, asJson, type Database } from "../database.ts";
import { savePulls } from "../endpoints/status.ts";
import { OF_UPDATES, type Origin, SOURCES, SPANS, type Sums } from "../memory/cold-start-sums.ts";
import { NO_USE, Tally, type Use } from "../memory/tally.ts";
import { patiently } from "../outage.ts";
import { heatOf, saveReads } from "../volumes/heat.ts";
import { saveSightings } from "./workers.ts";

export const FLUSH_EVERY_MS = 1000;
export const TODAY = sql`(now() at time zone 'utc')::date`;
/** The columns of `cold_starts` that are plain sums. */
export const SUMMED_COLUMNS = ["count", "failures", "saved_bytes", ...SOURCES.map((source) => `${source}_bytes`)];

/** Writes what this process has counted. It waits for a flush in progress, which may hold what the caller wants to read. */
export function flushTally(ctx: Context): Promise<void> {
  return ctx.flushes.run("tally", () => writeTally(patiently(ctx)));
}

/** The counts steer eviction and inform people, so a failure only loses them. */
async function writeTally({ db, memory, now, log }: Context): Promise<void> {
  // They are kept for the end of an outage. Their number goes by what is served, and not by how often.
  if (memory.outage.current) return;
  const { reads, pulls, uses, endpointUses, coldStarts, keys, workers } = memory.tally;
  memory.tally = new Tally();
  const heats = [...reads].map(([key, count]) => [...key.split(" "), heatOf(count, now())]);
  const newHeat = sql`
    select (read->>0)::uuid as volume_id, blobs.id as blob_id, (read->>2)::float8 as heat
    from jsonb_array_elements(${asJson(heats)}) read join blobs on blobs.id = (read->>1)::uuid`;
  try {
    if (keys.size > 0) await saveKeyUses(db, keys);
    if (reads.size > 0) await saveReads(db, newHeat);
    if (uses.size > 0) await saveUse(db, uses);
    if (endpointUses.size > 0) await saveEndpointUse(db, endpointUses);
    if (pulls.size > 0) await savePulls(db, pulls);
    if (coldStarts.size > 0) await saveColdStarts(db, [...coldStarts.values()]);
    await saveSightings(db, workers);
  } catch (error) {
    log("warn", "some counts of reads and writes were lost", { problem: messageOf(error) });
  }
}

/**
 * Adds reports to the step of each span that `at` falls in, in one statement. Those that name a release which their
 * endpoint never had are dropped, and the lock drops those of an endpoint that is being deleted.
 */
export async function saveColdStarts(db: Database, sums: (Origin & Sums)[], at: SQL = sql`now()`): Promise<void> {
  const added = SUMMED_COLUMNS.map((column) => `${column} = cold_starts.${column} + excluded.${column}`);
  const spans = Object.entries(SPANS).map(([span, { stepSeconds, steps }]) => ({ span, step: stepSeconds, steps }));
  await db.execute(sql`
    insert into cold_starts (endpoint_id, span, start, region, release_id, count, failures, slowest_seconds, durations,
      disk_bytes, network_bytes, global_bytes, external_bytes, saved_bytes, expires_at)
    select e.id, span || case when s."isUpdate" then ${OF_UPDATES} else '' end, to_timestamp(began), s.region, s.release,
      s.count, s.failures, s.slowest, s.durations,
      s.disk, s.network, s.global, s.external, s.saved, to_timestamp(began + step * steps)
    from jsonb_to_recordset(${asJson(sums)}) s("endpointId" uuid, release text, region text, count bigint, failures bigint,
        slowest float8, durations jsonb, disk float8, network float8, global float8, external float8, saved float8,
        "isUpdate" boolean),
      lateral (
        select id from endpoints where id = s."endpointId" and id = (select endpoint_id from releases where id = s.release)
        for key share
      ) e,
      jsonb_to_recordset(${asJson(spans)}) spans(span text, step int, steps int),
      lateral (select floor(extract(epoch from ${at}) / step)::float8 * step as began) moment
    order by 1, 2, 3, 4, 5
    on conflict (endpoint_id, span, start, region, release_id) do update set ${sql.raw(added.join(", "))},
      slowest_seconds = greatest(cold_starts.slowest_seconds, excluded.slowest_seconds),
      durations = cold_starts.durations || (
        select coalesce(jsonb_object_agg(key, value::bigint + coalesce((cold_starts.durations->>key)::bigint, 0)), '{}')
        from jsonb_each_text(excluded.durations))`);
}

async function saveUse(db: Database, uses: Map<string, Use>): Promise<void> {
  // In one order, so that two processes cannot deadlock.
  const values = [...uses]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([volumeId, use]) => ({ volumeId, day: TODAY, ...use }));
  const set = Object.fromEntries(
    Object.keys(NO_USE).map((name) => {
      const column = sql.raw(name.replace("Bytes", "_bytes"));
      return [name, sql`usage.${column} + excluded.${column}`];
    }),
  );
  await db
    .insert(usage)
    .values(values)
    .onConflictDoUpdate({ target: [usage.volumeId, usage.day], set });
}

async function saveEndpointUse(db: Database, uses: Map<string, Use>): Promise<void> {
  const listed = [...uses].map(([key, { reads, plannedBytes }]) => [...key.split(" "), reads, plannedBytes]);
  await db.execute(sql`
    insert into endpoint_usage (volume_id, day, endpoint, reads, planned_bytes)
    select (use->>0)::uuid, ${TODAY}, use->>1, (use->>2)::bigint, (use->>3)::bigint
    from jsonb_array_elements(${asJson(listed)}) use order by 1, 3
    on conflict (volume_id, day, endpoint) do update
    set reads = endpoint_usage.reads + excluded.reads, planned_bytes = endpoint_usage.planned_bytes + excluded.planned_bytes`);
}

async function saveKeyUses(db: Database, keyIds: Set<string>): Promise<void> {
  // A key that is locked is being deleted with its endpoint.
  await db.execute(sql`
    insert into key_uses (key_id, used_at)
    select id, now() from keys where access_key_id = any(${arrayOf(keyIds, "text")}) order by id for key share skip locked
    on conflict (key_id) do update set used_at = excluded.used_at`);
}
