// Volumes, keys, endpoints and files change in many places, and by the thousand. So triggers list what has changed in
// `unrecorded`, in the change's own transaction, and this turns a batch of that list into one record.

import { getTableColumns, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { FileContent } from "../../../protocol/records.ts";
import { attachments, endpoints, IS_CURRENT, releases } from "../../../schema/endpoints.ts";
import { webhooks } from "../../../schema/events.ts";
import { volumeFiles } from "../../../schema/files.ts";
import { keys } from "../../../schema/keys.ts";
import { type UnrecordedKind, unrecorded } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { arrayOf, inBase64, rows, type Transaction, transact } from "../database.ts";
import { addStandbyChanges, STANDBY_KINDS } from "../standby/changes.ts";
import { addStateRecord, CONTENT_WEIGHT, contentColumns, PAGE_BYTES } from "./outbox.ts";

type Change = typeof unrecorded.$inferSelect;
/** By the id of the volume, key or endpoint. */
type ByOwner = Map<string, Change[]>;

const STATE_KINDS: UnrecordedKind[] = ["volume", "key", "webhook", "endpoint", ...STANDBY_KINDS];

/** True while a change to the account's volumes, keys or endpoints is in no record, or not in the standby. */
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

/** Turns a batch of an account's unrecorded changes into records, with its files or without. True if there may be more. */
export function batchChanges(ctx: Context, accountId: string, what: "state" | "all"): Promise<boolean> {
  return transact(ctx, async (tx) => {
    // The account's lock, so that no endpoint is read in the middle of a change.
    await tx.execute(sql`select from accounts where id = ${accountId} for no key update`);
    const oldestOfEach = STATE_KINDS.map((kind) => oldest(accountId, kind));
    const state = await take(tx, sql.join(oldestOfEach, sql` union all `));
    const files = what === "all" ? await takeFiles(tx, accountId) : { changes: [], hasMore: false };
    const of = (wanted: UnrecordedKind): ByOwner => byOwner(state.filter(({ kind }) => kind === wanted));
    const ofState = {
      volumes: await rowEntries(tx, volumes, of("volume")),
      keys: await rowEntries(tx, keys, of("key")),
      webhooks: await rowEntries(tx, webhooks, of("webhook")),
      endpoints: await endpointEntries(tx, of("endpoint")),
    };
    // Files get a record of their own, which no answer waits for.
    for (const batch of [ofState, { files: await fileEntries(tx, byOwner(files.changes)) }])
      if (Object.values(batch).some((entries) => entries.length > 0)) await addStateRecord(ctx, tx, accountId, batch);
    await addStandbyChanges(ctx, tx, accountId, state);
    return state.length >= PAGE_FILES || files.hasMore;
  });
}

function byOwner(changes: Change[]): ByOwner {
  return groupBy(changes, ({ ownerId }) => ownerId);
}

/** A rename's new paths come before its old ones, so that no batch loses a file that the next would bring back. */
function oldest(accountId: string, kind: UnrecordedKind, most = PAGE_FILES): SQL {
  return sql`(
    select id from unrecorded where account_id = ${accountId} and kind = ${kind} order by created_at, is_removal limit ${most})`;
}

/** Takes changes off the list. What they are about is read afterwards, so its record holds at least these changes. */
function take(tx: Transaction, ids: SQL): Promise<Change[]> {
  return tx.delete(unrecorded).where(sql`id = any(array(${ids}))`).returning();
}

async function takeFiles(tx: Transaction, accountId: string): Promise<{ changes: Change[]; hasMore: boolean }> {
  const query = sql`
    select id::text, sum(weight) over (order by created_at, is_removal, id) - weight < ${PAGE_BYTES} as fits from (
      select u.*, coalesce((
        select ${CONTENT_WEIGHT} + coalesce(length(f.metadata::text), 0) from volume_files f join blobs b on b.id = f.blob_id
        where f.volume_id = u.owner_id and f.path = u.part), 0) as weight
      from unrecorded u where id = any(array(${oldest(accountId, "file")}))) weighed`;
  const next = await rows<{ id: string; fits: boolean }>(tx, query);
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

function lastChangeAt(changes: Change[] = []): number {
  return Math.max(0, ...changes.map(({ changedAt }) => changedAt));
}

async function rowEntries(
  tx: Transaction,
  table: typeof volumes | typeof keys | typeof webhooks,
  changes: ByOwner,
): Promise<object[]> {
  if (changes.size === 0) return [];
  const ids = arrayOf(changes.keys(), "uuid");
  const found = await tx.select().from(table).where(sql`id = any(${ids})`);
  return found.map(({ accountId: _, ...row }) => ({ changedAt: lastChangeAt(changes.get(row.id)), row }));
}

async function endpointEntries(tx: Transaction, changes: ByOwner): Promise<object[]> {
  if (changes.size === 0) return [];
  const ids = arrayOf(changes.keys(), "uuid");
  const changedReleases = [...changes.values()].flat().map(({ part }) => part);
  const isLazy = sql<boolean>`exists (select from release_files where release_id = releases.id and not pinned)`;
  const found = await tx.select().from(endpoints).where(sql`id = any(${ids})`);
  const attached = await tx.select().from(attachments).where(sql`endpoint_id = any(${ids})`);
  const released = await tx
    .select({ ...getTableColumns(releases), isLazy })
    .from(releases)
    .where(sql`id = any(${arrayOf(changedReleases, "text")}) or endpoint_id = any(${ids}) and ${IS_CURRENT}`);
  const rowOf = new Map(found.map(({ accountId: _, ...row }) => [row.id, row]));
  const attachedTo = groupBy(attached, ({ endpointId }) => endpointId);
  const releasesOf = groupBy(released, ({ endpointId }) => endpointId);
  return [...changes].map(([id, own]) => ({
    changedAt: lastChangeAt(own),
    id,
    row: rowOf.get(id) ?? null,
    volumeIds: attachedTo.get(id)?.map(({ volumeId }) => volumeId) ?? [],
    releases: releasesOf.get(id) ?? [],
  }));
}

const CONTENT = sql<FileContent>`(
  select to_json(content) from (
    select ${contentColumns(sql`volume_files.volume_id`)}, ${inBase64("b.arrival_crc")} as "arrivalCrc"
    from blobs b where b.id = volume_files.blob_id) content)`;

async function fileEntries(tx: Transaction, changes: ByOwner): Promise<object[]> {
  const entries: object[] = [];
  for (const [volumeId, own] of changes) {
    // The record of a volume's deletion stands for all its files.
    if ((await tx.$count(volumes, sql`id = ${volumeId} and deleted_at is null`)) === 0) continue;
    const byPath = groupBy(own, ({ part }) => part);
    const { volumeId: _volume, blobId: _blob, ...columns } = getTableColumns(volumeFiles);
    const found = await tx
      .select({ ...columns, content: CONTENT })
      .from(volumeFiles)
      .where(sql`volume_id = ${volumeId} and path = any(${arrayOf(byPath.keys(), "text")})`);
    const rowAt = new Map(found.map((row) => [row.path, row]));
    for (const [path, ofPath] of byPath) {
      const row = rowAt.get(path) ?? null;
      // A removal waits for its own turn, which in a rename is after the new path's.
      if (row || ofPath.some(({ isRemoval }) => isRemoval))
        entries.push({ changedAt: lastChangeAt(ofPath), volumeId, path, row });
    }
  }
  return entries;
}
