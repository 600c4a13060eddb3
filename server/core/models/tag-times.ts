// Under a tag, a file has the time of the switch that last changed it, as if it had been overwritten in a bucket.
// The triggers in `migrations/0003_upgrade.sql` keep those times.

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { isoOf, rows } from "../database.ts";
import type { OpenVersion } from "./as-files.ts";
import { openVersion } from "./as-files.ts";

/** Each look after the first is for a switch that came during the one before. */
const MOST_LOOKS = 4;
/** A switch's time is less than this far ahead, unless the database's clock has been set back. */
const SECOND_MS = 1000;

interface Folder {
  id: string;
  version: string | null;
  since: string;
  switchedAt: string;
  msUntilSwitch: number;
}

/** The endpoint's own comes first. If it shows no version, its workers read the plain one, as a model that is allowed. */
function foldersOf(db: Database, { accountId, endpointId }: Caller, model: string, tag: string): Promise<Folder[]> {
  return rows<Folder>(
    db,
    sql`
      select f.id, version, ${isoOf(sql`since`)} as since, ${isoOf(sql`switched_at`)} as "switchedAt",
        (extract(epoch from switched_at - clock_timestamp()) * 1000)::float8 as "msUntilSwitch"
      from models m join tag_folders f on f.model_id = m.id and f.tag = ${tag}
        and coalesce(endpoint_id, model_id) = any(array[m.id, ${endpointId ?? null}::uuid])
      where m.account_id = ${accountId} and m.name = ${model}
      order by endpoint_id nulls last`,
  );
}

/** The time of the file `f.path`. It is capped, so that a switch which has come meanwhile lends no time to older bytes. */
function timeIn({ id, since, switchedAt }: Folder, notBefore: string = since): SQL {
  const changedAt = sql`(select modified_at from tag_file_times t where folder_id = ${id} and t.path = f.path)`;
  return sql`greatest(least(coalesce(${changedAt}, ${since}::timestamptz), ${switchedAt}::timestamptz), ${notBefore}::timestamptz)`;
}

/**
 * As `openVersion`, with a tag's own times. A switch's time is rounded up to a second, and this waits until that has
 * come. So no time is in the future, and two contents that a reader can see never have the same one.
 */
export async function openWithTimes(
  ctx: Context,
  caller: Caller,
  model: string,
  revision: string,
): Promise<OpenVersion | undefined> {
  for (let look = 1; look <= MOST_LOOKS; look++) {
    const version = await openVersion(ctx, caller, model, revision, { hasMarkers: true });
    if (!version?.isByTag) return version;
    const [first, plain] = await foldersOf(ctx.db, caller, model, revision);
    const folder = first?.version === null ? plain : first;
    if (!first || folder?.version !== version.target.release) continue;
    const waitMs = Math.max(first.msUntilSwitch, folder.msUntilSwitch);
    if (waitMs <= 0 || waitMs > SECOND_MS || look === MOST_LOOKS)
      return { ...version, modifiedAt: timeIn(folder, folder === first ? undefined : first.switchedAt) };
    await sleep(Math.ceil(waitMs) + 1);
  }
  throw new WarmstartError("unavailable", `${model}:${revision} keeps moving.`, "Try again shortly.");
}

/** For a database that has missed some switches: clients may hold any file with a later time than it knows. */
export async function resetTagTimes(db: Database, accountId: string): Promise<void> {
  await db.execute(sql`
    with reset as (
      update tag_folders set since = next_second(), switched_at = next_second()
      where model_id in (select id from models where account_id = ${accountId}) returning id)
    delete from tag_file_times where folder_id in (select id from reset)`);
}
