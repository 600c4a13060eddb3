// Writes the standby of a version: its files with their sums, tensors and copies. It is shared by all the releases that
// have the version, and made a page at a time. A later state writes only the pages whose copies have changed.

import { and, eq, type SQL, sql } from "drizzle-orm";
import { CHUNK_BYTES, sha256Hex } from "../../../protocol/checksums.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { IS_COMPACT, IS_PLAIN } from "../../../schema/blobs.ts";
import { IS_CANARY } from "../../../schema/endpoints.ts";
import {
  type PageObject,
  type StandbyPage,
  type StandbyVersionRow,
  standbyObjects,
  standbyVersions,
} from "../../../schema/standby.ts";
import { currentSecret, fingerprintOf } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, fromNow, inBase64, rows, type Transaction, transact } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { CONTENT_WEIGHT, PAGE_BYTES } from "../records/outbox.ts";
import { storeNamed } from "../stores.ts";
import { sealObject, type VersionState, versionSubject } from "./layout.ts";
import { addStates, nextMicrosecond, outdate, putObject, writeStates } from "./objects.ts";

/** Copies change by the thousand while a region fills. So a large version rests between two states: 30 s at 100,000 files. */
const REST_MS_PER_FILE = 0.3;
/** As many as a plan names. */
const MOST_OBJECTS = 3;

/** Marks the versions that these ids concern: their own, their blobs', or their home's in a user's bucket. */
export async function markVersions(ctx: Context, tx: Transaction, accountId: string, ids: SQL): Promise<void> {
  const query = sql`
    select v.id, a.name as account, m.name as model, v.hash as version
    from versions v join models m on m.id = v.model_id join accounts a on a.id = m.account_id
    where v.id in (
        select unnest(${ids})
        union select version_id from version_files where blob_id = any(${ids})
        union select homed.id from volumes h join models on home_id = h.id join versions homed on homed.model_id = models.id
          where h.id = any(${ids}) and h.kind = 'external')
      and exists (select from release_versions where version_id = v.id offset 0)
    order by v.id`;
  const served = await rows<{ id: string; account: string; model: string; version: string }>(tx, query);
  const isUnserved = sql`version_id = any(${ids}) and not exists (
    select from release_versions where version_id = standby_versions.version_id offset 0)`;
  const ended = await tx.delete(standbyVersions).where(isUnserved).returning({ subject: standbyVersions.subject });
  const subjects = ended.map(({ subject }) => subject);
  if (ended.length > 0) await outdate(ctx, tx, sql`subject = any(${arrayOf(subjects, "text")})`);
  if (served.length === 0) return;
  await tx
    .insert(standbyVersions)
    .values(served.map((each) => ({ versionId: each.id, accountId, subject: versionSubject(each.account, each) })))
    .onConflictDoUpdate({ target: standbyVersions.versionId, set: { isStale: true } });
  const owner = { accountId, store: ctx.configuration.globalStore };
  await nudge(
    tx,
    served.map(({ id }) => newJob("record", { versionId: id }, owner)),
  );
}

/** True of a row in `standby_versions` whose state is not up to date. */
export const IS_BEHIND = sql`(is_stale or draft is not null)`;

export async function isBehind(db: Database, versionId: string): Promise<boolean> {
  return (await db.$count(standbyVersions, and(eq(standbyVersions.versionId, versionId), IS_BEHIND))) > 0;
}

/** How long a version's job should leave it alone. */
export async function restOf(db: Database, versionId: string): Promise<number> {
  const query = sql`
    select (extract(epoch from rests_until - now()) * 1000)::float8 as ms from standby_versions
    where version_id = ${versionId} and is_stale and draft is null`;
  return (await rows<{ ms: number }>(db, query))[0]?.ms ?? 0;
}

/** Gets a version's next state into the store, if it needs one. Several may do so at once. False if it stopped early. */
export async function writeVersion(ctx: Context, versionId: string, shouldStop: () => boolean): Promise<boolean> {
  for (let [hasWorked, hasBegun] = [false, false]; ; ) {
    const [row] = await ctx.db.select().from(standbyVersions).where(eq(standbyVersions.versionId, versionId));
    if (!row) return true;
    // A draft that was in progress may lack changes from before this call, so another follows it.
    if (!row.draft && (!row.isStale || hasBegun)) return writeStates(ctx, row.accountId, shouldStop);
    if (hasWorked && shouldStop()) return false;
    if (row.draft) {
      hasWorked = true;
      await addPage(ctx, row, row.draft);
    } else {
      hasBegun = true;
      await advance(ctx.db, row, { draft: [], isStale: false });
    }
  }
}

/** False if another writer has got there first. */
async function advance(
  db: Database,
  { versionId, step }: StandbyVersionRow,
  changes: Partial<Pick<StandbyVersionRow, "draft" | "pages" | "isStale"> & { restsUntil: SQL }>,
): Promise<boolean> {
  const isAsRead = and(eq(standbyVersions.versionId, versionId), eq(standbyVersions.step, step));
  const changed = db
    .update(standbyVersions)
    .set({ ...changes, step: step + 1 })
    .where(isAsRead);
  return (await changed.returning({ step: standbyVersions.step })).length > 0;
}

/** The ready copies of the blob `b`, as a plan lists them. */
const COPIES = sql`(
  select coalesce(json_agg(json_build_object(
    'id', c.id, 'role', c.role, 'isReady', true, 'volumeId', c.volume_id, 'store', c.store_name, 'object', c.object,
    'registered', case when c.store_name is null then (
      select json_build_object('id', id, 'bucket', bucket, 'sealedSecret', sealed_secret) from volumes where id = c.volume_id) end,
    'compact', (
      select json_build_object('id', id, 'index', ${inBase64("block_index")}) from copies
      where blob_id = b.id and volume_id = c.volume_id and ${IS_COMPACT} and state = 'ready')
  ) order by c.created_at desc, c.id), '[]')
  from (
    select *, row_number() over (partition by volume_id order by created_at desc, id) as nth
    from copies where blob_id = b.id and ${IS_PLAIN} and state = 'ready'
  ) c where nth <= ${MOST_OBJECTS})`;

