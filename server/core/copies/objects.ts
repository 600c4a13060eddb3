// The bytes of a copy, wherever it is: in one of our stores, or in a user's bucket.

import { inArray, type SQL, sql } from "drizzle-orm";
import { inParallel, mapInOrder } from "../../../protocol/batches.ts";
import type { ByteRange } from "../../../protocol/checksums.ts";
import { BadCoding } from "../../../protocol/compact/block-index.ts";
import { codeOf, messageOf } from "../../../protocol/errors.ts";
import { type CopyRow, copies, type DeltaMap } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { absent, type ByteStream, STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { isAnyOf, only, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { bucketOf, type Registered } from "../volumes/buckets.ts";
import { basesOn, referenceOf } from "./bases.ts";
import { findCopies, objectKey, type Placed } from "./copies.ts";
import { decodeRange } from "./decoding.ts";
import { quarantine } from "./repair.ts";
import { updateCopies } from "./states.ts";

export type Located = { copy: Pick<CopyRow, "id" | "object">; volume: Registered & Pick<VolumeRow, "store"> };

export type Watch = (bytes: ByteStream) => ByteStream;

/**
 * A range of the copy's blob, which a compact copy or a delta gives by decoding. Throws `not_found` if the object is gone or, in a
 * user's bucket, has another content now. `watch` is given the object's own bytes, before any decoding.
 */
export function readCopy(
  ctx: Context,
  source: Located | Placed,
  range: ByteRange,
  pieces?: "borrowed",
  watch: Watch = (bytes) => bytes,
): ByteStream {
  if (!("blob" in source && source.copy.blockIndex)) return watch(readObject(ctx, source, range, pieces));
  const read = (stored: ByteRange): ByteStream => watch(readObject(ctx, source, stored, "borrowed"));
  const { blockIndex, baseMap } = source.copy;
  const reference = baseMap ? (of: ByteRange): ByteStream => referenceFor(ctx, source, baseMap, of) : undefined;
  const decoded = decodeRange(blockIndex, source.blob.size, range, read, reference);
  return pieces ? decoded : mapInOrder(decoded, 1, async (piece) => Buffer.from(piece));
}

/** A delta does not keep its bases, so this is no fault of its own. */
export const BASE_HAS_GONE = "one of its bases has gone";

/** A step reads thousands of ranges of one delta, and its bases are looked up for the first. */
const basesBeside = new WeakMap<DeltaMap, Placed[]>();

async function* referenceFor(ctx: Context, delta: Placed, baseMap: DeltaMap, range: ByteRange): ByteStream {
  const bases = delta.bases ?? basesBeside.get(baseMap) ?? (await basesOn(ctx.db, delta.volume.id, baseMap));
  if (!bases) throw new BadCoding(BASE_HAS_GONE);
  basesBeside.set(baseMap, bases);
  yield* readReference(ctx, baseMap.map, bases, range);
}

/** What a range of a blob is coded against. Its pieces are borrowed. */
export function readReference(ctx: Context, map: DeltaMap["map"], bases: Placed[], range: ByteRange): ByteStream {
  return referenceOf(map, range, (nth, bytes) => {
    const base = only(bases.slice(nth));
    ctx.memory.tally.use(base.volume.id, { reads: 1 });
    return readObject(ctx, base, bytes, "borrowed");
  });
}

function readObject(
  ctx: Context,
  { copy: { id, object }, volume }: Located,
  range: ByteRange,
  pieces?: "borrowed",
): ByteStream {
  if (object) return bucketOf(ctx, volume).read(object.path, range, pieces, object);
  return storeNamed(ctx, volume.store).read(objectKey(id), range, pieces);
}

/** Throws as `readCopy` does. */
export async function sizeOfCopy(ctx: Context, { copy: { id, object }, volume }: Located): Promise<number> {
  if (object) return (await bucketOf(ctx, volume).head(object.path, object)).size;
  const store = storeNamed(ctx, volume.store);
  const size = await store.sizeOf(objectKey(id));
  if (size === undefined) throw absent(store.name, "such object");
  return size;
}

/** If an error of `readCopy` or `sizeOfCopy` shows that the copy is gone or cannot be decoded, this says how. */
export function lossIn({ copy }: Located, error: unknown): string | undefined {
  if (error instanceof BadCoding) return error.message;
  if (codeOf(error) !== "not_found") return undefined;
  return copy.object ? messageOf(error).replace(/^The/, "the").replace(/\.$/, "") : "its object is missing";
}

/** Asks users' buckets whether these copies are unchanged, and gives those that are. A changed one leaves service. */
export async function checkExternalCopies(ctx: Context, external: Placed[]): Promise<Placed[]> {
  const unchanged: Placed[] = [];
  await inParallel(external, STORE_CALLS_AT_ONCE, async (placed) => {
    try {
      await sizeOfCopy(ctx, placed);
      unchanged.push(placed);
    } catch (error) {
      const loss = lossIn(placed, error);
      if (loss) await transact(ctx, (tx) => quarantine(ctx, tx, placed, loss));
    }
  });
  return unchanged;
}

/** `checkExternalCopies` for those that were checked longest ago, of the ones that meet a condition. */
export async function pollExternalCopies(ctx: Context, where: SQL, most: number): Promise<void> {
  const due = sql`(select id from copies where object is not null and state = 'ready' and (${where}) order by checked_at limit ${most})`;
  const found = await findCopies(ctx.db, inArray(copies.id, due));
  if (found.length === 0) return;
  await checkExternalCopies(ctx, found);
  const polled = found.map(({ copy }) => copy);
  await updateCopies(ctx.db, isAnyOf(copies.id, polled), { checkedAt: sql`now()` });
}
