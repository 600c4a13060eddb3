import { sql } from "drizzle-orm";
import {
  boolean,
  check,
  doublePrecision,
  index,
  integer,
  jsonb,
  pgTable,
  primaryKey,
  text,
  unique,
  uniqueIndex,
  uuid,
} from "drizzle-orm/pg-core";
import type { Segment } from "../protocol/compact/base-map.ts";
import { accounts } from "./accounts.ts";
import { binary, bytes, createdAt, id, time } from "./columns.ts";
import { volumes } from "./volumes.ts";

export const blobs = pgTable(
  "blobs",
  {
    id: id(),
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    size: bytes().notNull(),
    /** Null until a job has summed it. Meanwhile the two columns of sums say how far that has got. */
    digest: text(),
    /**
     * The worker key that says it has this content and has yet to send it, or the import that is downloading it.
     * A compile cache has one for good, so that nothing finds it by its digest. Empty for all other blobs.
     */
    claimant: text().notNull().default(""),
    /** Each chunk's SHA-256. The digest vouches for them. */
    chunkSums: binary().notNull().default(sql`''::bytea`),
    /** Each block's CRC32, taken by the service when it first checks a copy. */
    blockSums: binary().notNull().default(sql`''::bytea`),
    /** For a file that passed through the service: its CRC32 then, which the job that sums it must find again. */
    arrivalCrc: binary(),
    /** The same for each run of it, until it has been summed. server/core/blobs/sums.ts has the layout. */
    arrivalSums: binary(),
    /** The writer's whole-file SHA-256: a label, never checked. */
    sha256: text(),
    /** The size of its compact form: a sample's estimate, until one has been made. Null until it has been sampled. */
    compactSize: bytes(),
    /** Set when it is new or has lost a reference, so that collection looks at these and never at all blobs. */
    mayBeLoose: boolean().notNull().default(true),
    createdAt: createdAt(),
  },
  (blob) => [
    unique("blobs_by_digest").on(blob.accountId, blob.digest, blob.claimant),
    index("blobs_claimed").on(blob.claimant).where(sql`digest is null`),
    index("blobs_loose").on(blob.id).where(sql`may_be_loose`),
  ],
);

/** How the claimant of a compile cache begins. Its upload's id follows. */
export const CACHE_CLAIMANT = "cache:";

/** True of a blob that becomes the account's one blob for its content, or is merged into that, once it is checked. */
export const IS_CLAIM = sql.raw(`(claimant <> '' and not starts_with(claimant, '${CACHE_CLAIMANT}'))`);

/** Finds the blobs that hold a given chunk, so that a store can copy a part that it already has. */
export const chunks = pgTable(
  "chunks",
  {
    blobId: uuid()
      .notNull()
      .references(() => blobs.id, { onDelete: "cascade" }),
    position: integer().notNull(),
    sha256: binary().notNull(),
  },
  (chunk) => [
    primaryKey({ name: "chunks_pk", columns: [chunk.blobId, chunk.position] }),
    index("chunks_by_sum").on(chunk.sha256),
  ],
);

/** The Hub's hashes of blobs that an import has checked, so that they are not downloaded again. */
export const hubHashes = pgTable(
  "hub_hashes",
  {
    accountId: uuid()
      .notNull()
      .references(() => accounts.id),
    hash: text().notNull(),
    blobId: uuid()
      .notNull()
      .references(() => blobs.id, { onDelete: "cascade" }),
  },
  (known) => [
    primaryKey({ name: "hub_hashes_pk", columns: [known.accountId, known.hash] }),
    index("hub_hashes_by_blob").on(known.blobId),
  ],
);

/** server/core/copies/states.ts has the transitions. */
export type CopyState = "writing" | "checking" | "ready" | "damaged" | "deleting";

/** The states of a copy that is ready or on its way. A store's volume has at most one such copy of a blob in each form. */
export const ACTIVE_STATES = sql.raw("('writing', 'checking', 'ready')");

/** A compact copy or a delta is only ever cache. A query that asks whether a blob is somewhere must ask for a plain copy. */
export const IS_PLAIN = sql.raw("role in ('home', 'replica')");
export const IS_CODED = sql.raw("role in ('compact', 'delta')");
export const IS_COMPACT = sql.raw("role = 'compact'");
export const IS_DELTA = sql.raw("role = 'delta'");

/** What a delta is coded against. This is no reference to the bases, which may go at any time. */
export interface DeltaMap {
  bases: { id: string; digest: string }[];
  map: Segment[];
}

/** The state of the release that has the best claim to a replica. The previous one's is not a pin, but it goes last. */
export type PinnedBy = "live" | "warming" | "previous";

/** True of the replicas that eviction may look at, and their turn. Queries repeat both, to use the index. */
export const IS_UNPINNED = sql.raw(
  "role = 'replica' and state in ('writing', 'checking', 'ready') and coalesce(pinned_by, 'previous') = 'previous'",
);
export const EVICTION_GROUP = sql.raw(
  "(case when state <> 'ready' then 'filling' when pinned_by is null then 'idle' else 'rollback' end)",
);

