// The life of a copy. Only this file adds or deletes rows in `copies`, or sets their state.
//
//   writing -> checking -> ready <-> damaged
//      `----------`----------`----------`--> deleting

import { type SQL, sql } from "drizzle-orm";
import type { PgInsertValue, PgUpdateSetSource } from "drizzle-orm/pg-core";
import type { Amount } from "../../../protocol/wire/upkeep.ts";
import { type CopyRow, type CopyState, copies } from "../../../schema/blobs.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, isAnyOf, only, rows } from "../database.ts";

type Columns = Omit<PgUpdateSetSource<typeof copies>, "state">;
/** Awaited as it is, or asked for the rows that it changes. */
type Update = Promise<unknown> & {
  returning(): Promise<CopyRow[]>;
  returning(columns: { id: typeof copies.id }): Promise<{ id: string }[]>;
};
export type NewCopy = Omit<typeof copies.$inferInsert, "state">;

/** Every change of state. A copy that is in none of the `from` states is left as it is, which settles most races. */
const TRANSITIONS = {
  /** All its parts are in the store. */
  submit: { from: ["writing"], to: "checking" },
  /** Invariant 2: a job has read all of it back, and found the blob's sums. */
  accept: { from: ["checking"], to: "ready" },
  /** Invariant 2: every byte passed through the service, and was checked on its way in. */
  acceptStreamed: { from: ["writing"], to: "ready" },
  /** Invariant 2: a job has read all of it, and so knows which blob it holds. */
  adopt: { from: ["checking", "ready"], to: "ready" },
  /** Invariant 2: a job has read all of it again, and found it right. */
  confirm: { from: ["ready", "damaged"], to: "ready" },
  /** Invariant 7: a bad home copy stays until a good one has taken its place. It may be all that there is. */
  quarantine: { from: ["ready"], to: "damaged" },
  /** Invariant 4: only through `discardCopies`, which sets the wait. */
  discard: { from: ["writing", "checking", "ready", "damaged"], to: "deleting" },
} satisfies Record<string, { from: CopyState[]; to: CopyState }>;

const CHECKED: Columns = { checkedSums: Buffer.alloc(0), checkedAt: sql`now()` };

/** What else changes as a copy enters a state. */
const ON_ENTRY: Partial<Record<CopyState, Columns>> = {
  checking: { writtenBytes: copies.size },
  ready: { ...CHECKED, uploadId: null, problem: null, rates: null },
  damaged: CHECKED,
};

/** Invariant 3: the row of a copy in our stores commits before its object exists. A user's object exists already. */
export function addCopies(db: Database, added: Omit<PgInsertValue<typeof copies>, "state">[]): Promise<CopyRow[]> {
  const values = added.map((copy) => ({ ...copy, state: copy.object ? ("checking" as const) : ("writing" as const) }));
  return db.insert(copies).values(values).onConflictDoNothing().returning();
}

/** The same for home copies in our stores, of which an upload adds a thousand at a time. */
export async function addHomeCopies(db: Database, volumeId: string, blobIds: string[]): Promise<void> {
  await db.execute(sql`
    insert into copies (blob_id, volume_id, role, state, size)
    select id, ${volumeId}::uuid, 'home', 'writing', size from blobs where ${isAnyOf(sql`id`, blobIds)}
    on conflict do nothing`);
}

export function moveCopies(
  db: Database,
  transition: Exclude<keyof typeof TRANSITIONS, "discard">,
  where: SQL | undefined,
  columns: Columns = {},
): Update {
  return apply(db, transition, where, columns);
}

/** Invariant 4: takes copies out of service now. Their objects stay until every URL for them has expired. */
export async function discardCopies(
  ctx: Context,
  db: Database,
  where: SQL | undefined,
  problem?: string,
): Promise<void> {
  const deleteAt = sql`greatest(keep_until, ${fromNow(ctx.configuration.policy.deleteAfterMs)})`;
  await apply(db, "discard", where, { problem, deleteAt, unsent: null });
}

function apply(db: Database, transition: keyof typeof TRANSITIONS, where: SQL | undefined, columns: Columns): Update {
  const { from, to } = TRANSITIONS[transition];
  return db
    .update(copies)
    .set({ ...ON_ENTRY[to], ...columns, state: to })
    .where(sql`(${where}) and state in ${from}`);
}

/** Changes anything about copies but their state. */
export function updateCopies(db: Database, where: SQL | undefined, columns: Columns): Update {
  return db.update(copies).set(columns).where(where);
}

/**
 * For a recovery: gives home copies the state that the records and the store show, whatever a backup said of them.
 * The service checked them before they were recorded (invariant 2). A backup may have a copy under the blob that it had
 * before it was summed.
 */
export async function putRecoveredCopies(db: Database, recorded: NewCopy[], problem?: string): Promise<void> {
  const found = { state: problem ? "damaged" : "ready", role: "home", problem } as const;
  const asRecorded = { ...found, blobId: sql`excluded.blob_id`, size: sql`excluded.size` };
  await db
    .insert(copies)
    .values(recorded.map((copy) => ({ ...copy, ...found })))
    .onConflictDoUpdate({
      target: copies.id,
      set: problem ? asRecorded : { ...asRecorded, ...ON_ENTRY.ready, deleteAt: null },
    });
}

/** Invariant 7: only once their objects are gone, or are no longer ours to delete. */
export async function deleteCopyRows(db: Database, where: SQL): Promise<Amount> {
  const query = sql`
    with gone as (delete from copies where ${where} returning size)
    select count(*)::int as copies, coalesce(sum(size), 0)::float8 as bytes from gone`;
  return only(await rows<Amount>(db, query));
}
