// A service that is a minute old has no past to chart, so this makes one up: the same on every run.

import { sql } from "drizzle-orm";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { type Database, rows } from "../../server/core/database.ts";
import { addReport, type SumsByOrigin } from "../../server/core/memory/cold-start-sums.ts";
import { saveColdStarts } from "../../server/core/reporting/flush.ts";
import { REGIONS } from "./scene.ts";

const HALF_HOURS = 48;
/** For these half hours ago, one region's workers miss their network volume. */
const BAD_SPELL = [15, 16, 17];
/** That of BF16 weights. */
const COMPACT_SHARE = 0.67;

/** Between 0 and 1. */
const chance = (...seed: unknown[]): number => Number.parseInt(sha256Hex(String(seed)).slice(0, 8), 16) / 2 ** 32;

export async function makeUpColdStarts(db: Database): Promise<void> {
  const releases = await rows<{ endpointId: string; release: string; bytes: number }>(
    db,
    sql`select endpoint_id as "endpointId", id as release, bytes::float8 from releases
      where state = 'live' or endpoint_id in (select id from endpoints where canary > 0)`,
  );
  for (const ago of range(0, HALF_HOURS)) {
    const sums: SumsByOrigin = new Map();
    const pulls = Math.round(70 + 35 * Math.sin(ago / 7.6) + 20 * chance(ago));
    for (const { bytes, ...origin } of releases)
      for (const pull of range(0, pulls)) {
        const region = REGIONS[pull % REGIONS.length] ?? "";
        const luck = chance(ago, pull, bytes);
        const isMiss = (BAD_SPELL.includes(ago) && region === "US-KS-2") || luck > 0.98;
        const source = isMiss ? "global" : luck < 0.25 ? "disk" : "network";
        const bytesPerSecond = { disk: 400e6, network: 110e6, global: 30e6 }[source] * (0.7 + 0.6 * chance(luck));
        const sources = { disk: 0, network: 0, global: 0, external: 0, [source]: bytes };
        const bytesOnWire = source === "disk" ? 0 : Math.round(COMPACT_SHARE * bytes);
        const report = { release: origin.release, seconds: 0.2 + bytes / bytesPerSecond, sources, bytesOnWire };
        addReport(sums, { ...origin, region }, { ...report, failed: isMiss && luck < 0.03 });
      }
    await saveColdStarts(db, [...sums.values()], sql`now() - ${ago}::int * interval '30 minutes'`);
  }
}

/** Gives each volume 29 days before today, with quieter weekends. */
export async function makeUpUsage(db: Database): Promise<void> {
  await db.execute(sql`
    insert into usage (volume_id, day, stored_bytes, reads, writes, planned_bytes, hit_bytes, miss_bytes)
    select u.volume_id, u.day - ago, u.stored_bytes, planned / 8e6, u.writes, planned,
      case when v.kind = 'network' then planned else 0 end, case when v.kind = 'network' then planned / 25 else 0 end
    from usage u join volumes v on v.id = u.volume_id, generate_series(1, 29) ago,
      lateral (select u.stored_bytes * (case when v.kind = 'network' then 900 else 110 end) * (1 - ago / 70.0)
        * (1 + sin(ago * 2.3) / 9) * (case when extract(isodow from u.day - ago) > 5 then 0.6 else 1 end) as planned) made
    on conflict do nothing`);
}