export const copies = pgTable(
  "copies",
  {
    /** Also names the object, so no key is ever used twice. */
    id: id(),
    blobId: uuid()
      .notNull()
      .references(() => blobs.id),
    volumeId: uuid()
      .notNull()
      .references(() => volumes.id),
    role: text().$type<"home" | "replica" | "compact" | "delta">().notNull(),
    state: text().$type<CopyState>().notNull(),
    /** Its object's, for the volume's totals. That is the blob's, or for a coded copy an estimate until it is written. */
    size: bytes().notNull(),
    /** Of a coded copy: the index of the blocks that have been coded, as protocol/compact/block-index.ts lays it out. */
    blockIndex: binary(),
    /** Of a delta: the version that its bases are from, and where their bytes go. */
    against: text(),
    baseMap: jsonb().$type<DeltaMap>(),
    /** Of a delta that is being written: the coded bytes that do not yet fill a part. */
    unsent: binary(),
    /** The volume's, repeated by a trigger so that a store's jobs find their copies in one index. */
    storeName: text(),
    /** Of a replica. A trigger sets it, and `notePins` keeps it true. */
    pinnedBy: text().$type<PinnedBy>(),
    /** A replica's heat when it was last written here. It finds the coldest, and `reads` then puts them in order. */
    knownHeat: doublePrecision().notNull().default(0),
    /** In a user's bucket: the object, and the content that it had when it was summed. */
    object: jsonb().$type<{ path: string; etag: string; versionId?: string }>(),
    uploadId: text(),
    /** What a fill has written so far, for progress bars. A compact copy resumes from here. */
    writtenBytes: bytes().notNull().default(0),
    /** Of a replica: when bytes last moved for it, while it was written and checked. Readers wait only while they do. */
    movedAt: time(),
    /** By each step that is bringing its bytes: how many a second, and when that was, in seconds since the epoch. */
    rates: jsonb().$type<Record<string, [number, number]>>(),
    /** The CRC32s of the blocks that the check in progress has passed, which is also where it resumes. */
    checkedSums: binary().notNull().default(sql`''::bytea`),
    checkedAt: time(),
    /** What was wrong with its bytes, if anything was. */
    problem: text(),
    /** Until then a link that release 0.1 made leads straight to its object. Nothing sets it now. */
    keepUntil: time(),
    deleteAt: time(),
    createdAt: createdAt(),
  },
  (copy) => [
    uniqueIndex("copies_one_per_volume")
      .on(copy.volumeId, copy.blobId, sql`(${IS_COMPACT})`, sql`coalesce(against, '')`)
      .where(sql`state in ${ACTIVE_STATES} and object is null`),
    index("copies_by_object").on(copy.volumeId, sql`(object->>'path')`).where(sql`object is not null`),
    index("copies_to_watch").on(copy.checkedAt).where(sql`object is not null`),
    index("copies_by_blob").on(copy.blobId),
    index("copies_by_volume").on(copy.volumeId, copy.blobId),
    index("copies_by_movement").on(copy.volumeId, copy.movedAt).where(sql`moved_at is not null`),
    index("copies_to_evict").on(copy.volumeId, EVICTION_GROUP, copy.knownHeat).where(IS_UNPINNED),
    index("copies_compact").on(copy.volumeId, copy.size).where(sql`${IS_CODED} and state in ${ACTIVE_STATES}`),
    // So no writer can make a coded copy a home copy or a replica.
    check("copies_form", sql`(${IS_CODED}) = (block_index is not null)`),
    check("copies_delta", sql`(${IS_DELTA}) = (against is not null and base_map is not null)`),
    index("copies_to_scrub").on(copy.storeName, copy.checkedAt).where(sql`state = 'ready'`),
    index("copies_found_bad").on(copy.storeName).where(sql`problem is not null`),
    index("copies_to_delete").on(copy.storeName, copy.deleteAt).where(sql`state = 'deleting'`),
  ],
);

/** The deltas that were found to gain too little, so that they are not sampled again. */
export const futileDeltas = pgTable(
  "futile_deltas",
  {
    blobId: uuid()
      .notNull()
      .references(() => blobs.id, { onDelete: "cascade" }),
    volumeId: uuid().notNull(),
    against: text().notNull(),
  },
  (delta) => [primaryKey({ name: "futile_deltas_pk", columns: [delta.blobId, delta.volumeId, delta.against] })],
);

/** The sizes of the rows in `copies`, summed by triggers. A total is the sum of all the rows that have its key. */
export const volumeTotals = pgTable(
  "volume_totals",
  {
    id: id(),
    volumeId: uuid().notNull(),
    role: text().notNull(),
    state: text().$type<CopyState>().notNull(),
    pinnedBy: text().$type<PinnedBy>(),
    bytes: bytes().notNull(),
  },
  (total) => [index("volume_totals_by_volume").on(total.volumeId)],
);

export type BlobRow = typeof blobs.$inferSelect;
export type CopyRow = typeof copies.$inferSelect;
