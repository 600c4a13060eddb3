// The downloads that read behind a volume's fills. What they want steers the fills, whichever process they ask.

import { type SQL, sql } from "drizzle-orm";
import { fillReaders } from "../../../schema/fills.ts";
import { asJson, type Database, fromNow } from "../database.ts";
import { jobKey } from "../jobs/queue.ts";
import type { FillQuery } from "../memory/fill-looks.ts";

/** A reader that waits is noted about once a second, so one that has been silent this long has all that it wants. */
const READING_MS = 2000;
/** One that was seen this lately may only be busy with its pieces, and is still company for another. */
const COMPANY_MS = 60_000;
/** Readers of one burst want the same, so this many speak for all. */
const MOST_HEARD = sql.raw("200");

/** No fill waits for a lone reader past this age, so that neither a rollout nor the region's warming is put off for long. */
const WAITS_AT_MOST_MS = 30_000;
/** The reader whose miss began a fill says within this long whether it goes to the home volume. */
const FIRST_WORD_MS = 300;

/** Of the copy `c`. */
export const CAN_WAIT = sql`c.created_at > ${fromNow(-WAITS_AT_MOST_MS)}`;

/** True of the copy `c` while it leaves the link to its only reader. */
export const IS_WAITING = sql`(${CAN_WAIT} and (
  select count(distinct reader) <= 1 and coalesce(
    bool_and(wanted = '[]') filter (where asked_at > ${fromNow(-READING_MS)}),
    c.pinned_by is null and c.created_at > ${fromNow(-FIRST_WORD_MS)})
  from fill_readers where volume_id = c.volume_id and asked_at > ${fromNow(-COMPANY_MS)} and c.blob_id = any(blob_ids)))`;

/** The rows of those that are reading behind a volume's fills now, as a subquery. */
export function readersOn(volumeId: string): SQL {
  return sql`(
    select * from fill_readers where volume_id = ${volumeId} and asked_at > ${fromNow(-READING_MS)}
    order by asked_at desc limit ${MOST_HEARD})`;
}

export function hasCompany(volumeId: SQL, reader: SQL, blobIds: SQL): SQL {
  return sql`exists (
    select from fill_readers other where other.volume_id = ${volumeId} and other.asked_at > ${fromNow(-COMPANY_MS)}
      and other.reader <> ${reader} and other.blob_ids && ${blobIds})`;
}

/** Notes what readers want, and moves the jobs of those fills ahead of any backlog. */
export async function noteReaders(db: Database, queries: FillQuery[]): Promise<void> {
  if (queries.length === 0) return;
  const asked = queries.map(({ volumeId, reader, fills, isAtHome }) => ({
    volumeId,
    reader,
    blobIds: fills.map(({ blobId }) => blobId),
    wanted: isAtHome ? [] : fills.flatMap(({ blobId, runs }) => runs.map((run) => ({ blobId, ...run }))),
  }));
  await db.execute(sql`
    with asked as (
      select * from jsonb_to_recordset(${asJson(asked)}) asked("volumeId" uuid, reader uuid, "blobIds" uuid[], wanted jsonb)
    ), noted as (
      insert into fill_readers (volume_id, reader, first_blob_id, blob_ids, wanted)
      select distinct on (1, 2, 3) "volumeId", reader, "blobIds"[1], "blobIds", wanted from asked order by 1, 2, 3
      on conflict (volume_id, reader, first_blob_id)
        do update set blob_ids = excluded.blob_ids, wanted = excluded.wanted, asked_at = now()
    )
    update jobs j set due_at = (
      select min(due_at) - interval '1 millisecond' from jobs
      where account_id = j.account_id and task = j.task and coalesce(store, '') = j.store and priority = j.priority
        and waits_for is null)
    where key = any(array(
      select key from jobs where lease is null and waits_for is null and due_at <= now() and key = any(array(
        select ${jobKey("fill", { blobId: sql`blob_id`, volumeId: sql`"volumeId"` })} from asked, unnest("blobIds") blob_id))
      for update skip locked))`);
}

export async function forgetOldReaders(db: Database): Promise<void> {
  await db.delete(fillReaders).where(sql`asked_at < ${fromNow(-COMPANY_MS)}`);
}
