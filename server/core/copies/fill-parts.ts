// The queue of a volume's parts that have yet to cross the link. Each runner claims only what it is about to copy, so
// any number of them share a fill.
//
//   fill job    offers its parts ─────────── waits ───────────── joins the pieces ── check
//   share job       claim ── copy ── finish ... the last one ──^
//
// The queue only spares double work. The fill's own job goes by what the store and the pieces hold.

import { randomUUID } from "node:crypto";
import { and, eq, type SQL, sql } from "drizzle-orm";
import { partCount, partOf } from "../../../protocol/checksums.ts";
import { sum } from "../../../protocol/quantities.ts";
import { fillParts } from "../../../schema/fills.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, asJson, type Database, fromNow, only, preparedRows, rows, type Transaction } from "../database.ts";
import { enqueue, newJob, nudge } from "../jobs/queue.ts";
import { isCopyIn, type Placed } from "./copies.ts";
import { IS_WAITING, readersOn } from "./fill-readers.ts";
import { IS_USABLE_PIECE } from "./pieces.ts";
import { updateCopies } from "./states.ts";

/** How long a dead runner holds up its parts. If a live one is taken for dead, some parts merely cross twice. */
export const HOLD_MS = 3000;
/** Readers that keep coming put off the joining of a fill's pieces by this much at most. */
const JOIN_YIELDS_MS = 30_000;

const IS_FILLING = sql.raw("c.state = 'writing' and c.role = 'replica'");
/** Of the part `p`. */
const IS_FREE = sql.raw("not p.has_failed and (p.held_until is null or p.held_until < now())");
const IS_NEEDED = sql`exists (select from copies c where c.id = p.copy_id and ${IS_FILLING} offset 0)`;

/** The ids of a volume's fills that wait for a lone reader, as an array. */
function waitingOn(volumeId: string): SQL {
  return sql`array(
    select c.id from (select distinct copy_id from fill_parts where volume_id = ${volumeId}) p,
      lateral (select * from copies where id = p.copy_id offset 0) c
    where ${IS_FILLING} and ${IS_WAITING})`;
}

/** Shows that a runner stands ready for the fills that wait, so that a second reader does not find them stopped. */
export async function pulseWaiting(db: Database, volumeId: string): Promise<void> {
  await updateCopies(db, sql`id = any(${waitingOn(volumeId)})`, { movedAt: sql`now()` });
}

/** A file of one part is not worth the queue, and a home copy's parts may also come from its writer. */
export function isShared({ copy }: Placed): boolean {
  return copy.role === "replica" && partCount(copy.size) > 1;
}

/** Queues parts in place of any that failed, and has a runner come for them. */
export async function offerParts(tx: Transaction, { copy, volume }: Placed, parts: number[]): Promise<void> {
  await tx.delete(fillParts).where(and(eq(fillParts.copyId, copy.id), fillParts.hasFailed));
  await tx.execute(sql`
    insert into fill_parts (copy_id, volume_id, part)
    select ${copy.id}::uuid, ${volume.id}::uuid, part::int from jsonb_array_elements_text(${asJson(parts)}) part
    on conflict do nothing`);
  if (parts.length === 0) return;
  // On a busy machine the steps before a fill's first byte may together take longer than a stall.
  await updateCopies(tx, isCopyIn("writing", copy.id), { movedAt: sql`now()` });
  await nudge(tx, newJob("share", { volumeId: volume.id, seat: "first" }, volume));
}

/** Keeps one `share` job waiting for a runner that has none of this volume's, to join in or to take over. */
export async function inviteRunner({ db }: Context, volume: VolumeRow): Promise<void> {
  const waiting = await rows(
    db,
    sql`
      select from jobs where account_id = ${volume.accountId} and task = 'share' and coalesce(store, '') = ${volume.store}
        and waits_for is null and lease is null and subject->>'volumeId' = ${volume.id} limit 1`,
  );
  if (waiting.length === 0) await enqueue(db, [newJob("share", { volumeId: volume.id, seat: randomUUID() }, volume)]);
}

export interface Claim {
  copyId: string;
  part: number;
  /** Set if the part goes into a piece, and not straight into the replica's upload. */
  pieceId: string | null;
  /** Nobody is waiting for the volume's fills, so the piece may be joined to the replica straight away. */
  isQuiet: boolean;
}

/**
 * Takes up to `count` parts. Readers take turns, each with the first that it lacks, and what nobody wants comes last.
 * A replica that only a warming release pins has no readers to expect, and gets no pieces until one comes.
 */
