// The one statement that tells readers how their fills stand. Requests that wait together share it.

import { sql } from "drizzle-orm";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import { CAN_WAIT, hasCompany, noteReaders } from "../copies/fill-readers.ts";
import { IS_USABLE_PIECE } from "../copies/pieces.ts";
import { RATE, STALLED_MS } from "../copies/pulse.ts";
import { asJson, type Database, fromNow, only, preparedRows } from "../database.ts";
import { jobKey } from "../jobs/queue.ts";
import type { FillLook, FillQuery } from "../memory/fill-looks.ts";

/** For each fill. A reader that is further behind asks again at once. */
export const PIECES_PER_LOOK = 64;

const LATELY = fromNow(-STALLED_MS);

/**
 * Of the copy `c`, which may not have begun, its job `j` and its queued parts `p`. A fill with no pulse has stopped if
 * a runner is at it. If none is, it waits its turn, which is coming as long as the volume's other fills move.
 */
const STATE = sql`case
  when c.state = 'ready' then 'done'
  when j.key is null or j.failures > 0 or p.has_failed
    or c.id is null and j.lease is null and (j.due_at > now() or j.waits_for is not null) then 'stopped'
  when greatest(c.moved_at, j.created_at) > ${LATELY} then 'moving'
  when p.first_taken_at <= ${LATELY} or p.has_failed is null and c.id is not null and j.lease is not null then 'stopped'
  when p.first_taken_at is not null
    or exists (select from copies where volume_id = asked."volumeId" and moved_at > ${LATELY}) then 'moving'
  else 'stopped' end`;

const FILL_KEY = jobKey("fill", { blobId: sql`asked."blobId"`, volumeId: sql`asked."volumeId"` });

const LOOK_AT_FILL = sql`
  select json_build_object('state', ${STATE}, 'bytesPerSecond', coalesce(c.rate, 0),
    'canWait', coalesce(c.state = 'ready' or ${CAN_WAIT}, true), 'pieces', (
    select coalesce(json_agg(found), '[]') from (
      select piece.* from rows from (jsonb_to_recordset(asked.runs) as (first int, last int)) with ordinality run(first, last, place),
        lateral (
          select distinct on (part) id, part from pieces
          where c.state <> 'ready' and copy_id = c.id and part between run.first and run.last and ${IS_USABLE_PIECE}
          order by part limit ${sql.raw(String(PIECES_PER_LOOK))}
        ) piece
      order by run.place, piece.part limit ${sql.raw(String(PIECES_PER_LOOK))}
    ) found)) as look
  from (select) one
  left join lateral (
    select id, state, created_at, moved_at, ${RATE} as rate from copies
    where volume_id = asked."volumeId" and blob_id = asked."blobId" and state in ('writing', 'checking', 'ready') and ${IS_PLAIN} limit 1
  ) c on true
  left join lateral (
    select key, lease, waits_for, failures, due_at, created_at from jobs
    where key = case when c.state = 'checking' then ${jobKey("verify", { copyId: sql`c.id` })} else ${FILL_KEY} end offset 0
  ) j on true,
  lateral (select bool_or(has_failed) as has_failed, min(taken_at) as first_taken_at from fill_parts where copy_id = c.id) p`;

export async function lookAtFills(db: Database, queries: FillQuery[]): Promise<Map<number, FillLook>> {
  const toNote = queries.filter(({ isToNote }) => isToNote);
  await noteReaders(db, toNote);
  // The readers of a burst mostly ask the same.
  const textsOf = ({ volumeId, fills }: FillQuery): string[] =>
    fills.map((fill) => JSON.stringify({ volumeId, ...fill }));
  const distinct = [...new Set(queries.flatMap(textsOf))];
  const asked = distinct.map((text, place) => ({ ...JSON.parse(text), place }));
  const readers = queries.map(({ volumeId, reader, fills }, place) => ({
    place,
    volumeId,
    reader,
    blobIds: fills.map(({ blobId }) => blobId),
  }));
  const { looks, alone } = only(
    await preparedRows<{ looks: FillLook["fills"]; alone: boolean[] }>(
      db,
      sql`
        select (
          select json_agg(look order by place)
          from jsonb_to_recordset(${asJson(asked)}) asked(place int, "volumeId" uuid, "blobId" uuid, runs jsonb),
            lateral (${LOOK_AT_FILL} offset 0) fill
        ) as looks, (
          select json_agg(not ${hasCompany(sql`asked."volumeId"`, sql`asked.reader`, sql`asked."blobIds"`)} order by place)
          from jsonb_to_recordset(${asJson(readers)}) asked(place int, "volumeId" uuid, reader uuid, "blobIds" uuid[])
        ) as alone`,
    ),
  );
  const byText = new Map(distinct.map((text, place) => [text, looks[place]]));
  const lookOf = (query: FillQuery, place: number): [number, FillLook] => [
    place,
    { isAlone: alone[place] ?? false, fills: textsOf(query).flatMap((text) => byText.get(text) ?? []) },
  ];
  return new Map(queries.map(lookOf));
}
