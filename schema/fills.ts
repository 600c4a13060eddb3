// A fill in progress: the parts that it has yet to bring, the pieces that it has made, and who reads behind it.

import { sql } from "drizzle-orm";
import { bigint, boolean, index, integer, jsonb, pgTable, primaryKey, text, unique, uuid } from "drizzle-orm/pg-core";
import { copies } from "./blobs.ts";
import { bytes, id, partOf, time } from "./columns.ts";

/** The queue from which runners share out the parts of a volume's fills. A part that has crossed the link is deleted. */
export const fillParts = pgTable(
  "fill_parts",
  {
    /** The order of the parts that no reader wants. */
    id: bigint({ mode: "number" }).primaryKey().generatedAlwaysAsIdentity(),
    copyId: partOf(() => copies.id),
    volumeId: uuid().notNull(),
    part: integer().notNull(),
    /** The step that has it. It was first taken at `takenAt`, and may be taken again after `heldUntil`. */
    holder: uuid(),
    takenAt: time(),
    heldUntil: time(),
    /** It is left to the fill's own job, which backs off and reports as any job does. */
    hasFailed: boolean().notNull().default(false),
  },
  (part) => [
    unique("fill_parts_once").on(part.copyId, part.part),
    index("fill_parts_in_order").on(part.volumeId, part.id),
  ],
);

/** Temporary objects, each with one part of a replica that is on its way. One may outlast the rows that it names. */
export const pieces = pgTable(
  "pieces",
  {
    /** Also names the object, so no key is ever used twice. */
    id: id(),
    copyId: uuid().notNull(),
    volumeId: uuid().notNull(),
    store: text().notNull(),
    part: integer().notNull(),
    /** Both are set once the store has all of it. */
    size: bytes().notNull().default(0),
    isWhole: boolean().notNull().default(false),
    deleteAt: time(),
  },
  (piece) => [
    index("pieces_in_use").on(piece.copyId, piece.part).where(sql`delete_at is null`),
    index("pieces_by_volume").on(piece.volumeId),
    index("pieces_to_delete").on(piece.store, piece.deleteAt).where(sql`delete_at is not null`),
  ],
);

/** Parts of a blob, from `first` to `last`. */
export interface WantedParts {
  blobId: string;
  first: number;
  last: number;
}

/** What each download behind a volume's fills last asked for. */
export const fillReaders = pgTable(
  "fill_readers",
  {
    volumeId: uuid().notNull(),
    reader: uuid().notNull(),
    /** Tells apart the downloads of one reader. */
    firstBlobId: uuid().notNull(),
    blobIds: uuid().array().notNull(),
    /** In the order in which it needs them. Empty while it reads from home. */
    wanted: jsonb().$type<WantedParts[]>().notNull(),
    askedAt: time().notNull().defaultNow(),
  },
  (row) => [
    primaryKey({ name: "fill_readers_pk", columns: [row.volumeId, row.reader, row.firstBlobId] }),
    index("fill_readers_by_time").on(row.volumeId, row.askedAt),
  ],
);