async function addPage(ctx: Context, row: StandbyVersionRow, draft: StandbyPage[]): Promise<void> {
  const after = draft.at(-1)?.last ?? "";
  // Postgres makes the JSON, which is then only sealed.
  const query = sql`
    with next as (
      select f.path, f.blob_id, (select ${CONTENT_WEIGHT} from blobs b where id = f.blob_id) as weight from version_files f
      where version_id = ${row.versionId} and path > ${after} order by path limit ${PAGE_FILES}
    ), page as (
      select * from (select *, sum(weight) over (order by path) - weight as before from next) running where before < ${PAGE_BYTES}
    )
    select max(path) as last,
      json_agg(json_build_object(
        'path', path, 'blobId', b.id, 'size', b.size, 'digest', b.digest, 'blockSums', ${inBase64("b.block_sums")},
        'chunkSums', case when b.size > ${CHUNK_BYTES} then ${inBase64("b.chunk_sums")} end, 'copies', ${COPIES}
      ) order by path)::text as files,
      (json_agg(json_build_array(path, w.tensors) order by path) filter (where w.tensors is not null))::text as tensors
    from page cross join lateral (select * from blobs where id = page.blob_id offset 0) b
    left join lateral (select tensors from weight_indexes where blob_id = b.id offset 0) w on true
    having count(*) > 0`;
  const [found] = await rows<{ last: string; files: string; tensors: string | null }>(ctx.db, query);
  if (!found) return finish(ctx, row, draft);
  const earlier = row.pages?.[draft.length];
  const [files, tensors] = await Promise.all([
    writePage(ctx, row, found.files, earlier?.files),
    found.tensors === null ? undefined : writePage(ctx, row, found.tensors, earlier?.tensors),
  ]);
  if (await advance(ctx.db, row, { draft: [...draft, { last: found.last, files, tensors }] })) return;
  const unused = [files, tensors].flatMap((page) =>
    page && page !== earlier?.files && page !== earlier?.tensors ? [page.key] : [],
  );
  await outdate(ctx, ctx.db, sql`key = any(${arrayOf(unused, "text")})`);
}

async function writePage(
  ctx: Context,
  row: StandbyVersionRow,
  json: string,
  earlier?: PageObject,
): Promise<PageObject> {
  const { subject, accountId } = row;
  const secret = await currentSecret(ctx, ctx.db);
  const hash = sha256Hex(fingerprintOf(secret) + json);
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  if (earlier?.hash === hash && (await store.sizeOf(earlier.key)) !== undefined) return earlier;
  const madeAt = await nextMicrosecond(ctx.db, [subject]);
  const object = sealObject(secret, { subject, madeAt, isPage: true }, json);
  await ctx.db.insert(standbyObjects).values({ key: object.key, subject, madeAt, accountId });
  await putObject(ctx, object);
  return { key: object.key, hash };
}

/** Makes the draft the version's state, once all its pages are in the store. */
async function finish(ctx: Context, row: StandbyVersionRow, pages: StandbyPage[]): Promise<void> {
  const query = sql`
    select floor(extract(epoch from created_at) * 1000)::float8 as "createdAt", listed.* from versions v, lateral (
      select coalesce(json_agg(path order by path), '[]') as paths,
        coalesce(json_agg(json_build_array(path, kind)) filter (where kind <> 'file'), '[]') as kinds,
        coalesce(json_agg(json_build_array(path, octet_length(w.tensors))) filter (where w.tensors is not null), '[]') as "indexBytes"
      from version_files left join weight_indexes w using (blob_id) where version_id = v.id) listed
    where v.id = ${row.versionId}`;
  const [listed] = await rows<Omit<VersionState, "pages">>(ctx.db, query);
  const keys = pages.flatMap(({ files, tensors }) => (tensors ? [files.key, tensors.key] : [files.key]));
  await transact(ctx, async (tx) => {
    const restsUntil = fromNow((listed?.paths.length ?? 0) * REST_MS_PER_FILE);
    if ((await advance(tx, row, { draft: null, pages, restsUntil })) && listed)
      await addStates(ctx, tx, row.accountId, [{ subject: row.subject, value: { ...listed, pages }, pages: keys }]);
  });
}

/** Writes the versions of an account's live releases and canaries that have no state yet, and any of this endpoint's that are behind. */
export async function writeLiveVersions(
  ctx: Context,
  accountId: string,
  endpoint: string | undefined,
  shouldStop: () => boolean,
): Promise<void> {
  const awaited = await rows<{ id: string }>(ctx.db, liveVersionsBehind(accountId, endpoint));
  for (const { id } of awaited) if (!shouldStop()) await writeVersion(ctx, id, shouldStop);
  // Another writer may have just made a state, and not yet written it.
  await writeStates(ctx, accountId, shouldStop);
}

export function liveVersionsBehind(accountId: string, endpoint: string | undefined): SQL {
  return sql`
    select version_id as id from standby_versions s where account_id = ${accountId} and ${IS_BEHIND} and exists (
      select from release_versions held join releases r on r.id = held.release_id join endpoints e on e.id = r.endpoint_id
      where held.version_id = s.version_id and (r.state = 'live' or ${IS_CANARY})
        and (s.pages is null or e.name = ${endpoint ?? null}) offset 0)`;
}
