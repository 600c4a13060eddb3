// A piece is a temporary object with one part of a replica that is on its way, so that workers can read that part at
// once. Its row comes with the claim of the part (fill-parts.ts), before its object (invariant 3).
//
//   claimed -> whole -> its replica is ready or discarded -> its URLs expire -> deleted

import { and, eq, isNull, type SQL, sql } from "drizzle-orm";
import { pieces } from "../../../schema/fills.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, isAnyOf, rows } from "../database.ts";

export const PIECE_FOLDER = "pieces/";

/** Short, since pieces double what a fill takes of its store until they have gone. A reader can ask for a URL again. */
const URL_LIFETIME_MS = 60_000;
/** For the difference between clocks, and a read that began just in time. */
const KEPT_MS = 2 * URL_LIFETIME_MS;
export const PIECES_AT_ONCE = 5000;
const NO_ID = "00000000-0000-0000-0000-000000000000";

export type Piece = Omit<typeof pieces.$inferSelect, "isWhole" | "deleteAt">;

export function pieceKey(pieceId: string): string {
  return PIECE_FOLDER + pieceId;
}

export function pieceUrlLifetimeMs({ configuration }: Context): number {
  return Math.min(URL_LIFETIME_MS, configuration.policy.urlLifetimeMs);
}

/** True of the pieces that readers are given, and that their replica is joined from. */
export const IS_USABLE_PIECE = sql.raw("is_whole and delete_at is null");

/** The keys of a replica's pieces, by part. */
export async function piecesOf(db: Database, copyId: string): Promise<Map<number, string>> {
  const found = await db
    .select({ id: pieces.id, part: pieces.part })
    .from(pieces)
    .where(and(eq(pieces.copyId, copyId), IS_USABLE_PIECE));
  return new Map(found.map(({ id, part }) => [part, pieceKey(id)]));
}

/** A runner that was taken for dead may write a piece after its deletion. The row then comes back, to be deleted again. */
export async function noteWholePieces({ db, configuration }: Context, written: Piece[]): Promise<void> {
  if (written.length === 0) return;
  const deleteAt = fromNow(configuration.policy.deleteAfterMs);
  await db
    .insert(pieces)
    .values(written.map((piece) => ({ ...piece, isWhole: true, deleteAt })))
    .onConflictDoUpdate({
      target: pieces.id,
      set: {
        isWhole: true,
        size: sql`excluded.size`,
        deleteAt: sql`case when ${pieces.deleteAt} is not null then excluded.delete_at end`,
      },
    });
}

/**
 * Invariant 4: sets the wait of pieces whose fill is over, however it ended, and counts them. One that is not whole has
 * no URL, but its writer may still be at work, so it waits as long as a copy does.
 */
export async function discardSparePieces({ configuration }: Context, db: Database): Promise<number> {
  const { deleteAfterMs } = configuration.policy;
  const isSpare = sql`id in (
    select id from pieces p where delete_at is null
      and not exists (select from copies where id = p.copy_id and state in ('writing', 'checking') offset 0)
    limit ${PIECES_AT_ONCE} for update skip locked)`;
  const deleteAt = sql`case when is_whole then ${fromNow(Math.min(KEPT_MS, deleteAfterMs))} else ${fromNow(deleteAfterMs)} end`;
  const discarded = await db
    .update(pieces)
    .set({ deleteAt })
    .where(and(isSpare, isNull(pieces.deleteAt)))
    .returning({ id: pieces.id });
  return discarded.length;
}

/** For a recovery. A piece is never the only copy of anything, so one that has no row needs no operator's word to go. */
export async function discardFoundPieces({ db, configuration }: Context, store: string, keys: string[]): Promise<void> {
  const lost = {
    copyId: NO_ID,
    volumeId: NO_ID,
    store,
    part: 0,
    deleteAt: fromNow(configuration.policy.deleteAfterMs),
  };
  const found = keys.map((key) => ({ ...lost, id: key.slice(PIECE_FOLDER.length) }));
  await db.insert(pieces).values(found).onConflictDoNothing();
}

export async function duePieceIds(db: Database, store: string, until: SQL, most: number): Promise<string[]> {
  const query = sql`select id from pieces where store = ${store} and delete_at <= ${until} order by delete_at limit ${most}`;
  return (await rows<{ id: string }>(db, query)).map(({ id }) => id);
}

/** Invariant 7: only once their objects are gone. One that has been written again since is no longer due, and stays. */
export async function forgetPieces(db: Database, pieceIds: string[]): Promise<void> {
  if (pieceIds.length > 0) await db.delete(pieces).where(and(isAnyOf(pieces.id, pieceIds), sql`delete_at <= now()`));
}

/** What pieces take of each volume's store. They are not counted as used, and all await deletion sooner or later. */
export async function pieceBytesOn(db: Database, volumeIds: string[]): Promise<(volumeId: string) => number> {
  const found = await rows<{ id: string; bytes: number }>(
    db,
    sql`select volume_id as id, sum(size)::float8 as bytes from pieces where ${isAnyOf(pieces.volumeId, volumeIds)} group by 1`,
  );
  const byVolume = new Map(found.map(({ id, bytes }) => [id, bytes]));
  return (volumeId) => byVolume.get(volumeId) ?? 0;
}
