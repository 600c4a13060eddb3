// How much of an endpoint's live release is in compact form, and how much of it is worth waiting for.

import { type SQL, sql } from "drizzle-orm";
import type { CompactStatus } from "../../../protocol/wire/endpoints.ts";
import { wantedForms } from "../copies/compact-demand.ts";
import { type Database, fromNow, rows } from "../database.ts";
import { jobKey, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";

/** A job that has been due for this long, while no other makes a form, has no runner. */
const UNATTENDED_MS = 30_000;

const IS_RUNNING = sql`(lease is not null and due_at > now())`;

/**
 * True if a job is running, or is about to. One that waits for room, keeps failing or has no runner is not.
 * `now()` is from before the statement was planned, so a step that has ended since would seem to be due later.
 */
function isMoving(key: SQL): SQL {
  return sql`exists (
    select from jobs where key = ${key} and waits_for is null and failures < ${STUCK_AFTER_FAILURES}
      and (${IS_RUNNING} or (due_at <= clock_timestamp() or failures > 0) and (
        due_at > ${fromNow(-UNATTENDED_MS)} or exists (select from jobs where ${IS_RUNNING} and task in ('compact', 'verify')))))`;
}

/** By volume. It is one statement, so it misses no form as one job hands it to the next. */
export function compactStatusOf(db: Database, endpointId: string): Promise<CompactStatus[]> {
  // The rollout's last step asks for the forms. While another release warms, that step may be far off.
  const isAboutToAsk = sql`(${isMoving(jobKey("rollout", { endpointId }))}
    and not exists (select from releases where endpoint_id = ${endpointId} and state = 'warming'))`;
  const isPending = sql`pinned and forms.state is distinct from 'ready' and s.problem is null and (${isAboutToAsk}
    or ${isMoving(jobKey("compact", { blobId: sql`forms.blob_id`, volumeId: sql`forms.volume_id` }))}
    or ${isMoving(jobKey("verify", { copyId: sql`forms.copy_id` }))})`;
  const bytes = (column: SQL, where: SQL): SQL => sql`coalesce(sum(${column}) filter (where ${where}), 0)::float8`;
  return rows<CompactStatus>(
    db,
    sql`
      select v.name as volume, ${bytes(sql`forms.size`, sql`forms.state = 'ready'`)} as "readyBytes",
        ${bytes(sql`stored`, sql`forms.state = 'ready'`)} as "storedBytes", ${bytes(sql`forms.size`, isPending)} as "pendingBytes"
      from (${wantedForms(sql`r.endpoint_id = ${endpointId} and r.state = 'live'`)}) forms
      join volumes v on v.id = forms.volume_id join stores s on s.name = v.store
      group by v.name order by v.name`,
  );
}
