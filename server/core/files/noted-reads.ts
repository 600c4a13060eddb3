// A worker's download may have ranges at processes that are cut off from the database, and so are in no row. Shortly
// after its endpoint's switch, a process that has the database makes up for that:
//
//   cut off       note ── [0-7] of the old file        sees the switch ── refuses the rest
//   this one                                │  waits for that ── finds the note ── refuses [8-15]
//                                        switch

import { sql } from "drizzle-orm";
import { clamp } from "../../../protocol/quantities.ts";
import { sleep, within } from "../../../protocol/waiting.ts";
import type { Context } from "../context.ts";
import { type Database, rows } from "../database.ts";
import { awaitJobsRecords } from "../records/writing.ts";
import { lastNote } from "../standby/read-notes.ts";
import { FRESH_MS } from "../standby/reading.ts";
import { nameOf, type Part, QUIET_MS, REMEMBERED_MS, type Read } from "./standby-reads.ts";

/** A switch that a job makes is in the standby about two seconds later, and is seen there within another. */
const SWITCH_LAG_MS = 3000;
/** A global store that is silent holds up a warm region's download for no longer. */
const LOOK_MS = 1000;

/** Nothing for an endpoint's first release. */
async function lastSwitchOf(
  db: Database,
  endpointId: string,
  store: string,
): Promise<{ ageMs: number; isStoreDown: boolean } | undefined> {
  const query = sql`
    select (extract(epoch from now() - live_at) * 1000)::float8 as "ageMs",
      exists (select from stores where name = ${store} and problem is not null) as "isStoreDown"
    from releases where endpoint_id = ${endpointId} and state = 'live'
      and exists (select from releases where endpoint_id = ${endpointId} and state = 'previous')`;
  return (await rows<{ ageMs: number; isStoreDown: boolean }>(db, query))[0];
}

/** Nothing if no note stands in the way. `countedMsAgo` is given if the reader's row has a download that lacks this range. */
export async function decideByNotes(
  ctx: Context,
  read: Read,
  { etag, size, range }: Part,
  countedMsAgo = Number.POSITIVE_INFINITY,
): Promise<"wait" | "refuse" | undefined> {
  const { accountId = "", endpointId } = ctx.request?.caller ?? {};
  if (!endpointId || !range || range.length === size || countedMsAgo < QUIET_MS) return undefined;
  const goesOn = range.offset > 0;
  const last = await lastSwitchOf(ctx.db, endpointId, ctx.configuration.globalStore);
  if (!last || last.ageMs > (goesOn ? REMEMBERED_MS : QUIET_MS)) return undefined;
  const isRecent = last.ageMs < QUIET_MS;
  // Without the notes, only a download that the switch may have interrupted is refused, so that warm regions go on.
  const unknown = goesOn && isRecent ? "refuse" : undefined;
  if (last.isStoreDown) return unknown;

  if (isRecent) await awaitJobsRecords(ctx, accountId, undefined, LOOK_MS);
  if (last.ageMs < SWITCH_LAG_MS) await sleep(FRESH_MS);
  const looking = lastNote(ctx, nameOf(read), clamp(last.ageMs - QUIET_MS, 0, QUIET_MS));
  const note = await within(LOOK_MS, looking).catch(() => null);
  if (note === null) return unknown;
  if (!note || note.etag === etag || ctx.now() - note.at > Math.min(REMEMBERED_MS, countedMsAgo)) return undefined;
  return goesOn || !note.hasStart ? "refuse" : "wait";
}
