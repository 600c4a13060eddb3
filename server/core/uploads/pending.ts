// What an upload still waits for before it can be committed, and the copies from other volumes that it needs.

import { type SQL, sql } from "drizzle-orm";
import { BLOCK_BYTES, CRC_BYTES } from "../../../protocol/checksums.ts";
import { badSource, type WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Pending } from "../../../protocol/wire/publishes.ts";
import { ACTIVE_STATES, blobs, IS_PLAIN } from "../../../schema/blobs.ts";
import { jobs } from "../../../schema/jobs.ts";
import { UPLOAD_KINDS, type UploadRow } from "../../../schema/uploads.ts";
import { lockVolume, volumeById } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, rows, transact } from "../database.ts";
import { enqueue, jobKey, newJob, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { prepareRoom, reserveHomes } from "../volumes/room.ts";
import { blobsIn, isOpenImport, isPublish, touchUpload } from "./lifecycle.ts";

/** After this many bad copies of one blob on one volume, another try is not expected to do better. */
export const STUCK_AFTER_BAD_COPIES = 3;

/** True of the row in `blobs` if its bytes are on the upload's home volume. An empty blob needs no copy. */
export function isAtHome({ homeId }: UploadRow): SQL {
  return sql`(blobs.size = 0 or exists (
    select from copies where blob_id = blobs.id and volume_id = ${homeId} and state = 'ready' and role = 'home' offset 0))`;
}

/** True of the row in `blobs` if only the base has it, so that the client cannot send it. */
function isOnlyInherited({ id, target }: UploadRow): SQL {
  return target?.base ? sql`(not exists (${blobsIn(id)} and blob_id = blobs.id and not is_inherited))` : sql`false`;
}

export function sourceChanged(message: string): WarmstartError {
  return badSource(message, "Nothing was made. Try again once nothing is writing to it.");
}

/** Looks at an upload for a client that polls, with no lock, and starts the transfers that it waits for. */
export async function poll(ctx: Context, caller: Caller, upload: UploadRow): Promise<Pending | undefined> {
  const pending = await pendingIn(ctx.db, upload);
  if (pending) await startTransfers(ctx, caller, upload);
  return pending;
}

/** What keeps an upload from being committed, if anything does. */
export async function pendingIn(db: Database, upload: UploadRow): Promise<Pending | undefined> {
  const lacking = await blobsLacking(db, upload);
  if (lacking || !isOpenImport(upload) || upload.hub.isInspected) return lacking;
  const isStuck = sql`key = ${jobKey("import", { publishId: upload.id })} and failures >= ${STUCK_AFTER_FAILURES}`;
  const [job] = await db.select().from(jobs).where(isStuck);
  return { state: "pending", bytesUnchecked: 0, missing: [], problem: job?.problem ?? undefined };
}

/** Sums up the blobs that have no ready copy at the home. A version also needs each blob to have its digest. */
export async function blobsLacking(db: Database, upload: UploadRow): Promise<Pending | undefined> {
  const { from } = UPLOAD_KINDS[upload.kind];
  const isByJobs = from === "volume" || from === "hub" ? sql`true` : isOnlyInherited(upload);
  const checkedBytes = sql`coalesce(length(case when digest is null then block_sums else c.checked_sums end), 0)::bigint
    * ${BLOCK_BYTES / CRC_BYTES}`;
  const downloadedBytes = from === "hub" ? sql`coalesce(c.written_bytes, 0)` : sql`0`;
  const keysOfJobs = [
    jobKey("verify", { copyId: sql`c.id` }),
    jobKey("sum", { blobId: blobs.id }),
    jobKey("download", { blobId: blobs.id }),
    jobKey("transfer", { blobId: blobs.id, volumeId: upload.homeId }),
  ];
  const lacking = sql`
    select blobs.digest, c.state, coalesce(j.problem, s.problem) as problem, ${isByJobs} as is_by_jobs,
      (blobs.size - ${checkedBytes} - ${downloadedBytes})::float8 as unchecked
    from blobs
    left join copies c on c.blob_id = blobs.id and c.volume_id = ${upload.homeId} and c.state in ${ACTIVE_STATES} and ${IS_PLAIN}
    left join volumes v on v.id = c.volume_id and (c.state = 'checking' or ${isByJobs})
    left join stores s on s.name = v.store
    left join jobs j on j.failures >= ${STUCK_AFTER_FAILURES} and j.key in ${keysOfJobs}
    where blobs.id in (${blobsIn(upload.id)}) and not (${isAtHome(upload)} and (digest is not null or ${!isPublish(upload)}))`;
  // The database adds them up, since an upload may lack a hundred thousand.
  const totals = sql`
    select greatest(0, sum(unchecked)) as unchecked, min(problem) as problem,
      to_json((array_agg(digest) filter (where not is_by_jobs and state is distinct from 'checking'))[1:${sql.raw(String(PAGE_FILES))}]) as missing
    from (${lacking}) lacking having count(*) > 0`;
  const [left] = await rows<{ unchecked: number; missing: string[] | null; problem: string | null }>(db, totals);
  if (!left) return undefined;
  const { unchecked, missing, problem } = left;
  return { state: "pending", bytesUnchecked: unchecked, missing: missing ?? [], problem: problem ?? undefined };
}

/** Queues a transfer to the home of each summed blob that only a source volume or a base has. Throws if one is lost. */
export async function startTransfers(ctx: Context, caller: Caller, upload: UploadRow): Promise<void> {
  const { id, homeId } = upload;
  const isFromVolume = UPLOAD_KINDS[upload.kind].from === "volume";
  if (!isFromVolume && !upload.target?.base) return;
  // Until an import has listed its files, it is not known which of the base's they replace.
  if (isOpenImport(upload) && !upload.hub.commit) return;
  const ofBlob = sql`from copies where blob_id = blobs.id and ${IS_PLAIN}`;
  const isQueued = sql`exists (select from jobs where key = ${jobKey("transfer", { blobId: blobs.id, volumeId: homeId })})`;
  const lacking = await rows<{ blobId: string; path: string; size: number; isLost: boolean; problem: string | null }>(
    ctx.db,
    sql`
      select distinct on (blobs.id) blobs.id as "blobId", f.path, blobs.size::float8, lost as "isLost",
        (select max(problem) ${ofBlob}) as problem
      from upload_files f join blobs on blobs.id = f.blob_id and blobs.size > 0,
        lateral (select not exists (select ${ofBlob} and state in ('checking', 'ready'))
          or (select count(*) ${ofBlob} and volume_id = ${homeId} and problem is not null and checked_at is null)
            >= ${STUCK_AFTER_BAD_COPIES}) outlook(lost)
      where f.upload_id = ${id} and (lost or blobs.digest is not null) and (${isFromVolume} or ${isOnlyInherited(upload)})
        and not exists (select ${ofBlob} and volume_id = ${homeId} and role = 'home'
          and (state in ('checking', 'ready') or state = 'writing' and not lost and ${isQueued}))
      limit ${PAGE_FILES}`,
  );
  if (lacking.length === 0) return;
  const home = await volumeById(ctx.db, homeId);
  // No job writes to a user's bucket, so whatever one lacks is lost.
  const lost = lacking.find(({ isLost }) => isLost || home.kind === "external");
  const problem = lost?.problem ?? "it has no good copy";
  if (lost) throw sourceChanged(`${JSON.stringify(lost.path)} could not be read whole: ${problem}.`);
  const bytes = sum(lacking, ({ size }) => size);
  const verified = await prepareRoom(ctx, home, bytes);
  const blobIds = lacking.map(({ blobId }) => blobId);
  const transfers = blobIds.map((blobId) => newJob("transfer", { blobId, volumeId: homeId }, home));
  await transact(ctx, async (tx) => {
    await touchUpload(tx, caller, id, "open");
    await reserveHomes(ctx, tx, await lockVolume(tx, homeId), blobIds, verified);
    await enqueue(tx, transfers);
  });
}
