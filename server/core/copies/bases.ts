// A delta's bases: choosing them, finding their copies, and reading the references of its blocks from those.

import { and, eq, inArray, isNull, type SQL, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, type ByteRange } from "../../../protocol/checksums.ts";
import { type Segment, segmentsIn } from "../../../protocol/compact/base-map.ts";
import type { TensorPlace } from "../../../protocol/wire/plans.ts";
import { copies, type DeltaMap } from "../../../schema/blobs.ts";
import { weightIndexes } from "../../../schema/models.ts";
import type { ByteStream } from "../../stores/store.ts";
import { type Database, isAnyOf, rows } from "../database.ts";
import { hasPlainCopy } from "./compact-demand.ts";
import { findCopies, type Placed } from "./copies.ts";
import type { WantedDelta } from "./delta-demand.ts";
import { TensorMatching } from "./tensor-matching.ts";

/** More shards than any model has. A larger folder is a library, whose files have little to do with one another. */
const MOST_CANDIDATES = 512;
const INDEXES_AT_ONCE = 16;

const ZEROS = new Uint8Array(BLOCK_BYTES / 16);

type Base = DeltaMap["bases"][number];

async function tensorsOf(db: Database, blobIds: string[]): Promise<(blobId: string) => TensorPlace[]> {
  const found = await db.select().from(weightIndexes).where(inArray(weightIndexes.blobId, blobIds));
  return (id) => JSON.parse(found.find(({ blobId }) => blobId === id)?.tensors ?? "[]");
}

/** The weights in the file's folder of the earlier release, that the volume has. */
async function candidatesFor(db: Database, { partnerId, path, volumeId }: WantedDelta): Promise<Base[]> {
  const folder = path.slice(0, path.lastIndexOf("/") + 1);
  // A folder may have a model in several variants, whose names differ in more than their shards' numbers.
  const variantOf = (name: SQL): SQL => sql`regexp_replace(${name}, '-[0-9]+-of-[0-9]+', '')`;
  return rows<Base>(
    db,
    sql`
      select f.blob_id as id, (select digest from blobs where id = f.blob_id) from release_files f
      where release_id = ${partnerId} and starts_with(path, ${folder}) and strpos(substr(path, length(${folder}::text) + 1), '/') = 0
        and exists (select from weight_indexes where blob_id = f.blob_id and tensors is not null offset 0)
        and ${hasPlainCopy(sql`f.blob_id`, sql`${volumeId}`)}
      order by path <> ${path}, ${variantOf(sql`path`)} <> ${variantOf(sql`${path}::text`)}, path limit ${MOST_CANDIDATES}`,
  );
}

/** Its map is empty if no tensor has a match. */
export async function chooseBases(db: Database, wanted: WantedDelta): Promise<DeltaMap> {
  const matching = new TensorMatching<Base>((await tensorsOf(db, [wanted.blobId]))(wanted.blobId));
  const candidates = await candidatesFor(db, wanted);
  // The first is nearly always enough.
  for (const page of [candidates.slice(0, 1), ...inPages(candidates.slice(1), INDEXES_AT_ONCE)]) {
    if (matching.isComplete) break;
    const tensors = await tensorsOf(
      db,
      page.map(({ id }) => id),
    );
    for (const base of page) matching.show(base, tensors(base.id));
  }
  return matching.result();
}

/** The volume's ready copy of each base, in order, if it has them all. */
export async function basesOn(db: Database, volumeId: string, { bases }: DeltaMap): Promise<Placed[] | undefined> {
  const isThere = and(eq(copies.volumeId, volumeId), eq(copies.state, "ready"), isNull(copies.object));
  const found = await findCopies(db, isThere, isAnyOf(copies.blobId, bases));
  const inOrder = bases.flatMap(({ id }) => found.find(({ blob }) => blob.id === id) ?? []);
  return inOrder.length === bases.length ? inOrder : undefined;
}

/** True of a row in `copies` that is a delta with this blob among its bases. */
export function hasBase(blobId: string): SQL {
  return sql`base_map->'bases' @> jsonb_build_array(jsonb_build_object('id', ${blobId}::text))`;
}

/** The reference of a range of a blob, from `read`, which gives ranges of its bases. */
export async function* referenceOf(
  map: readonly Segment[],
  range: ByteRange,
  read: (base: number, range: ByteRange) => ByteStream,
): ByteStream {
  let at = range.offset;
  for (const { offset, length, base, baseOffset } of segmentsIn(map, range)) {
    yield* zeros(offset - at);
    yield* read(base, { offset: baseOffset, length });
    at = offset + length;
  }
  yield* zeros(range.offset + range.length - at);
}

function* zeros(length: number): Generator<Uint8Array> {
  for (let left = length; left > 0; left -= ZEROS.length) yield ZEROS.subarray(0, left);
}
