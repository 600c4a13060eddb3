// How much of an endpoint's live release is in compact form, and how much of it is worth waiting for.

import { type SQL, sql } from "drizzle-orm";
import type { CompactStatus, DeltaStatus } from "../../../protocol/wire/endpoints.ts";
import { IS_DELTA } from "../../../schema/blobs.ts";
import { wantedForms } from "../copies/compact-demand.ts";
import { CODING_KEY, FAR_SHARE, wantedDeltas } from "../copies/delta-demand.ts";
import { type Database, rows } from "../database.ts";
import { isAnyMoving } from "../jobs/moving.ts";
import { jobKey } from "../jobs/queue.ts";

/** A job that has been due for this long, while no other makes a form, has no runner. */
const UNATTENDED_MS = 30_000;

function isMoving(key: SQL): SQL {
  return isAnyMoving(sql`key = ${key}`, UNATTENDED_MS);
}

/** The deltas that jobs are at work on, and that workers have to do without meanwhile: no small one serves from afar. */
function comingDeltas(releases: SQL): SQL {
  return sql`
    select "volumeId", d.size, null, null, true from (${wantedDeltas(releases)}) d
    where d.state is distinct from 'ready' and (${isMoving(CODING_KEY)} or ${isMoving(jobKey("verify", { copyId: sql`d."copyId"` }))})
      and not exists (
        select from copies where blob_id = d."blobId" and ${IS_DELTA} and against = d.against and state = 'ready'
          and size <= d.size * ${FAR_SHARE}::float8)`;
}

/** By volume. It is one statement, so it misses no form as one job hands it to the next. */
export function compactStatusOf(db: Database, endpointId: string): Promise<CompactStatus[]> {
  // The rollout's last step asks for the forms. While another release warms, that step may be far off.
  const isAboutToAsk = sql`(${isMoving(jobKey("rollout", { endpointId }))}
    and not exists (select from releases where endpoint_id = ${endpointId} and state = 'warming'))`;
  const isLive = sql`r.endpoint_id = ${endpointId} and r.state = 'live'`;
  const isComing = sql`pinned and forms.state is distinct from 'ready' and (${isAboutToAsk}
    or ${isMoving(jobKey("compact", { blobId: sql`forms.blob_id`, volumeId: sql`forms.volume_id` }))}
    or ${isMoving(jobKey("verify", { copyId: sql`forms.copy_id` }))})`;
  const bytes = (column: SQL, where: SQL): SQL => sql`coalesce(sum(${column}) filter (where ${where}), 0)::float8`;
  return rows<CompactStatus>(
    db,
    sql`
      select v.name as volume, ${bytes(sql`forms.size`, sql`forms.state = 'ready'`)} as "readyBytes",
        ${bytes(sql`stored`, sql`forms.state = 'ready'`)} as "storedBytes", ${bytes(sql`forms.size`, sql`is_coming and s.problem is null`)} as "pendingBytes"
      from (
        select volume_id, size, stored, state, ${isComing} as is_coming from (${wantedForms(isLive)}) forms
        union all ${comingDeltas(isLive)}
      ) forms
      join volumes v on v.id = forms.volume_id join stores s on s.name = v.store
      group by v.name order by v.name`,
  );
}

/** The ready deltas of an endpoint's newest release, by volume. */
export function deltaStatusOf(db: Database, releaseId: string): Promise<DeltaStatus[]> {
  return rows<DeltaStatus>(
    db,
    sql`
      select v.name as volume, sum(d.size)::float8 as "readyBytes", sum(stored)::float8 as "storedBytes"
      from (${wantedDeltas(sql`r.id = ${releaseId}`)}) d join volumes v on v.id = "volumeId"
      where d.state = 'ready' group by v.name order by v.name`,
  );
}
