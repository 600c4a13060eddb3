// Whether a job that makes or checks a form is worth waiting for.

import { type SQL, sql } from "drizzle-orm";
import { fromNow } from "../database.ts";
import { STUCK_AFTER_FAILURES } from "./queue.ts";

const IS_RUNNING = sql`(lease is not null and due_at > now())`;

/**
 * True if a job that meets the condition is running, or is about to. One that waits for room or keeps failing is not. Nor is
 * one that has been due for `unattendedMs` while no other makes a form, since it has no runner.
 * `now()` is from before the statement was planned, so a step that has ended since would seem to be due later.
 */
export function isAnyMoving(where: SQL, unattendedMs: number): SQL {
  return sql`exists (
    select from jobs where ${where} and waits_for is null and failures < ${STUCK_AFTER_FAILURES}
      and (${IS_RUNNING} or (due_at <= clock_timestamp() or failures > 0) and (
        due_at > ${fromNow(-unattendedMs)} or exists (select from jobs where ${IS_RUNNING} and task in ('compact', 'verify')))))`;
}
