// Volumes, keys, endpoints and files change in many places, and by the thousand. So triggers list what has changed in
// `unrecorded`, in the change's own transaction, and this turns a batch of that list into one record.

import { and, eq, getTableColumns, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { type FileContent, STATE_FORMAT, StateRecord } from "../../../protocol/records.ts";
import { accounts } from "../../../schema/accounts.ts";
import { attachments, endpoints, releases } from "../../../schema/endpoints.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { keys } from "../../../schema/keys.ts";
import { type UnrecordedKind, unrecorded } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, inBase64, only, rows, type Transaction, transact } from "../database.ts";
import { CONTENT_WEIGHT, contentColumns, PAGE_BYTES } from "./content.ts";
import { addRecord, placeOf } from "./outbox.ts";

type Change = Omit<typeof unrecorded.$inferSelect, "id" | "accountId" | "createdAt">;

const STATE_KINDS: UnrecordedKind[] = ["volume", "key", "endpoint"];

/** True while a change to the account's volumes, keys or endpoints is in no record. */
export function hasUnrecordedState(accountId: string): SQL {
  return sql`exists (select from unrecorded where account_id = ${accountId} and kind = any(${arrayOf(STATE_KINDS, "text")}))`;
}

/** For changes that come from the records, and so need none. */
export async function withoutRecords<T>(tx: Transaction, work: () => PromiseLike<T>): Promise<T> {
  await tx.execute(sql`select set_config('warmstart.is_replay', 'on', true)`);
  const result = await work();
  await tx.execute(sql`select set_config('warmstart.is_replay', '', true)`);
  return result;
}

/** Notes one record of what has changed in an account, with its files or without. True if there may be more. */
export function addStateRecords(ctx: Context, accountId: string, what: "state" | "all"): Promise<boolean> {
  return transact(ctx, async (tx) => {
    // The account's lock, so that no endpoint is read in the middle of a change.
    const { homeId } = only(
      await tx
        .select({ homeId: sql<string>`(select id from volumes where account_id = ${accountId} and name = 'global')` })
        .from(accounts)
        .where(eq(accounts.id, accountId))
        .for("no key update"),
    );
    const state = await take(
      tx,
      sql.join(
        STATE_KINDS.map((kind) => oldest(accountId, kind)),
        sql` union all `,
      ),
    );
    // Files get a record of their own, which no answer waits for.
    const files = what === "all" ? await takeFiles(tx, accountId) : { changes: [], hasMore: false };
    const of = (wanted: UnrecordedKind): Map<string, Change[]> =>
      groupBy(
        state.filter(({ kind }) => kind === wanted),
        ({ ownerId }) => ownerId,
      );
    const batches = [
      {
        volumes: await rowEntries(tx, volumes, of("volume")),
        keys: await rowEntries(tx, keys, of("key")),
        endpoints: await endpointEntries(tx, of("endpoint")),
      },
      { files: await fileEntries(tx, files.changes) },
    ];
    for (const batch of batches.filter((each) => Object.values(each).some((list) => list.length > 0))) {
      const record = { format: STATE_FORMAT, kind: "state", ...(await placeOf(tx, homeId)), ...batch };
      // By way of JSON, which makes text of the times.
      await addRecord(ctx, tx, accountId, StateRecord.parse(JSON.parse(JSON.stringify(record))));
    }
    return state.length >= PAGE_FILES || files.hasMore;
  });
}

/** A rename's new paths come before its old ones, so that no batch loses a file that the next would bring back. */
function oldest(accountId: string, kind: UnrecordedKind, most = PAGE_FILES): SQL {
  return sql`(
    select id from unrecorded where account_id = ${accountId} and kind = ${kind} order by created_at, is_removal limit ${most})`;
}

/** The rows are read after this, so they hold at least these changes. */
function take(tx: Transaction, ids: SQL): Promise<Change[]> {
  return tx.delete(unrecorded).where(sql`id = any(array(${ids}))`).returning();
}

async function takeFiles(tx: Transaction, accountId: string): Promise<{ changes: Change[]; hasMore: boolean }> {
  const next = await rows<{ id: string; fits: boolean }>(
    tx,
    sql`
      select id::text, sum(weight) over (order by created_at, is_removal, id) - weight < ${PAGE_BYTES} as fits from (
        select u.*, coalesce((
          select ${CONTENT_WEIGHT} + coalesce(length(f.metadata::text), 0) from volume_files f join blobs b on b.id = f.blob_id
          where f.volume_id = u.owner_id and f.path = u.part), 0) as weight
        from unrecorded u where id = any(array(${oldest(accountId, "file")}))) weighed`,
  );
  const ids = next.flatMap(({ id, fits }) => (fits ? [id] : []));
  const changes = ids.length > 0 ? await take(tx, sql`select unnest(${arrayOf(ids, "text")})::bigint`) : [];
  const isBehind = next.length === PAGE_FILES || ids.length < next.length;
  return { changes, hasMore: isBehind || (await listOlderFiles(tx, accountId)) };
}

