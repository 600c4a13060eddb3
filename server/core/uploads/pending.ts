import { and, eq, gte, type SQL, sql } from "drizzle-orm";
import { BLOCK_BYTES, CRC_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Pending } from "../../../protocol/wire/publishes.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { jobs } from "../../../schema/jobs.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import { lockVolume, volumeById } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, rows, transact } from "../database.ts";
import { enqueue, jobKey, newJob, STUCK_AFTER_FAILURES } from "../jobs/queue.ts";
import { prepareRoom, reserveHomes } from "../volumes/room.ts";
import { touchUpload } from "./lifecycle.ts";

/** A volume that spoils this many copies of one blob is not having bad luck. */
export const STUCK_AFTER_BAD_COPIES = 3;

/** True of the row in `blobs` if its bytes are on the publish's home volume. An empty blob needs no copy. */
export function isAtHome(publish: UploadRow): SQL {
  return sql`(blobs.size = 0 or exists (
    select from copies where blob_id = blobs.id and volume_id = ${publish.homeId} and state = 'ready' and role = 'home'))`;
}

/** True of a listed blob that only the base has, so that the publisher cannot send it. */
function isOnlyInherited({ id }: UploadRow, blobId: SQL): SQL {
  return sql`(not exists (select from upload_files where upload_id = ${id} and blob_id = ${blobId} and not is_inherited))`;
}

/** What keeps a publish from being committed, if anything does. Only summed blobs enter a version. */
export async function pendingIn(db: Database, publish: UploadRow): Promise<Pending | undefined> {
  const lacking = await blobsLacking(db, publish);
  if (lacking || !publish.hub || (publish.hub.commit && publish.hub.isInspected)) return lacking;
  const [job] = await db
    .select()
    .from(jobs)
    .where(and(eq(jobs.key, jobKey("import", { publishId: publish.id })), gte(jobs.failures, STUCK_AFTER_FAILURES)));
  return { state: "pending", bytesUnchecked: 0, missing: [], problem: job?.problem ?? undefined };
}

export async function blobsLacking(db: Database, publish: UploadRow): Promise<Pending | undefined> {
  const isSent = publish.sourceId === null && publish.hub === null;
  const isByJobs = isSent && publish.target?.base ? isOnlyInherited(publish, sql`blobs.id`) : sql`${!isSent}::boolean`;
  const lacking = sql`
      select blobs.digest, c.state, coalesce(j.problem, s.problem) as problem, ${isByJobs} as is_by_jobs,
        (blobs.size - coalesce(length(case when digest is null then block_sums else c.checked_sums end), 0)::bigint
          * ${BLOCK_BYTES / CRC_BYTES} - case when ${publish.hub !== null} then coalesce(c.written_bytes, 0) else 0 end)::float8 as unchecked
      from blobs
      left join copies c on c.blob_id = blobs.id and c.volume_id = ${publish.homeId} and c.state in ${ACTIVE_STATES}
      left join volumes v on v.id = c.volume_id and (c.state = 'checking' or ${isByJobs})
      left join stores s on s.name = v.store
      left join jobs j on j.failures >= ${STUCK_AFTER_FAILURES}
        and j.key in (${jobKey("verify", { copyId: sql`c.id` })}, ${jobKey("sum", { blobId: sql`blobs.id` })}, ${jobKey("download", { blobId: sql`blobs.id` })}, ${jobKey("transfer", { blobId: sql`blobs.id`, volumeId: publish.homeId })})
      where blobs.id in (select blob_id from upload_files where upload_id = ${publish.id})
        and not (${isAtHome(publish)} and (digest is not null or ${publish.target === null}))`;
  // Summed there, since a publish may lack a hundred thousand.
  const [left] = await rows<{ unchecked: number; missing: string[] | null; problem: string | null }>(
    db,
    sql`
      select greatest(0, sum(unchecked)) as unchecked, min(problem) as problem,
        to_json((array_agg(digest) filter (where not is_by_jobs and state is distinct from 'checking'))[1:${sql.raw(String(PAGE_FILES))}]) as missing
      from (${lacking}) lacking having count(*) > 0`,
  );
  return (
    left && {
      state: "pending",
      bytesUnchecked: left.unchecked,
      missing: left.missing ?? [],
      problem: left.problem ?? undefined,
    }
  );
}

/** Looks at a publish for a caller who polls, with no lock. If its files are on another volume, this moves them on. */
export async function poll(ctx: Context, caller: Caller, id: string): Promise<Pending | undefined> {
  const publish = await touchUpload(ctx.db, caller, id);
  const pending = await pendingIn(ctx.db, publish);
  if (pending) await bringHome(ctx, caller, publish);
  return pending;
}

/** Has jobs copy what the home lacks of a source volume or a base, as each blob gets its sums. Throws if one can never come. */
export async function bringHome(ctx: Context, caller: Caller, publish: UploadRow): Promise<void> {
  const { id, homeId, sourceId, target, hub } = publish;
  // Until an import has listed its files, it is not known which of the base's they replace.
  if (!sourceId && (!target?.base || (hub && !hub.commit))) return;
  const ofBlob = sql`from copies where blob_id = b.id`;
  const lacking = await rows<{ blobId: string; path: string; size: number; isLost: boolean; problem: string | null }>(
    ctx.db,
    sql`
      select distinct on (b.id) b.id as "blobId", f.path, b.size::float8, lost as "isLost", (select max(problem) ${ofBlob})
        as problem
      from upload_files f join blobs b on b.id = f.blob_id and b.size > 0,
        lateral (select not exists (select ${ofBlob} and state in ('checking', 'ready'))
          or (select count(*) ${ofBlob} and volume_id = ${homeId} and problem is not null and checked_at is null)
            >= ${STUCK_AFTER_BAD_COPIES}) outlook(lost)
      where f.upload_id = ${id} and (lost or b.digest is not null)
        and (${sourceId !== null} or ${isOnlyInherited(publish, sql`b.id`)})
        and not exists (select ${ofBlob} and volume_id = ${homeId} and role = 'home' and (state in ('checking', 'ready')
          or state = 'writing' and not lost and exists (select from jobs where key = ${jobKey("transfer", { blobId: sql`b.id`, volumeId: homeId })})))
      limit ${PAGE_FILES}`,
  );
  if (lacking.length === 0) return;
  const home = await volumeById(ctx.db, homeId);
  const lost = home.kind === "external" ? lacking[0] : lacking.find(({ isLost }) => isLost);
  if (lost) {
    const message = `${JSON.stringify(lost.path)} could not be read whole: ${lost.problem ?? "it has no good copy"}.`;
    throw new WarmstartError("bad_source", message, "Nothing was made. Try again once nothing is writing to it.");
  }
  const verified = await prepareRoom(
    ctx,
    home,
    sum(lacking, ({ size }) => size),
  );
  await transact(ctx, async (tx) => {
    await touchUpload(tx, caller, id, "open");
    await reserveHomes(
      ctx,
      tx,
      await lockVolume(tx, homeId),
      lacking.map(({ blobId }) => blobId),
      verified,
    );
    await enqueue(
      tx,
      lacking.map(({ blobId }) => newJob("transfer", { blobId, volumeId: homeId }, home)),
    );
  });
}