export function claimParts(db: Database, volume: VolumeRow, holder: string, count: number): Promise<Claim[]> {
  const { id: volumeId, store } = volume;
  return preparedRows<Claim>(
    db,
    sql`
      with readers as materialized ${readersOn(volumeId)},
      wanted as (
        select free.id, row_number() over (partition by wants.nth order by run.place, free.part) as turn
        from (select wanted, row_number() over () as nth from readers group by wanted) wants,
          rows from (jsonb_to_recordset(wanted) as ("blobId" uuid, first int, last int))
            with ordinality run(blob_id, first, last, place),
          lateral (
            select p.id, p.part from fill_parts p
            where p.copy_id = (select c.id from copies c where c.volume_id = ${volumeId} and c.blob_id = run.blob_id and ${IS_FILLING})
              and p.part between run.first and run.last and ${IS_FREE}
            order by p.part limit ${count}
          ) free
      ), ranked as (
        select id, min(turn) as turn from (
          select * from wanted union all
          (select p.id, null from fill_parts p where p.volume_id = ${volumeId} and p.copy_id <> all(${waitingOn(volumeId)})
            and ${IS_FREE} and ${IS_NEEDED} order by p.id limit ${count})
        ) candidates group by id order by 2 nulls last, case when min(turn) is not null then random() end, id limit ${count}
      ), claimed as (
        update fill_parts set holder = ${holder}, taken_at = coalesce(taken_at, now()), held_until = ${fromNow(HOLD_MS)}
        where id = any(array(
          select p.id from fill_parts p where p.id = any(array(select id from ranked)) and ${IS_FREE} for update skip locked))
        returning id, copy_id, part
      ), begun as (
        insert into pieces (copy_id, volume_id, store, part)
        select c.id, c.volume_id, ${store}, part from claimed, lateral (select * from copies where id = copy_id offset 0) c
        where c.pinned_by is distinct from 'warming' or exists (select from readers where c.blob_id = any(blob_ids))
        returning id, copy_id, part
      )
      select copy_id as "copyId", part, begun.id as "pieceId", not exists (select from readers) as "isQuiet"
      from claimed join ranked using (id) left join begun using (copy_id, part) order by turn nulls last, claimed.id`,
  );
}

/** Holds parts for this much longer. With 0 any runner may copy them a second time, and the first to finish wins. */
export async function holdParts(db: Database, holder: string, held: Claim[], ms = HOLD_MS): Promise<void> {
  if (held.length === 0) return;
  const query = sql`
    update fill_parts set held_until = ${fromNow(ms)} where id = any(array(
      select id from fill_parts where (copy_id, part) in ${listOf(held)} and holder = ${holder} for update skip locked))`;
  await db.execute(query);
}

function listOf(claims: Claim[]): SQL {
  const parts = claims.map(({ part }) => String(part));
  const copyIds = claims.map(({ copyId }) => copyId);
  return sql`(select * from unnest(${arrayOf(copyIds, "uuid")}, ${arrayOf(parts, "text")}::int[]))`;
}

/** Takes parts of one replica off the queue, unless they have passed to another holder (invariant 8). */
export async function finishParts(ctx: Context, placed: Placed, holder: string, copied: Claim[]): Promise<void> {
  const { id, size } = placed.copy;
  const finished = await ctx.db
    .delete(fillParts)
    .where(sql`(copy_id, part) in ${listOf(copied)} and holder = ${holder}`)
    .returning({ part: fillParts.part });
  const bytes = sum(finished, ({ part }) => partOf(size, part).length);
  await updateCopies(ctx.db, isCopyIn("writing", id), { writtenBytes: sql`least(size, written_bytes + ${bytes})` });
  // In a statement of its own, so that of two runners that finish together at least one sees the queue empty.
  const left = await rows(ctx.db, sql`select from fill_parts where copy_id = ${id} limit 1`);
  if (left.length === 0) await wakeFill(ctx, placed);
}

/** Hands a part to the fill's own job, and drops the fill's other parts until that job has succeeded with it. */
export async function failPart(ctx: Context, placed: Placed, holder: string, claim: Claim): Promise<void> {
  const failed = await ctx.db
    .update(fillParts)
    .set({ hasFailed: true, holder: null, takenAt: null })
    .where(sql`(copy_id, part) in ${listOf([claim])} and holder = ${holder}`)
    .returning({ id: fillParts.id });
  if (failed.length === 0) return;
  await ctx.db.execute(sql`delete from fill_parts p where copy_id = ${claim.copyId} and ${IS_FREE}`);
  await wakeFill(ctx, placed);
}

async function wakeFill(ctx: Context, { copy, volume }: Placed): Promise<void> {
  // If the copy has been discarded meanwhile, this must not start another that nobody needs.
  await nudge(ctx.db, newJob("fill", { volumeId: volume.id, blobId: copy.blobId, onlyIfPinned: true }, volume));
  ctx.wake();
}

/** Whether a volume has parts that are free, or may become so. */
export async function hasParts(db: Database, volumeId: string): Promise<boolean> {
  const query = sql`select from fill_parts p where volume_id = ${volumeId} and not has_failed and ${IS_NEEDED} limit 1`;
  return (await rows(db, query)).length > 0;
}

interface Standing {
  /** A part that a runner has given up on. */
  failedPart: number | null;
  hasQueuedParts: boolean;
  /** Readers have all of it in pieces, and are still waiting for other fills. To join it now would slow those. */
  mayWait: boolean;
}

export async function standingOf(db: Database, { copy, volume }: Placed): Promise<Standing> {
  const query = sql`
    select (select min(part) from fill_parts where copy_id = ${copy.id} and has_failed) as "failedPart",
      exists (select from fill_parts where copy_id = ${copy.id}) as "hasQueuedParts",
      exists ${readersOn(volume.id)}
        and exists (select from copies where id = ${copy.id} and moved_at > ${fromNow(-JOIN_YIELDS_MS)})
        and (select count(distinct part) from pieces where copy_id = ${copy.id} and ${IS_USABLE_PIECE}) = ${partCount(copy.size)}
        as "mayWait"`;
  return only(await rows<Standing>(db, query));
}

/** The rest of a fill that was discarded, or whose copy has become a home copy. */
export async function forgetSpareParts(db: Database): Promise<void> {
  await db.execute(sql`
    delete from fill_parts where copy_id = any(array(
      select copy_id from (select distinct copy_id from fill_parts) p where not ${IS_NEEDED}))`);
}