/** Lists a further page of the files that were stored before files had records. False once there are none. */
async function listOlderFiles(tx: Transaction, accountId: string): Promise<boolean> {
  const [listing] = await take(tx, oldest(accountId, "listing", 1));
  if (!listing) return false;
  await tx.execute(sql`
    with page as (
      select path from volume_files where volume_id = ${listing.ownerId} and path > ${listing.part} order by path limit ${PAGE_FILES})
    insert into unrecorded (account_id, owner_id, kind, part)
    select ${accountId}::uuid, ${listing.ownerId}::uuid, * from (
      select 'file', path from page union all select 'listing', max(path) from page having count(*) > 0) listed`);
  return true;
}

function lastOf(changes: Change[] = []): number {
  return Math.max(0, ...changes.map(({ changedAt }) => changedAt));
}

async function rowEntries(
  tx: Transaction,
  table: typeof volumes | typeof keys,
  changes: Map<string, Change[]>,
): Promise<object[]> {
  if (changes.size === 0) return [];
  const found = await tx
    .select()
    .from(table)
    .where(sql`id = any(${arrayOf(changes.keys(), "uuid")})`);
  return found.map(({ accountId: _, ...row }) => ({ changedAt: lastOf(changes.get(row.id)), row }));
}

async function endpointEntries(tx: Transaction, changes: Map<string, Change[]>): Promise<object[]> {
  if (changes.size === 0) return [];
  const ids = arrayOf(changes.keys(), "uuid");
  const found = groupBy(await tx.select().from(endpoints).where(sql`id = any(${ids})`), ({ id }) => id);
  const attached = groupBy(
    await tx.select().from(attachments).where(sql`endpoint_id = any(${ids})`),
    ({ endpointId }) => endpointId,
  );
  const changed = arrayOf(
    [...changes.values()].flat().map(({ part }) => part),
    "text",
  );
  const isLazy = sql<boolean>`exists (select from release_files where release_id = releases.id and not pinned)`;
  const released = groupBy(
    await tx
      .select({ ...getTableColumns(releases), isLazy })
      .from(releases)
      .where(sql`id = any(${changed}) or endpoint_id = any(${ids}) and state in ('warming', 'live', 'previous')`),
    ({ endpointId }) => endpointId,
  );
  return [...changes].map(([id, own]) => ({
    changedAt: lastOf(own),
    id,
    row: found.get(id)?.map(({ accountId: _, ...row }) => row)[0] ?? null,
    volumeIds: attached.get(id)?.map(({ volumeId }) => volumeId) ?? [],
    releases: released.get(id) ?? [],
  }));
}

const CONTENT = sql<FileContent>`(
  select to_json(content) from (
    select ${contentColumns(sql`volume_files.volume_id`)}, ${inBase64("b.arrival_crc")} as "arrivalCrc"
    from blobs b where b.id = volume_files.blob_id) content)`;

async function fileEntries(tx: Transaction, changes: Change[]): Promise<object[]> {
  const entries: object[] = [];
  for (const [volumeId, own] of groupBy(changes, ({ ownerId }) => ownerId)) {
    // The record of a volume's deletion stands for all its files.
    if ((await tx.$count(volumes, sql`id = ${volumeId} and deleted_at is null`)) === 0) continue;
    const byPath = groupBy(own, ({ part }) => part);
    const { volumeId: _volume, blobId: _blob, ...columns } = getTableColumns(volumeFiles);
    const found = groupBy(
      await tx
        .select({ ...columns, content: CONTENT })
        .from(volumeFiles)
        .where(and(eq(volumeFiles.volumeId, volumeId), sql`path = any(${arrayOf(byPath.keys(), "text")})`)),
      ({ path }) => path,
    );
    for (const [path, ofPath] of byPath) {
      const row = found.get(path)?.[0] ?? null;
      // A removal waits for its own turn, which in a rename is after the new path's.
      if (row || ofPath.some(({ isRemoval }) => isRemoval))
        entries.push({ changedAt: lastOf(ofPath), volumeId, path, row });
    }
  }
  return entries;
}
