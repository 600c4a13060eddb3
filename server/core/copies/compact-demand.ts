// Which compact copies should exist: those of the files of live and warming releases, each beside a ready plain copy on
// one of the endpoint's volumes. This asks jobs for the ones that are missing. references.ts discards the others.

import { type SQL, sql } from "drizzle-orm";
import { BLOCK_BYTES, CHUNK_BYTES, MAX_PARTS } from "../../../protocol/checksums.ts";
import { ACTIVE_STATES, IS_COMPACT, IS_PLAIN } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Database, rows } from "../database.ts";
import { type NewJob, newJob, TASKS, UNPINNED_FORM_PRIORITY } from "../jobs/queue.ts";
import type { Placed } from "./copies.ts";

/** A form that is a larger share of its blob than this does not repay its room and its decoding. */
export const WORTHWHILE_SHARE = 0.9;

/**
 * One block takes about a round trip in either form. A part is coded in memory before it is sent, so it is never more
 * than a chunk, and that sets the largest size.
 */
export const HAS_CODABLE_SIZE = sql.raw(`blobs.size > ${BLOCK_BYTES} and blobs.size <= ${MAX_PARTS * CHUNK_BYTES}`);

/** True of a row in `blobs` unless it is known to gain too little. */
export const MAY_GAIN = sql`(${HAS_CODABLE_SIZE} and coalesce(compact_size, 0) <= blobs.size * ${sql.raw(String(WORTHWHILE_SHARE))})`;

/** True of the release `r` if its files are to have compact forms. */
const WANTS_FORMS = sql`(r.state in ('live', 'warming') and (select compact from endpoints where id = r.endpoint_id))`;

/** The homes of the models of the release `r`. */
export const ITS_HOMES = sql`
  select (select home_id from models where id = (select model_id from versions where id = version_id))
  from release_versions where release_id = r.id`;

/** The volumes that it is read from: its endpoint's, and those homes. */
export const ITS_VOLUMES = sql`select volume_id from attachments where endpoint_id = r.endpoint_id union ${ITS_HOMES}`;

/** A user's bucket is never written, so a plain copy there does not count. */
export function hasPlainCopy(blobId: SQL, volumeId: SQL): SQL {
  return sql`exists (
    select from copies plain where blob_id = ${blobId} and volume_id = ${volumeId}
      and state = 'ready' and ${IS_PLAIN} and object is null offset 0)`;
}

/** True of a row in `copies` if its volume should have the compact form of its blob. */
export const IS_FORM_WANTED = sql`(${hasPlainCopy(sql`copies.blob_id`, sql`copies.volume_id`)} and exists (
  select from release_files f, lateral (select * from releases where id = f.release_id offset 0) r
  where f.blob_id = copies.blob_id and ${WANTS_FORMS} and copies.volume_id in (${ITS_VOLUMES}) offset 0))`;

/**
 * The forms that the releases `r` which meet a condition want, as a subquery: `blob_id`, `volume_id`, the blob's `size`,
 * whether it is `pinned`, and the `copy_id`, `state` and `stored` size of the compact copy if there is one.
 */
export function wantedForms(where: SQL): SQL {
  return sql`
    select wanted.*, made.id as copy_id, made.state, made.size as stored from (
      select f.blob_id, place.volume_id, b.size, bool_or(f.pinned) as pinned
      from releases r join release_files f on f.release_id = r.id,
        lateral (select size from blobs where id = f.blob_id and ${MAY_GAIN} offset 0) b, lateral (${ITS_VOLUMES}) place
      where ${where} and ${WANTS_FORMS} and ${hasPlainCopy(sql`f.blob_id`, sql`place.volume_id`)}
      group by 1, 2, 3
    ) wanted left join lateral (
      select * from copies where blob_id = wanted.blob_id and volume_id = wanted.volume_id
        and ${IS_COMPACT} and state in ${ACTIVE_STATES} offset 0
    ) made on true`;
}

function isPinnedAnywhere(blobId: string): SQL {
  return sql`exists (
    select from release_files f, lateral (select * from releases where id = f.release_id offset 0) r
    where f.blob_id = ${blobId} and f.pinned and ${WANTS_FORMS} offset 0)`;
}

/** Pinned forms are made first. A caller with many jobs says which they are, to save a subquery for each. */
export function compactJob(
  blobId: string,
  volume: Pick<VolumeRow, "id" | "accountId" | "store">,
  isPinned: boolean | SQL = isPinnedAnywhere(blobId),
): NewJob {
  const priority = sql`case when ${isPinned} then ${TASKS.compact.priority}::int else ${UNPINNED_FORM_PRIORITY}::int end`;
  return { ...newJob("compact", { blobId, volumeId: volume.id }, volume), priority };
}

/** The jobs for the forms that an endpoint wants, and that have not been begun. */
export async function jobsForMissingForms(db: Database, endpointId: string): Promise<NewJob[]> {
  const query = sql`
    select blob_id as "blobId", pinned, v.id, v.account_id as "accountId", v.store
    from (${wantedForms(sql`r.endpoint_id = ${endpointId}`)}) forms join volumes v on v.id = volume_id where copy_id is null`;
  const missing = await rows<{ blobId: string; pinned: boolean; id: string; accountId: string; store: string }>(
    db,
    query,
  );
  return missing.map(({ blobId, pinned, ...volume }) => compactJob(blobId, volume, pinned));
}

/** The same for the one form beside a plain copy that has just come into service. */
export async function jobsForFormBeside(db: Database, { copy, blob, volume }: Placed): Promise<NewJob[]> {
  if (blob.size <= BLOCK_BYTES) return [];
  const query = sql`select 1 from copies join blobs on blobs.id = blob_id where copies.id = ${copy.id} and ${MAY_GAIN} and ${IS_FORM_WANTED}`;
  return (await rows(db, query)).map(() => compactJob(blob.id, volume));
}
